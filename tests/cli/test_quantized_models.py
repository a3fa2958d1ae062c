"""Models that others quantized give ONNX Runtime's results, on the 8-bit kernels.

Where ONNX Runtime multiplies bytes, the weights have 7 bits: without VNNI its sums saturate.
"""

import os
from pathlib import Path

import numpy as np
import onnx.reference
import pytest
from conftest import DEVICE, Arrays, Quench, RefusedError, snr
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantFormat, QuantType
from quantized_models import (
    SAMPLES,
    Net,
    Sample,
    by_onnx_runtime,
    operators_in,
    quantized_dynamically,
    quantized_statically,
    residual,
    session_for,
    transformer,
)
from random_models import Growing

U8, I8, FLOAT = QuantType.QUInt8, QuantType.QInt8, TensorProto.FLOAT
QDQ, OPERATORS = QuantFormat.QDQ, QuantFormat.QOperator
# Sums in another order flip a few roundings.
LEAST_SNR = 32

STYLES = {
    "qdq_u8": {"quant_format": QDQ, "activation_type": U8},
    "qdq_i8_per_channel": {"quant_format": QDQ, "activation_type": I8, "per_channel": True},
    "qdq_float_weights": {
        "quant_format": QDQ,
        "per_channel": True,
        "extra_options": {"AddQDQPairToWeight": True, "ActivationSymmetric": True},
    },
    "qdq_contrib": {"quant_format": QDQ, "extra_options": {"UseQDQContribOps": True}},
    "qdq_u8_weights": {"quant_format": QDQ, "activation_type": U8, "weight_type": U8},
    "operators_u8": {
        "quant_format": OPERATORS,
        "activation_type": U8,
        "per_channel": True,
        "reduce_range": True,
    },
    "operators_i8": {"quant_format": OPERATORS, "activation_type": I8, "reduce_range": True},
}


def checked_steps(quench: Quench, model: Path, inputs: Arrays, least: float = LEAST_SNR) -> list:
    compiled = quench.compile(model, "--tune", "off")
    got = quench.run(compiled, inputs)
    for name, want in by_onnx_runtime(model, inputs).items():
        assert got[name].dtype == want.dtype
        assert np.array_equal(got[name], want) or snr(got[name], want) > least
    steps = quench.inspect(compiled)["steps"]
    assert "reference" not in [step["kernel"] for step in steps]
    return steps


def float_products(steps: list) -> list:
    """The kernel tells: the precision is also int8 where only the weights are."""
    return [step for step in steps if step["macs"] > 0 and not step["kernel"].startswith("int8")]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("make", SAMPLES)
def test_static_quantization(quench, tmp_path, make, style):
    sample = make()
    model = quantized_statically(sample, tmp_path / "m.onnx", **STYLES[style])
    floats = float_products(checked_steps(quench, model, sample.inputs(3)))
    # These remain: products of two activations, grouped convolutions whose weights have zero
    # points, and ConvTranspose, which has no quantized operator.
    allowed = {"transformer": 2}
    allowed["mobile"] = 2 if style == "qdq_u8_weights" else 0
    allowed["decoder"] = 4 if style.startswith("operators") else 0
    assert len(floats) <= allowed.get(make.__name__, 0)


@pytest.mark.parametrize("weights", [I8, U8])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("make", [residual, *SAMPLES[1::2]])
def test_dynamic_quantization(quench, tmp_path, make, per_channel, weights):
    sample = make()
    options = {"weight_type": weights, "per_channel": per_channel, "reduce_range": weights == I8}
    model = quantized_dynamically(sample.model, tmp_path / "m.onnx", **options)
    floats = float_products(checked_steps(quench, model, sample.inputs(3)))
    assert all("attention" in step["ops"] for step in floats)


@pytest.mark.parametrize("make", [residual, SAMPLES[1]])
def test_what_the_optimizer_makes_of_qdq(quench, tmp_path, make):
    sample, saved = make(), tmp_path / "saved.onnx"
    model = quantized_statically(sample, tmp_path / "m.onnx", activation_type=U8, reduce_range=True)
    session_for(model, "ENABLE_ALL", saved)
    assert {"QLinearConv", "QGemm"} <= set(operators_in(saved))
    assert not float_products(checked_steps(quench, saved, sample.inputs(2)))


