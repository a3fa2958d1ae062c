"""What `quench export` writes is standard ONNX, on which ONNX Runtime and quench itself agree.

QUENCH_SEEDS sets the number of random models, and QUENCH_ALL_EXPORTS=1 takes every node test.
"""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import Quench, RefusedError, assert_close, read_npz, snr
from node_tests import NodeTest
from onnx import TensorProto
from quantized_models import (
    SAMPLES,
    Net,
    by_onnx_runtime,
    operators_in,
    quantized_statically,
    residual,
    session_for,
    transformer,
)
from random_models import grown
from test_cases import CASES
from test_operators import PASSING, each_of, parameters_of, with_constants, with_open_sizes

STRIDE = 1 if os.environ.get("QUENCH_ALL_EXPORTS") else 5
# ONNX Runtime draws other numbers from the same seed.
DRAWING = ("RandomUniformLike",)
UNEXPORTED = "count_grams|cumulative_log_sum_exp|decode_blocks|pack|unpack"
SCHEMES = {
    "float": ([], 100),
    "bf16": (["--precision", "bf16"], 40),
    "f16": (["--precision", "f16"], 55),
    "int8": (["--quant", "int8"], 40),
    "int8-weight": (["--quant", "int8-weight"], 90),
    "int8-static": (["--quant", "int8-static"], 30),
    "fp8": (["--quant", "fp8"], 30),
    "fp8-static": (["--quant", "fp8-static"], 30),
}


def exported(quench: Quench, model: Path, *flags: str | Path) -> Path:
    path = model.with_suffix(".exported.onnx")
    quench("export", model, "-o", path, *flags)
    onnx.checker.check_model(path, full_check=True)
    assert [entry.domain for entry in onnx.load(path).opset_import] == [""]
    return path


def onnx_runtime_passes(path: Path, test: NodeTest) -> bool:
    try:
        assert_close(by_onnx_runtime(path, test.inputs), test.expected, rtol=1e-3, atol=1e-6)
    except Exception:  # Its errors share no narrower base.
        return False
    return True


def check_node_test(quench: Quench, test: NodeTest) -> None:
    source = quench.save(test.model)
    try:
        path = exported(quench, source)
    except RefusedError as refusal:
        assert refusal.args[0].count("--shape") or any(
            f"the routine {name} " in str(refusal) for name in UNEXPORTED.split("|")
        )
        return
    limits = {"rtol": test.rtol, "atol": max(test.atol, 1e-6)}
    assert_close(quench.run(path, test.inputs, "--tune", "off"), test.expected, **limits)
    if not set(DRAWING) & set(operators_in(path)) and onnx_runtime_passes(source, test):
        assert_close(by_onnx_runtime(path, test.inputs), test.expected, **limits)


@each_of(PASSING[::STRIDE])
def test_node_test(quench, test):
    check_node_test(quench, test)


@each_of([test for test in PASSING if "_expanded" not in test.name][1 % STRIDE :: STRIDE])
def test_node_test_with_open_sizes_and_constants(quench, test):
    test = with_open_sizes(with_constants(test, parameters_of(test)))
    check_node_test(quench, test)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_shared_case(quench, tmp_path, name):
    folder = CASES / name
    case = json.loads((folder / "case.json").read_text())
    if "refuse" in case:
        pytest.skip("it has no result")
    flags = ["--quant", case["quant"], "--tune", "off"]
    for calibration in folder.glob("calib*"):
        flags += ["--calib", calibration]
    path = exported(quench, quench.compile(folder / case.get("model", "model.onnx"), *flags))
    inputs, expected = read_npz(folder / "input.npz"), read_npz(folder / "expected.npz")
    limits = {"rtol": case["rtol"], "atol": case["atol"]}
    assert_close(quench.run(path, inputs, "--tune", "off"), expected, **limits)
    # What NaN is rounded to is left open by ONNX.
    if case["quant"] == "none" or all(np.isfinite(x).all() for x in inputs.values()):
        assert_close(by_onnx_runtime(path, inputs), expected, **limits)


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUENCH_SEEDS", "30"))))
def test_random_model(quench, seed):
    g = grown(1000 + seed)
    outputs = list(g.values)[-1:0:-4]
    path = exported(quench, quench.save(g.model(outputs)))
    again = quench.compile(path, "--tune", "off")
    for i, feed in enumerate(g.feeds):
        expected = {name: g.values[name][i] for name in outputs}
        assert_close(by_onnx_runtime(path, feed), expected, rtol=1e-3, atol=1e-4)
        assert_close(quench.run(again, feed), expected, rtol=1e-3, atol=1e-4)


def compiled_with(quench: Quench, tmp_path: Path, sample, flags: list) -> Path:
    if any("static" in flag for flag in flags):
        np.savez(tmp_path / "calib.npz", **sample.inputs(16))
        flags = [*flags, "--calib", tmp_path / "calib.npz"]
    return quench.compile(quench.save(sample.model), "--tune", "off", *flags)


