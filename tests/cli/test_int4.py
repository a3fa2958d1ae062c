"""4-bit weights: quench's own, and those of ONNX Runtime and of blocked DequantizeLinear."""

import json

import encoders
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import RefusedError, snr
from onnx import TensorProto, helper, numpy_helper

# Rows, depth and columns: one row, tails of tiles, blocks and panels, and several tasks.
SHAPES = [(1, 256, 48), (7, 96, 17), (3, 70, 33), (101, 384, 200), (0, 64, 16), (2, 8, 1)]
ISAS = [{}, {"QUENCH_ISA": "scalar"}]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def model_of(nodes, depth, dtype=TensorProto.FLOAT, **constants):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", dtype, ["rows", depth])],
        [helper.make_tensor_value_info("y", dtype, ["rows", None])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def linear(weights):
    return model_of([helper.make_node("MatMul", ["x", "w"], ["y"])], len(weights), w=weights)


def by_onnx_runtime(model, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


def kernels(quench, compiled):
    return [step["kernel"] for step in quench.inspect(compiled)["steps"] if step["macs"]]


def plainly_rounded(weights, group):
    """The weight of the largest magnitude in each group becomes -8 steps."""
    parts = []
    for part in np.split(weights, range(group, len(weights), group)):
        scale = np.take_along_axis(part, np.abs(part).argmax(0)[None], 0) / -8
        parts.append(np.clip(np.round(part / scale), -8, 7) * scale)
    return np.concatenate(parts)


@pytest.mark.parametrize("group", [32, 64, 128])
def test_rounding_beats_the_plain_choice_of_scales(quench, group):
    weights = normal(256, 64)
    compiled = quench.compile(quench.save(linear(weights)), "--quant", "int4", f"--group={group}")
    got = quench.run(compiled, {"x": np.eye(256, dtype=np.float32)})["y"]
    assert snr(plainly_rounded(weights, group), weights) + 0.2 < snr(got, weights) < 24
    assert all(len(np.unique(column)) <= 16 for column in got[:group].T)


@pytest.mark.parametrize("factor", [1e-30, 1e-6, 1e6, 1e30])
def test_weights_beyond_the_range_of_f16_keep_their_accuracy(quench, factor):
    weights, x = normal(64, 32) * np.float32(factor), normal(5, 64)
    compiled = quench.compile(quench.save(linear(weights)), "--quant", "int4")
    assert snr(quench.run(compiled, {"x": x})["y"].astype(float), x.astype(float) @ weights) > 20


def test_the_file_has_four_and_a_half_bits_for_a_weight(quench):
    compiled = quench.compile(quench.save(linear(normal(1024, 1024))), "--quant", "int4")
    assert 4.5 < compiled.stat().st_size * 8 / 1024**2 < 4.55


@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_kernels_agree_with_onnx_runtime_on_the_export(quench, tmp_path, rows, depth, columns):
    compiled = quench.compile(quench.save(linear(normal(depth, columns))), "--quant", "int4")
    quench("export", compiled, "-o", tmp_path / "out.onnx")
    exported = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert TensorProto.UINT4 in [tensor.data_type for tensor in exported.graph.initializer]
    x = normal(rows, depth)
    expected = by_onnx_runtime(exported, x) if rows else np.zeros((0, columns))
    for model in (compiled, tmp_path / "out.onnx"):
        # One group of one column comes back as a tensor with one scale.
        assert columns == 1 or all(name.startswith("int4") for name in kernels(quench, model))
        for environment in ISAS:
            got = quench.run(model, {"x": x}, environment=environment)["y"]
            np.testing.assert_allclose(got, expected, atol=1e-4)


def test_threads_change_no_bit_and_nan_stays_in_its_row(quench):
    compiled = quench.compile(quench.save(linear(normal(384, 200))), "--quant", "int4")
    x = normal(101, 384)
    x[3, 40], x[9, 0] = np.nan, np.inf
    for environment in ISAS:
        one, three = (
            quench.run(compiled, {"x": x}, f"--threads={n}", environment=environment)["y"]
            for n in (1, 3)
        )
        np.testing.assert_array_equal(one, three)
        assert np.flatnonzero(np.isnan(one).all(1)).tolist() == [3, 9]
        assert np.isfinite(np.delete(one, [3, 9], 0)).all()


def test_data_brings_awq_and_gptq(quench, tmp_path):
    mixing = normal(12, 128) * np.exp(normal(128))

    def samples(count, seed):
        return normal(count, 12, seed=seed) @ mixing + 0.1 * normal(count, 128, seed=seed)

    weights, x = normal(128, 64), samples(200, 1)
    np.save(tmp_path / "calib.npy", samples(2000, 2))
    source = quench.save(linear(weights))
    flags = ["--calib", tmp_path / "calib.npy"]
    without, normal_effort, most = (
        snr(
            quench.run(quench.compile(source, "--quant", "int4", *more), {"x": x})["y"], x @ weights
        )
        for more in ([], flags, [*flags, "--effort", "max"])
    )
    assert without + 2 < normal_effort
    assert normal_effort + 4 < most


def test_the_last_layer_of_a_network_gets_8_bits_and_is_named(quench, tmp_path):
    encoder = encoders.image_classifier(encoders.Dynamo())
    source = quench.save(encoder.model)
    report = json.loads(
        quench("compile", source, "-o", tmp_path / "m.qnch", "--quant", "int4", "--json")
    )
    assert [layer["name"].strip('"')[:4] for layer in report["wide_layers"]] == ["Gemm"]
    assert report["products_in_4_bits"] == report["products"] - 1
    np.save(tmp_path / "x.npy", normal(8, *encoders.IMAGE))
    flags = ["--against", source, "--input", tmp_path / "x.npy", "--layers", "--json"]
    figures = json.loads(quench("eval", tmp_path / "m.qnch", *flags))
    assert 12 < figures["snr_db"] < 30
    assert len(figures["layers"]) == report["products"]


@pytest.mark.parametrize("flags", [["--group", "64"], ["--quant", "int4", "--group", "48"]])
def test_a_wrong_group_is_wrong_usage(quench, flags):
    done = quench.attempt("inspect", quench.save(linear(normal(64, 16))), *flags)
    assert (done.returncode, "--group" in done.stderr) == (2, True)


def n_bits(depth, columns, bits, block, zero_points, **attributes):
    random = np.random.default_rng(depth)
    groups = -(-depth // block)
    constants = {
        "w": random.integers(256, size=(columns, groups, block * bits // 8), dtype=np.uint8),
        "scales": normal(columns * groups) / 8,
        "bias": normal(columns),
    }
    if zero_points == "packed":
        constants["zero"] = random.integers(
            256, size=columns * -(-groups * bits // 8), dtype=np.uint8
        )
    if zero_points == "float":
        constants["zero"] = 8 + normal(columns * groups, seed=1)
    inputs = ["x", "w", "scales", "zero" if zero_points else "", "", "bias"]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, **attributes}
    node = helper.make_node("MatMulNBits", inputs, ["y"], domain="com.microsoft", **sizes)
    return model_of([node], depth, **constants)


@pytest.mark.parametrize(
    ("depth", "bits", "block", "zero_points", "is_fast"),
    [
        (128, 4, 32, None, True),
        (96, 4, 32, "packed", True),
        (200, 4, 128, "packed", True),
        (64, 4, 16, "packed", False),
        (64, 4, 32, "float", False),
        (64, 8, 32, "packed", False),
    ],
)
def test_mat_mul_n_bits(quench, depth, bits, block, zero_points, is_fast):
    model, x = n_bits(depth, 40, bits, block, zero_points), normal(6, depth)
    compiled = quench.compile(quench.save(model))
    for environment in ISAS:
        assert (
            snr(
                quench.run(compiled, {"x": x}, environment=environment)["y"],
                by_onnx_runtime(model, x),
            )
            > 100
        )
    assert kernels(quench, compiled)[0].startswith("int4") == is_fast


def test_mat_mul_n_bits_rounds_activations_where_the_model_allows(quench):
    x = normal(6, 128)
    exact = by_onnx_runtime(n_bits(128, 40, 4, 32, "packed"), x)
    compiled = quench.compile(quench.save(n_bits(128, 40, 4, 32, "packed", accuracy_level=4)))
    assert len(quench.inspect(compiled)["steps"]) == 1
    assert 40 < snr(quench.run(compiled, {"x": x})["y"], exact) < 55


def exported_as_n_bits(quench, source, path):
    quench("export", source, "--matmul-nbits", "-o", path)
    exported = onnx.load(path)
    onnx.checker.check_model(exported, full_check=True)
    return exported


def operators(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Identity"]


@pytest.mark.parametrize("group", [32, 128])
@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_export_as_mat_mul_n_bits(quench, tmp_path, rows, depth, columns, group):
    source = quench.save(linear(normal(depth, columns)))
    compiled = quench.compile(source, "--quant", "int4", f"--group={group}")
    exported = exported_as_n_bits(quench, compiled, tmp_path / "out.onnx")
    assert operators(exported) == ["MatMulNBits"]
    # Rounding activations, as each runtime does in its own way, leaves these as they are.
    identity = np.eye(depth, dtype=np.float32)
    weights = by_onnx_runtime(exported, identity)
    np.testing.assert_allclose(quench.run(compiled, {"x": identity})["y"], weights, atol=1e-5)
    x = normal(rows, depth)
    got = quench.run(compiled, {"x": x})["y"]
    assert rows == 0 or snr(got, by_onnx_runtime(exported, x)) > 38
    np.testing.assert_allclose(quench.run(tmp_path / "out.onnx", {"x": x})["y"], got, atol=1e-4)
    assert columns == 1 or kernels(quench, tmp_path / "out.onnx")[0].startswith("int4")


@pytest.mark.parametrize(("depth", "block"), [(96, 32), (200, 128), (512, 256)])
@pytest.mark.parametrize("zero_points", [None, "packed"])
def test_mat_mul_n_bits_is_exported_as_it_came(quench, tmp_path, depth, block, zero_points):
    model, x = n_bits(depth, 40, 4, block, zero_points), normal(6, depth)
    exported = exported_as_n_bits(quench, quench.save(model), tmp_path / "out.onnx")
    assert operators(exported) == ["MatMulNBits", "Add"]
    assert snr(by_onnx_runtime(exported, x), by_onnx_runtime(model, x)) > 100


@pytest.mark.parametrize("block", [96, 512])
def test_groups_that_mat_mul_n_bits_lacks_stay_dequantize_linear(quench, tmp_path, block):
    q = np.random.default_rng(0).integers(16, size=(2 * block, 21)).astype(ml_dtypes.uint4)
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "scales"], ["w"], axis=0, block_size=block),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    model, x = model_of(nodes, len(q), q=q, scales=normal(2, 21)), normal(5, len(q))
    exported = exported_as_n_bits(quench, quench.save(model), tmp_path / "out.onnx")
    assert operators(exported) == ["DequantizeLinear", "MatMul"]
    assert [entry.domain for entry in exported.opset_import] == [""]
    assert snr(by_onnx_runtime(exported, x), by_onnx_runtime(model, x)) > 100


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_network_with_mat_mul_n_bits_runs_in_onnx_runtime(quench, tmp_path, precision):
    source = quench.save(encoders.image_classifier(encoders.Dynamo()).model)
    compiled = tmp_path / "m.qnch"
    flags = ["--quant", "int4", "--precision", precision, "--json"]
    report = json.loads(quench("compile", source, "-o", compiled, *flags))
    exported = exported_as_n_bits(quench, compiled, tmp_path / "out.onnx")
    assert operators(exported).count("MatMulNBits") == report["products_in_4_bits"]
    inputs = {exported.graph.input[0].name: normal(8, *encoders.IMAGE)}
    expected = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, inputs)[0]
    for model in (compiled, tmp_path / "out.onnx"):
        assert snr(quench.run(model, inputs)[exported.graph.output[0].name], expected) > 30


@pytest.mark.parametrize("flags", [[], ["--matmul-nbits"]])
def test_shared_weights_are_exported_once(quench, tmp_path, flags):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Tanh", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "w"], ["y"]),
    ]
    source = quench.save(model_of(nodes, 256, w=normal(256, 256)))
    quench("export", source, "--quant", "int4", *flags, "-o", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size * 8 / 256**2 < 6


@pytest.mark.parametrize("kind", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_blocked_dequantize_linear(quench, kind, is_transposed, has_zero_points):
    random = np.random.default_rng(0)
    low = -8 if kind is ml_dtypes.int4 else 0
    constants = {
        "q": random.integers(low, low + 16, (96, 21)).astype(kind),
        "scales": normal(3, 21),
        **(
            {"zero": random.integers(low, low + 16, (3, 21)).astype(kind)}
            if has_zero_points
            else {}
        ),
    }
    if is_transposed:
        constants = {name: value.T.copy() for name, value in constants.items()}
    nodes = [
        helper.make_node(
            "DequantizeLinear", constants, ["w"], axis=int(is_transposed), block_size=32
        ),
        helper.make_node("Gemm", ["x", "w"], ["y"], transB=int(is_transposed)),
    ]
    model, x = model_of(nodes, 96, **constants), normal(5, 96)
    compiled = quench.compile(quench.save(model))
    assert snr(quench.run(compiled, {"x": x})["y"], by_onnx_runtime(model, x)) > 100
    assert kernels(quench, compiled)[0].startswith("int4")


def test_4_bit_activations_are_refused_by_name(quench):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    model = model_of(nodes, 8, scale=np.float32(0.1), zero=np.zeros((), ml_dtypes.int4))
    with pytest.raises(RefusedError, match='"zero" is int4'):
        quench.compile(quench.save(model))