def test_what_the_optimizer_makes_of_dynamic_quantization(quench, tmp_path):
    sample, saved = transformer(), tmp_path / "saved.onnx"
    model = quantized_dynamically(sample.model, tmp_path / "m.onnx", reduce_range=True)
    session_for(model, "ENABLE_EXTENDED", saved)
    assert {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"} <= set(operators_in(saved))
    assert len(float_products(checked_steps(quench, saved, sample.inputs(2)))) == 1


@pytest.mark.parametrize("style", ["qdq_u8", "qdq_i8_per_channel", "operators_u8", "operators_i8"])
def test_a_residual_net_is_one_step_for_each_convolution(quench, tmp_path, style):
    model = quantized_statically(residual(), tmp_path / "m.onnx", **STYLES[style])
    steps = quench.inspect(quench.compile(model, "--tune", "off"))["steps"]
    products = [i for i, step in enumerate(steps) if step["macs"] > 0]
    assert len(products) == 9
    others = [step["ops"] for step in steps[products[0] : products[-2]] if step["macs"] == 0]
    # The pool, and the pixels that the strided shortcut reads.
    assert len(others) <= 2, others


def test_fused_embeddings_and_attention(quench, tmp_path):
    net = Net()
    tables = [net.floats(rows, 32) for rows in (40, 9, 2)]
    norm = [1 + net.floats(32) / 9, net.floats(32) / 9]
    x = net.op("com.microsoft.EmbedLayerNormalization", "ids", "kinds", *tables, *norm, "mask")
    net.nodes[-1].output.append("lengths")
    weights = net.floats(32, 96, scale=0.2)
    y = net.op("com.microsoft.Attention", x, weights, net.floats(96), "lengths", num_heads=4)
    inputs = {"ids": np.int32([[3, 9, 1, 0], [7, 39, 2, 5]]), "kinds": np.int32([[0, 0, 1, 1]] * 2)}
    inputs["mask"] = np.int32([[1, 1, 1, 0], [1, 1, 1, 1]])
    declared = dict.fromkeys(inputs, (TensorProto.INT32, [2, 4]))
    float_model = net.model(declared, {y: (FLOAT, [2, 4, 32])})
    model = quantized_dynamically(float_model, tmp_path / "m.onnx", reduce_range=True)
    assert {"QEmbedLayerNormalization", "QAttention"} <= set(operators_in(model))
    assert len(float_products(checked_steps(quench, model, inputs))) == 1


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_lstm_runs_in_float(quench, tmp_path, per_channel):
    net = Net()
    parameters = [net.floats(2, 24, 9) / 3, net.floats(2, 24, 6) / 3, net.floats(2, 48) / 3]
    y = net.op("LSTM", "x", *parameters, hidden_size=6, direction="bidirectional")
    float_model = net.model({"x": (FLOAT, [5, 2, 9])}, {y: (FLOAT, [5, 2, 2, 6])})
    options = {"per_channel": per_channel, "reduce_range": True}
    model = quantized_dynamically(float_model, tmp_path / "m.onnx", **options)
    assert "DynamicQuantizeLSTM" in operators_in(model)
    checked_steps(quench, model, {"x": net.floats(5, 2, 9)})


STEP, ZERO = np.float32(0.03), np.uint8(120)
SINGLE_OPERATORS = {
    "QLinearWhere": ([np.arange(6) % 2 == 0, "x", STEP, ZERO, np.uint8([7]), STEP * 2, ZERO], {}),
    "QLinearSoftmax": (["x", STEP, ZERO], {"axis": 1, "opset": 11}),
    "QLinearReduceMean": (["x", STEP, ZERO], {"axes": [1, 2], "keepdims": 0}),
    "QLinearAveragePool": (["x", STEP, ZERO], {"kernel_shape": [2, 2], "channels_last": 1}),
    "QLinearGlobalAveragePool": (["x", STEP, ZERO], {"channels_last": 1}),
}


@pytest.mark.parametrize("operator", SINGLE_OPERATORS)
def test_single_operators_are_within_one_step(quench, operator):
    net = Net()
    operands, attributes = SINGLE_OPERATORS[operator]
    result = [np.float32(1 / 256), np.uint8(0)] if "Softmax" in operator else [STEP, np.uint8(99)]
    y = net.op(f"com.microsoft.{operator}", *operands, *result, **attributes)
    model = quench.save(
        net.model({"x": (TensorProto.UINT8, [2, 3, 4, 6])}, {y: (TensorProto.UINT8, None)})
    )
    x = net.numbers.integers(0, 256, (2, 3, 4, 6), np.uint8)
    if operator == "QLinearReduceMean":  # ONNX Runtime has no kernel for it.
        want = np.round(x.mean((1, 2)) - ZERO) + 99
    else:
        want = by_onnx_runtime(model, {"x": x})[y]
    np.testing.assert_allclose(quench.run(model, {"x": x})[y].astype(int), want, atol=1)


def test_weights_stay_bytes_in_the_file(quench):
    """They are looked up, multiplied from the left, and multiplied once transposed."""
    net = Net()
    values = [net.numbers.integers(-127, 128, (300, 300), np.int8) for _ in range(3)]
    table, left, right = (
        net.op("DequantizeLinear", q, np.abs(net.floats(300)) / 999, axis=0) for q in values
    )
    x = net.op("MatMul", net.op("Gather", table, "ids"), net.op("Transpose", right))
    y = net.op("MatMul", left, net.op("Transpose", x))
    model = quench.save(net.model({"ids": (TensorProto.INT64, [4])}, {y: (FLOAT, None)}))
    assert quench.compile(model, "--tune", "off").stat().st_size < 3.4 * 300 * 300
    checked_steps(quench, model, {"ids": np.int64([0, 299, -1, 17])}, least=100)


def test_quantized_queries_and_keys_still_make_attention(quench):
    """NNCF rounds these two, and leaves the rest of attention in float."""
    net = Net()

    def rounded(x):
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, STEP, ZERO), STEP, ZERO)

    def projected():
        weights = net.numbers.integers(-127, 128, (32, 32), np.int8)
        weights = net.op("DequantizeLinear", weights, np.abs(net.floats(32)) / 400)
        heads = net.op("Reshape", net.op("MatMul", rounded("x"), weights), [0, 0, 2, 16])
        return net.op("Transpose", heads, perm=[0, 2, 1, 3])

    keys = net.op("Transpose", rounded(projected()), perm=[0, 1, 3, 2])
    shares = net.op("Softmax", net.op("MatMul", rounded(projected()), keys))
    y = net.op("MatMul", shares, projected())
    model = quench.save(net.model({"x": (FLOAT, ["n", 9, 32])}, {y: (FLOAT, None)}))
    steps = checked_steps(quench, model, {"x": net.floats(2, 9, 32)})
    assert [step["ops"] for step in float_products(steps)] == ["attention"]