def work_by_precision(quench: Quench, model: Path) -> Counter:
    work = Counter()
    for step in quench.inspect(model)["steps"]:
        family = step["kernel"].startswith("int8"), step["kernel"].startswith("attention")
        work[step["precision"], family] += step["macs"]
        work["row_scale"] += "row_scale" in step["ops"]
    return +work


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("make", SAMPLES)
def test_every_scheme_agrees_and_comes_back(quench, tmp_path, make, scheme):
    sample, (flags, least) = make(), SCHEMES[scheme]
    compiled = compiled_with(quench, tmp_path, sample, flags)
    path = exported(quench, compiled)
    again = quench.compile(path, "--tune", "off")
    for batch in (1, 3):
        inputs = sample.inputs(batch)
        [(name, want)] = quench.run(compiled, inputs).items()
        assert snr(by_onnx_runtime(path, inputs)[name], want) > least
        assert snr(by_onnx_runtime(path, inputs, "ENABLE_ALL")[name], want) > min(least, 40)
        assert snr(quench.run(again, inputs)[name], want) > least
    if "--precision" not in flags:
        assert work_by_precision(quench, again) == work_by_precision(quench, compiled)


def test_sizes_that_are_formulas_come_back(quench):
    """A pyramid adds images whose sizes are equal in every run, but not provably."""
    net = Net()
    levels = ["x"]
    for _ in range(4):
        levels.append(net.op("MaxPool", levels[-1], kernel_shape=[2, 2], strides=[2, 2]))
    y = levels.pop()
    while levels:
        larger = net.op("Resize", y, "", np.float32([1, 1, 2, 2]), mode="nearest")
        y = net.conv(net.op("Add", larger, levels.pop()), 3, 3, 3)
    y = net.op("Reshape", net.op("Transpose", y, perm=[0, 2, 3, 1]), [0, -1, 3])
    kinds = [(TensorProto.FLOAT, shape) for shape in (["n", 3, "h", "w"], None)]
    source = quench.save(net.model({"x": kinds[0]}, {y: kinds[1]}))
    path, inputs = exported(quench, source), {"x": net.floats(2, 3, 32, 48)}
    for got in (by_onnx_runtime(path, inputs), quench.run(path, inputs, "--tune", "off")):
        assert_close(got, by_onnx_runtime(source, inputs), rtol=1e-3, atol=1e-3)


def test_names_types_and_sizes_are_the_models(quench):
    model = transformer().model
    graph = onnx.load(exported(quench, quench.save(model))).graph
    assert (graph.input, graph.output) == (model.graph.input, model.graph.output)


def test_names_cannot_clash_and_outputs_may_be_inputs_or_constants(quench):
    net = Net()
    names = ["t1", "t2", "t3", "t4"]
    net.op("Neg", net.op("Exp", "t1"))
    net.op("Identity", "t2")
    net.op("Identity", np.float32([1, 2]))
    for node, name in zip(net.nodes[1:], names[1:], strict=True):
        node.output[0] = name
    kind = (TensorProto.FLOAT, [2])
    path = exported(quench, quench.save(net.model({"t1": kind}, dict.fromkeys(names, kind))))
    x = np.float32([0, 1])
    expected = dict(zip(names, [x, -np.exp(x), -np.exp(x), x + 1], strict=True))
    assert_close(by_onnx_runtime(path, {"t1": x}), expected, rtol=1e-6, atol=0)


def test_a_convolutional_model_has_no_transposes_and_the_lowest_opset(quench):
    path = exported(quench, quench.save(residual().model))
    counts = Counter(operators_in(path))
    assert (counts["Conv"], counts["Gemm"], counts["Add"], counts["Transpose"]) == (8, 1, 2, 0)
    assert onnx.load(path).opset_import[0].version <= 14


def fused_by_onnx_runtime(path: Path) -> Counter:
    session_for(path, "ENABLE_EXTENDED", saved := path.with_suffix(".fused.onnx"))
    return Counter(operators_in(saved))


def test_onnx_runtime_fuses_all_of_a_model_that_it_quantized(quench, tmp_path):
    source = quantized_statically(residual(), tmp_path / "m.onnx", per_channel=True)
    fused = fused_by_onnx_runtime(exported(quench, source))
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (8, 2, 1)


def test_onnx_runtime_fuses_each_convolution_whose_result_is_quantized(quench, tmp_path):
    compiled = compiled_with(quench, tmp_path, residual(), ["--quant", "int8-static"])
    # The other three go into residual sums unrounded.
    assert fused_by_onnx_runtime(exported(quench, compiled))["QLinearConv"] >= 5


def test_what_has_no_operator_is_refused_by_name_and_leaves_the_old_file(quench, tmp_path):
    net = Net()
    grams = {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [2, 3], "mode": "TF"}
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    y = net.op("TfIdfVectorizer", "x", **grams, **lengths)
    model = net.model({"x": (TensorProto.INT64, [4])}, {y: (TensorProto.FLOAT, [2])})
    (tmp_path / "out.onnx").write_text("old")
    with pytest.raises(RefusedError, match=r"TfIdfVectorizer_v0.*count_grams"):
        quench("export", quench.save(model), "-o", tmp_path / "out.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
