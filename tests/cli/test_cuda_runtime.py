"""What surrounds the GPU's kernels, on tests/cuda/tools/fake_driver.cpp, whose kernels do nothing.

Results are right there when every step goes through the host.
"""

import json
import os
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from conftest import PROGRAM, RefusedError, assert_close, snr
from gpu_models import KINDS, inputs_for, reference, require, small_model
from text_models import floats, parse

DRIVER = PROGRAM.parent / "fake_driver"
FAKE = {"LD_LIBRARY_PATH": f"{DRIVER}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")}
THROUGH_HOST = FAKE | {"QUENCH_CUDA_CANDIDATES": "none", "QUENCH_CUDA_PATH": ""}

pytestmark = pytest.mark.skipif(not DRIVER.is_dir(), reason="quench_fake_driver is not built")

NORM = "g (float[4, 768] x) => (float[4, 768] y) { s = Softmax(x)  y = Sqrt(s) }"
CONTROL_FLOW = {
    "concat": "g (float[n, 3] x) => (float[n, 9] y, float[n, 3] z)"
    "{ a = Exp(x)  b = Sin(x)  y = Concat<axis = 1>(a, x, b)  z = Identity(x) }",
    "pieces": "g (float[n, 3] x) => (float[n, 6] y)"
    "{ a = Exp(x)  b = Tanh(a)  c = Neg(a)  y = Concat<axis = 1>(b, c) }",
    "sizes": "g (float[n, 3] x) => (int64[2, m] y) { r = Relu(x)  y = NonZero(r) }",
    "branch": """g (float[n, 3] x) => (float[n, 3] y) <float zero = {0}> {
        s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)
        y = If(c) <then_branch = t () => (float[n, 3] a) { a = Exp(x) },
                   else_branch = e () => (float[n, 3] b) { b = Neg(x) }> }""",
    "loop": """g (float[n, 3] x) => (float[n, 3] y, float[m, n, 3] all)
        <int64 most = {9}, bool yes = {1}, float limit = {12}> {
        y, all = Loop(most, yes, x) <body = b (int64 i, bool c, float[n, 3] v)
            => (bool d, float[n, 3] w, float[n, 3] e) {
            f = Cast<to = 1>(i)  w = Add(v, f)  e = Neg(w)
            top = ReduceMax<keepdims = 0>(w)  d = Less(top, limit) }> }""",
    "scan": """g (float[n, 3] x) => (float[3] y, float[n, 3] all) <float[3] start = {1, 2, 3}> {
        y, all = Scan(start, x) <num_scan_inputs = 1, body = b (float[3] v, float[3] row)
            => (float[3] w, float[3] e) { w = Add(v, row)  e = Mul(w, row) }> }""",
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_values_reach_the_host_and_come_back(quench, name):
    model = parse(CONTROL_FLOW[name])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    for x in (floats(5, 3), -floats(5, 3), floats(1, 3)):
        outputs = quench.run(
            quench.save(model), {"x": x}, "--device", "cuda", environment=THROUGH_HOST
        )
        expected = dict(zip(names, session.run(None, {"x": x}), strict=True))
        assert_close(outputs, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_host_takes_any_step_in_any_batch(quench, kind):
    model = small_model(kind)
    inputs, flags = inputs_for(model, 7), ["--target", "cuda", "--batch", "2"]
    outputs = quench.run(quench.save(model), inputs, *flags, environment=THROUGH_HOST)
    assert snr(outputs["output"], reference(model, inputs)) > 80


@pytest.mark.parametrize(
    "flags", [["--precision", "bf16"], ["--quant", "int8"], ["--quant", "fp8"]]
)
@pytest.mark.parametrize("kind", KINDS)
def test_the_host_takes_steps_in_the_gpus_forms(quench, kind, flags):
    model = small_model(kind)
    inputs = inputs_for(model, 7)
    outputs = quench.run(
        quench.save(model), inputs, "--target", "cuda", *flags, environment=THROUGH_HOST
    )
    assert snr(outputs["output"], reference(model, inputs)) > 15


def test_running_out_of_memory_is_a_clear_error(quench):
    small = THROUGH_HOST | {"FAKE_CUDA_BYTES": str(1 << 20)}
    path, x = quench.save(parse(CONTROL_FLOW["concat"])), np.zeros((200_000, 3), np.float32)
    with pytest.raises(RefusedError, match=r"(?s)allocate 2 MB on Fake GPU.*smaller batches"):
        quench.run(path, {"x": x}, "--device", "cuda", environment=small)


@pytest.fixture
def calls_of(quench, tmp_path):
    """Runs a command with caches of this test's own, and counts its calls to the driver."""
    require("nvrtc")

    def run(*words, **environment):
        log = tmp_path / "calls"
        log.write_text("")
        own = {"FAKE_CUDA_LOG": str(log), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        stdout = quench(*words, environment=FAKE | own | environment)
        return Counter(log.read_text().split()), stdout

    return run


def test_tuning_is_kept_on_disk_and_in_the_file(quench, calls_of, tmp_path):
    source, path = quench.save(parse(NORM)), tmp_path / "model.qnch"
    words = ["compile", source, "-o", path, "--target", "cuda"]
    assert calls_of(*words)[0]["time"] > 0
    first = path.read_bytes()
    assert calls_of(*words)[0]["time"] == 0
    assert path.read_bytes() == first

    elsewhere = {"XDG_CACHE_HOME": str(tmp_path / "empty"), "QUENCH_CUDA_PATH": ""}
    calls, _ = calls_of("run", path, "-o", tmp_path / "out.npz", **elsewhere)
    assert (calls["launch"], calls["time"]) == (1, 0)
    assert not (tmp_path / "empty").exists()


@pytest.mark.parametrize("fault", ["garbage", "cut short", "folders", "no folder"])
def test_a_damaged_or_unwritable_cache_only_costs_time(quench, calls_of, tmp_path, fault):
    source, path = quench.save(parse(NORM)), tmp_path / "model.qnch"
    words = ["compile", source, "-o", path, "--target", "cuda"]
    calls_of(*words)
    first, cache = path.read_bytes(), tmp_path / "cache" / "quench"
    entries = list(cache.glob("*/*"))
    assert {entry.parent.name for entry in entries} == {"cubins", "timings"}
    for entry in entries:
        whole = entry.read_bytes()
        entry.write_bytes(whole[: len(whole) // 2] if fault == "cut short" else whole[::-1])
        if fault == "folders":
            entry.unlink()
            entry.mkdir()
    # Unlike permissions, a file in its place also stops root.
    if fault == "no folder":
        shutil.rmtree(cache)
        cache.write_text("")
    assert calls_of(*words)[0]["time"] > 0
    assert path.read_bytes() == first


def test_compiles_at_once_share_a_cache(quench, calls_of, tmp_path):
    source, paths = quench.save(parse(NORM)), [tmp_path / f"{i}.qnch" for i in range(5)]

    def timings_for(path):
        return calls_of("compile", source, "-o", path, "--target", "cuda")[0]["time"]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(timings_for, paths[1:]))
    assert timings_for(paths[0]) == 0
    assert len({path.read_bytes() for path in paths}) == 1
    assert not list(tmp_path.rglob("*.tmp"))


def test_repeated_calls_replay_one_graph(quench, calls_of):
    words = ["bench", quench.save(parse(NORM)), "--target", "cuda", "--tune", "off", "--runs", "40"]
    calls, stdout = calls_of(*words, "--json")
    # Once for the host's inputs, and once for the device's.
    assert (calls["launch"], calls["record"]) == (2, 2)
    assert calls["replay"] > 40
    assert calls["allocate"] < 20
    timing = json.loads(stdout)
    assert (timing["runs"], timing["median_ms"]) == (40, pytest.approx(0.1))
    assert timing["host_median_ms"] > 0


def test_a_profile_on_the_gpu_has_a_lane_for_its_stream_and_a_search_ends(quench, tmp_path):
    model = small_model("vit")
    source, trace = quench.save(model), tmp_path / "trace.json"
    flags = ["--target", "cuda", "--tune", "off", "--json"]
    found = json.loads(
        quench("profile", source, "--runs", "3", "--trace", trace, *flags, environment=THROUGH_HOST)
    )
    assert found["device"] == "cuda:0"
    assert all(step["calls"] == 1 for step in found["steps"])
    assert "cuda:0 stream" in trace.read_text()

    np.savez(tmp_path / "calib.npz", **inputs_for(model, 16))
    search = [
        "--quant",
        "auto",
        "--calib",
        tmp_path / "calib.npz",
        "--min-snr",
        "70",
        "-o",
        "auto.qnch",
    ]
    report = json.loads(quench("compile", source, *search, *flags, environment=THROUGH_HOST))
    assert 25 < report["search"]["held_out"]["value"] < 70
    assert any("try --precision f32" in warning for warning in report["warnings"])