@pytest.mark.parametrize(
    ("kernel", "stride", "group", "dilation"),
    [(4, 2, 1, 1), (3, 2, 2, 1), (3, 3, 1, 2), (1, 2, 1, 1)],
)
def test_transposed_convolutions_keep_their_channels_scales(
    quench, kernel, stride, group, dilation
):
    net = Net()
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", "x", STEP, ZERO), STEP, ZERO)
    weights = net.numbers.integers(-100, 100, (6, 5, kernel, kernel), np.int8)
    scaling = [np.abs(net.floats(5)) / 99, np.int8([3, -9, 0, 20, 1])]
    weights = net.op("DequantizeLinear", weights, *scaling, axis=1)
    attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "group": group}
    y = net.op("ConvTranspose", x, weights, **attributes)
    model = quench.save(net.model({"x": (FLOAT, ["n", 6, "h", 5])}, {y: (FLOAT, None)}))
    assert not float_products(checked_steps(quench, model, {"x": net.floats(2, 6, 4, 5)}))


def test_a_depthwise_convolution_takes_a_scale_for_each_channel(quench):
    """As NNCF writes it."""
    net = Net()
    scaling = [0.02 + np.abs(net.floats(9)) / 30, np.zeros(9, np.int8)]
    x = net.op("QuantizeLinear", net.conv("x", 3, 9, 3), *scaling)
    weights = net.numbers.integers(-127, 128, (9, 1, 3, 3), np.int8)
    weights = net.op("DequantizeLinear", weights, np.abs(net.floats(9)) / 99, axis=0)
    y = net.op("Conv", net.op("DequantizeLinear", x, *scaling), weights, group=9, pads=[1] * 4)
    model = quench.save(net.model({"x": (FLOAT, ["n", 3, 7, 7])}, {y: (FLOAT, None)}))
    steps = checked_steps(quench, model, {"x": net.floats(2, 3, 7, 7)})
    assert [step["macs"] > 0 for step in steps].count(True) == 2
    assert [step["precision"] for step in float_products(steps)] == ["f32"]


