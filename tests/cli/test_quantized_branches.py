"""Quantizing the layers in the branches of an If."""

import json

import numpy as np
import onnxruntime
import pytest
from conftest import snr
from onnx import numpy_helper
from text_models import floats, parse

WIDTH = 256
OUTER, SHARED, OWN = np.random.default_rng(0).standard_normal((3, WIDTH, WIDTH), np.float32) / 16
X = floats(32, WIDTH)


def with_weights(text):
    model = parse(text)
    for name, weights in {"outer": OUTER, "shared": SHARED, "own": OWN}.items():
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


@pytest.fixture(scope="module")
def source(quench):
    return quench.save(
        with_weights("""g (float[n, 256] x, bool c, bool d) => (float[n, 256] y) {
        [ahead] a = MatMul(x, outer)
        y = If(c) <
            then_branch = t () => (u) { [first] u = MatMul(a, shared) },
            else_branch = e () => (v) {
                r = Relu(a)
                v = If(d) <then_branch = et () => (p) { [second] p = MatMul(r, shared) },
                           else_branch = ee () => (q) { [third] q = MatMul(r, own) }> }>
    }""")
    )


def snr_by_branch(run):
    a = X.astype(float) @ OUTER
    r = np.maximum(a, 0)
    cases = [(True, True, a @ SHARED), (False, True, r @ SHARED), (False, False, r @ OWN)]
    return [snr(run({"x": X, "c": np.array(c), "d": np.array(d)}), y) for c, d, y in cases]


def compile_and_measure(quench, source, path, *flags):
    report = json.loads(quench("compile", source, "-o", path, "--json", *flags))
    return report, snr_by_branch(lambda inputs: quench.run(path, inputs)["y"])


def schemes(report):
    return {layer["name"]: layer["scheme"] for layer in report["layers"]}


@pytest.mark.parametrize(
    ("quant", "least", "bits"),
    [("int8", 30, 8), ("int8-weight", 36, 8), ("fp8", 24, 8), ("int4", 17, 4.5)],
)
def test_each_branch_is_quantized_and_shared_weights_are_stored_once(
    quench, source, tmp_path, quant, least, bits
):
    report, snrs = compile_and_measure(quench, source, tmp_path / "m.qnch", "--quant", quant)
    assert schemes(report) == dict.fromkeys(["ahead", "first", "second", "third"], quant)
    assert report["quantized_products"] == report["products"] == 4
    assert min(snrs) > least
    assert (tmp_path / "m.qnch").stat().st_size * 8 / bits / WIDTH**2 < 3.5


def test_keep_float_and_a_saved_recipe_name_layers_in_branches(quench, source, tmp_path):
    flags = ["--quant", "int8", "--keep-float", "ahead", "--keep-float", "thi*"]
    recipe = tmp_path / "recipe.txt"
    for given in ([*flags, "--save-recipe", recipe], ["--recipe", recipe]):
        _, (first, second, third) = compile_and_measure(quench, source, tmp_path / "m.qnch", *given)
        assert 30 < first < 50
        assert 30 < second < 50
        assert third > 100


def test_a_static_scheme_gives_branches_run_time_scales_and_says_so(quench, source, tmp_path):
    np.savez(tmp_path / "calib.npz", x=floats(256, WIDTH), c=True, d=True)
    flags = ["--quant", "int8-static", "--calib", tmp_path / "calib.npz"]
    report, snrs = compile_and_measure(quench, source, tmp_path / "m.qnch", *flags)
    assert list(schemes(report).values()) == ["int8-static", "int8", "int8", "int8"]
    assert min(snrs) > 30
    assert report["calibration_snr_db"] is None
    assert any("without data" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("flags", "bits"), [("int8", 8), ("int8-weight", 8), ("int4", 5), ("int4 --matmul-nbits", 5)]
)
def test_quantized_branches_are_exported(quench, source, tmp_path, flags, bits):
    quench("export", source, "--quant", *flags.split(), "-o", tmp_path / "out.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    assert min(snr_by_branch(lambda inputs: session.run(None, inputs)[0])) > 17
    assert (tmp_path / "out.onnx").stat().st_size * 8 / bits / WIDTH**2 < 3.5
    assert min(snr_by_branch(lambda inputs: quench.run(tmp_path / "out.onnx", inputs)["y"])) > 17


def test_a_branch_inside_a_loop_stays_float(quench):
    model = with_weights("""g (float[n, 256] x, bool c, int64 count) => (float[n, 256] y) {
        y = Loop(count, , x) <body = b (int64 i, bool go, float[n, 256] h) => (go, next) {
            next = If(c) <then_branch = t () => (u) { u = MatMul(h, shared) },
                          else_branch = e () => (v) { v = Neg(h) }> }>
    }""")
    compiled = quench.compile(quench.save(model), "--quant", "int8")
    got = quench.run(compiled, {"x": X, "c": np.array(True), "count": np.array(2)})["y"]
    assert snr(got, X.astype(float) @ SHARED @ SHARED) > 100
