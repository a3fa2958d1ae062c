"""--precision: 16-bit storage, with the arithmetic inside a step in f32."""

import encoders
import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from conftest import Quench, snr
from onnx import helper, numpy_helper

TYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}
LEAST_SNR = {"bf16": 38, "f16": 56}
LOWEST = np.finfo(np.float32).min

each_precision = pytest.mark.parametrize("precision", TYPES)


def model_of(nodes, inputs, constants, outputs=("y",)):
    """Nodes are (operator, inputs, output, attributes); the outputs have the first input's type."""
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in inputs.items()}
    graph = helper.make_graph(
        [helper.make_node(op, names.split(), [out], out, **more) for op, names, out, more in nodes],
        "model",
        [helper.make_tensor_value_info(name, types[name], x.shape) for name, x in inputs.items()],
        [helper.make_tensor_value_info(name, next(iter(types.values())), None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def reference(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def lowered(quench, model, precision):
    return quench.compile(quench.save(model), "--precision", precision, "--tune", "off")


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@each_precision
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 5000, 17), (37, 301, 50), (6, 2, 1)])
def test_a_product_rounds_its_operands_and_not_its_sums(
    quench: Quench, precision, rows, depth, columns
):
    x, w = abs(normal(0, rows, depth)), abs(normal(1, depth, columns))
    model = model_of([("MatMul", "x w", "y", {})], {"x": x}, {"w": w})
    got = quench.run(lowered(quench, model, precision), {"x": x})["y"]
    x, w = (a.astype(TYPES[precision]).astype(np.float64) for a in (x, w))
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, x @ w, rtol=2e-5)


@each_precision
@pytest.mark.parametrize("kind", [encoders.text_encoder, encoders.image_classifier])
def test_a_transformer_halves_its_file_and_gains_no_slow_step(quench: Quench, precision, kind):
    model = kind(encoders.Dynamo()).model
    if kind is encoders.image_classifier:
        inputs = {"pixel_values": normal(0, 3, *encoders.IMAGE)}
    else:
        tokens = np.random.default_rng(0).integers(0, encoders.VOCABULARY, (3, 21))
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    compiled = lowered(quench, model, precision)
    assert (
        LEAST_SNR[precision]
        < snr(quench.run(compiled, inputs)["output"], reference(model, inputs))
        < 80
    )
    assert compiled.stat().st_size < 0.6 * lowered(quench, model, "f32").stat().st_size
    assert "reference" not in [step["kernel"] for step in quench.inspect(compiled)["steps"]]