def test_attention_whose_softmax_was_flattened(quench):
    """The quantizer's preprocessing raises the opset, which does that."""
    net = Net()
    scores = net.op("MatMul", "x", net.op("Transpose", "x", perm=[0, 1, 3, 2]))
    shares = net.op("Softmax", net.op("Flatten", scores, axis=3))
    y = net.op("MatMul", net.op("Reshape", shares, net.op("Shape", scores)), "x")
    model = quench.save(net.model({"x": (FLOAT, [2, 3, "n", 8])}, {y: (FLOAT, None)}))
    steps = checked_steps(quench, model, {"x": net.floats(2, 3, 5, 8)}, least=100)
    assert [step["ops"] for step in float_products(steps)] == ["attention"]


@pytest.mark.parametrize("flags", [["--quant", "int8"], ["--quant", "fp8"], ["--precision", "f16"]])
def test_asking_for_a_scheme_leaves_quantized_layers_as_they_are(quench, tmp_path, flags):
    sample = residual()
    model = quantized_statically(sample, tmp_path / "m.onnx")
    compiled, inputs = quench.compile(model, "--tune", "off", *flags), sample.inputs(2)
    [(name, want)] = by_onnx_runtime(model, inputs).items()
    assert snr(quench.run(compiled, inputs)[name], want) > LEAST_SNR
    assert not float_products(quench.inspect(compiled)["steps"])


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUENCH_SEEDS", "25"))))
def test_a_random_model_that_onnx_runtime_quantized(quench, tmp_path, seed):
    g = Growing(2000 + seed)
    while len(g.values) < 9:
        g.grow()
    y = list(g.values)[-1]
    sample = Sample(g.model([y]), lambda _: g.feeds[2])
    sample.model.graph.output[0].type.tensor_type.elem_type = FLOAT
    try:
        style = STYLES[g.choose.choice(list(STYLES))]
        model = quantized_statically(sample, tmp_path / "m.onnx", **style)
        expected = [by_onnx_runtime(model, feed)[y] for feed in g.feeds]
    except Exception:  # Its errors share no narrower base.
        pytest.skip("ONNX Runtime cannot quantize it")
    compiled = quench.compile(model, "--tune", "off")
    quench("export", compiled, "-o", exported := tmp_path / "exported.onnx")
    for feed, want in zip(g.feeds, expected, strict=True):
        for got in (quench.run(compiled, feed)[y], by_onnx_runtime(exported, feed)[y]):
            assert np.array_equal(got, want) or snr(got, want) > LEAST_SNR


@pytest.mark.parametrize("saturate", [0, 1])
def test_fp8_between_quantize_and_dequantize(quench, saturate):
    net = Net()
    e4m3 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    zero = np.zeros((), e4m3)
    q = net.op("QuantizeLinear", "x", STEP, zero, saturate=saturate)
    weights = net.op("DequantizeLinear", net.floats(24, 5).astype(e4m3), np.abs(net.floats(5)))
    y = net.op("MatMul", net.op("DequantizeLinear", q, STEP, zero), weights)
    model = net.model({"x": (FLOAT, [3, 24])}, {y: (FLOAT, None)}, opset=21)
    x = net.floats(3, 24)
    x[0, 0] = 1000
    want = onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})[0]
    assert np.isnan(want[0]).all() == (saturate == 0)
    # Hopper's tensor cores sum FP8 products with 14 bits.
    atol = 1e-3 if DEVICE == "cuda" else 1e-5
    np.testing.assert_allclose(quench.run(quench.save(model), {"x": x})[y], want, 1e-4, atol)


def test_scales_that_do_not_fit_are_refused(quench):
    net = Net()
    y = net.op("DequantizeLinear", "x", np.float32([1, 2, 3]))
    model = net.model({"x": (TensorProto.UINT8, [2, 4])}, {y: (FLOAT, None)})
    with pytest.raises(RefusedError, match=r"DequantizeLinear.*\[3\]"):
        quench.compile(quench.save(model))
