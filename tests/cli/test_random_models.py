"""Random models against ONNX Runtime. QUENCH_SEEDS sets how many. One that fails is shrunk."""

import os

import numpy as np
import onnx
import pytest
from conftest import DEVICE, RefusedError, assert_close, snr
from random_models import grown, session_for
from shrinking import shrunk

SEEDS = range(int(os.environ.get("QUENCH_SEEDS", "60")))
SCHEMES = ["int8", "int8-static", "int8-weight", "int4", "fp8", "fp8-static", "bf16", "f16"]
# In so small a tensor, one rounding that falls the other way is much of the error.
LEAST_SNR = 22


def results_of(model, feeds):
    """ONNX Runtime's, for the feeds that it takes."""
    try:
        session = session_for(model)
    except Exception:  # Its errors share no narrower base.
        return []
    names, results = [output.name for output in session.get_outputs()], []
    for feed in feeds:
        try:
            results.append((feed, dict(zip(names, session.run(None, feed), strict=True))))
        except Exception:
            continue
    return results


def check_in_float(quench, model, feeds):
    compiled = quench.compile(quench.save(model), "--tune", "off")
    for feed, expected in results_of(model, feeds):
        assert_close(quench.run(compiled, feed), expected, rtol=1e-3, atol=1e-4)
    # What a reshape or a maximum makes of nothing is often undefined.
    for feed, expected in results_of(model, [{"x": feeds[0]["x"][:0]}]):
        try:
            got = quench.run(compiled, feed)
        except RefusedError:
            continue
        assert {x: got[x].size for x in expected} == {x: y.size for x, y in expected.items()}


def check_scheme(quench, model, feeds, scheme, folder):
    """ONNX Runtime runs the export of the quantized model."""
    # It has one sample. Those of the others, taken apart, may choose branches that do not fit.
    np.savez(folder / "calib.npz", **feeds[0])
    flags = ["--precision", scheme]
    if scheme not in ("bf16", "f16"):
        # For AVX2, layers as thin as these would stay float.
        target = "cpu:dot" if DEVICE == "cpu" else DEVICE
        flags = ["--quant", scheme, "--calib", folder / "calib.npz", "--target", target]
    compiled = quench.compile(quench.save(model), "--tune", "off", *flags)
    quench("export", compiled, "-o", folder / "exported.onnx")
    results = results_of(onnx.load(folder / "exported.onnx"), feeds)
    assert len(results) == len(feeds), "ONNX Runtime refuses the export"
    for feed, expected in results:
        got = quench.run(compiled, feed)
        for name, want in expected.items():
            assert got[name].shape == want.shape
            assert np.allclose(got[name], want, atol=0.02) or snr(got[name], want) > LEAST_SNR


def check_or_shrink(seed, check, folder):
    g = grown(seed)
    names = list(g.values)
    model = g.model(list(dict.fromkeys([names[-1], *g.choose.sample(names[1:], 2)])))

    def fails(candidate):
        if len(results_of(candidate, g.feeds)) < len(g.feeds):
            return False
        try:
            check(candidate, g.feeds)
        except (AssertionError, RefusedError):
            return True
        return False

    assert len(results_of(model, g.feeds)) == len(g.feeds)
    try:
        check(model, g.feeds)
    except (AssertionError, RefusedError) as error:
        small = shrunk(model, fails)
        onnx.save(small, folder / "shrunk.onnx")
        nodes = "".join(onnx.printer.to_text(node) for node in small.graph.node)
        raise AssertionError(f"{folder / 'shrunk.onnx'} fails too:\n{nodes}") from error


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_agrees_with_onnx_runtime_at_four_sizes(quench, tmp_path, seed):
    check_or_shrink(seed, lambda model, feeds: check_in_float(quench, model, feeds), tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_agrees_with_its_export_in_any_scheme(quench, tmp_path, seed):
    def check(model, feeds):
        check_scheme(quench, model, feeds, SCHEMES[seed % len(SCHEMES)], tmp_path)

    check_or_shrink(10**6 + seed, check, tmp_path)


def test_shrinking_leaves_only_the_node_at_fault():
    g = grown(0)
    g.values[g.op("Cos", list(g.values)[-1])] = []
    model = g.model([g.op("Neg", list(g.values)[-1])])

    def fails(candidate):
        return any(x.op_type == "Cos" for x in candidate.graph.node) and results_of(
            candidate, g.feeds
        )

    left = [node.op_type for node in shrunk(model, fails).graph.node]
    assert [name for name in left if name != "Identity"] == ["Cos"]