@each_precision
def test_convolutions_pools_and_concats(quench: Quench, precision):
    pads = {"pads": [1] * 4}
    nodes = [
        ("Conv", "x first", "a", pads),
        ("Relu", "a", "b", {}),
        ("MaxPool", "b", "c", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("Conv", "c depthwise", "d", {**pads, "group": 8}),
        ("Add", "c d", "e", {}),
        ("Concat", "e c", "f", {"axis": 1}),
        ("Conv", "f last", "y", pads),
    ]
    inputs = {"x": normal(0, 2, 3, 10, 12)}
    weights = {
        "first": normal(1, 8, 3, 3, 3),
        "depthwise": normal(2, 8, 1, 3, 3),
        "last": normal(3, 5, 16, 3, 3),
    }
    model = model_of(nodes, inputs, weights)
    got = quench.run(lowered(quench, model, precision), inputs)["y"]
    assert LEAST_SNR[precision] < snr(got, reference(model, inputs)) < 80


@each_precision
def test_a_row_that_is_masked_throughout_stays_finite(quench: Quench, precision):
    nodes = [
        ("MatMul", "x w", "scores", {}),
        ("Add", "scores mask", "masked", {}),
        ("ReduceMax", "masked axes", "top", {}),
        ("Sub", "masked top", "shifted", {}),
        ("Exp", "shifted", "weights", {}),
        ("MatMul", "weights w", "y", {}),
    ]
    inputs = {"x": normal(0, 3, 20) / 8}
    mask = np.zeros((3, 20), np.float32)
    mask[1], mask[2, 7:] = LOWEST, LOWEST
    model = model_of(nodes, inputs, {"w": normal(1, 20, 20), "mask": mask, "axes": np.array([1])})
    got = quench.run(lowered(quench, model, precision), inputs)["y"]
    assert snr(got, reference(model, inputs)) > LEAST_SNR[precision]


@each_precision
def test_rotary_angles_and_what_follows_the_last_layer_are_not_rounded(quench: Quench, precision):
    nodes = [
        ("MatMul", "positions frequencies", "angles", {}),
        ("Cos", "angles", "waves", {}),
        ("MatMul", "waves w", "logits", {}),
        ("Add", "logits offset", "far", {}),
        ("LayerNormalization", "far gain", "y", {}),
    ]
    inputs = {"positions": np.arange(3000, 3040, dtype=np.float32)[:, None]}
    constants = {
        "frequencies": normal(0, 1, 16),
        "w": normal(1, 16, 24),
        "offset": np.float32(3000),
        "gain": np.ones(24, np.float32),
    }
    model = model_of(nodes, inputs, constants)
    got = quench.run(lowered(quench, model, precision), inputs)["y"]
    assert snr(got, reference(model, inputs)) > LEAST_SNR[precision]


def test_an_f16_model_keeps_its_size_unless_f32_is_asked_for(quench: Quench):
    inputs, w = {"x": normal(0, 2, 256).astype(np.float16)}, normal(1, 256, 256).astype(np.float16)
    model = model_of([("MatMul", "x w", "y", {})], inputs, {"w": w})
    own = quench.compile(quench.save(model))
    assert own.stat().st_size < 1.1 * w.nbytes < 0.6 * lowered(quench, model, "f32").stat().st_size
    assert snr(quench.run(own, inputs)["y"], inputs["x"].astype(np.float64) @ w) > 70


def test_a_cpu_target_says_what_it_lacks_and_an_unknown_precision_is_wrong_usage(quench: Quench):
    path = quench.save(model_of([("Relu", "x", "y", {})], {"x": normal(0, 2)}, {}))
    flags = ("compile", path, "-o", "out.qnch", "--target", "cpu:avx2", "--precision")
    for half in ("bf16", "f16"):
        assert f"no fast instruction for {half}" in quench.attempt(*flags, half).stderr
    refused = quench.attempt(*flags, "half")
    assert refused.returncode == 2
    assert "f32, tf32, bf16 or f16" in refused.stderr


@pytest.mark.parametrize("isa", ["scalar", "avx2", "amx"])
@pytest.mark.parametrize("narrow", [*TYPES.values(), ml_dtypes.float8_e4m3fn])
def test_casts_round_every_value_and_every_tie_as_numpy_does(quench: Quench, narrow, isa):
    width = np.dtype(narrow).itemsize
    values = np.arange(256**width).astype(f"u{width}").view(narrow).astype(np.float32)
    with np.errstate(all="ignore"):
        ties = values[:-1] / 2 + values[1:] / 2
        near = [np.nextafter(ties, side * np.float32(np.inf)) for side in (-1, 1)]
        x = np.concatenate([values, ties, *near, np.float32([LOWEST, np.inf, 65520, 465, 1e-40])])
        expected = (np.clip(x, -448, 448) if width == 1 else x).astype(narrow).astype(np.float32)
    to = helper.np_dtype_to_tensor_dtype(np.dtype(narrow))
    model = model_of([("Cast", "x", "n", {"to": to}), ("Cast", "n", "y", {"to": 1})], {"x": x}, {})
    got = quench.run(quench.save(model), {"x": x}, environment={"QUENCH_ISA": isa})["y"]
    np.testing.assert_array_equal(got, expected)
