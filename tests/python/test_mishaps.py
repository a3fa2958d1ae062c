"""Outputs that are inputs, and work that would never end."""

import os
import signal
import threading

import numpy as np
import onnx
import pytest

import models
import quench

# It ends once the sum is 64, which zeros never reach.
SEARCH = """<ir_version: 9, opset_import: ["" : 18]> g (float[1, 64] x) => (float[1, 64] y) {
    go = Constant<value = bool {1}>()
    u = Loop("", go, x) <body = b (int64 i, bool c, float[1, 64] z) => (bool d, float[1, 64] w) {
        w = Abs(z)
        sum = ReduceSum<keepdims = 0>(w)
        wanted = Constant<value_float = 64.0>()
        d = Less(sum, wanted)
    }>
    y = MatMul(u, weights)
}"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.linear(), "m.onnx", save_as_external_data=True, location="m.data")
    np.save("x.npy", models.samples(8))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    yield
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", ["m.onnx", "m.data", "x.npy"])
@pytest.mark.parametrize("option", ["log", "report", "save_stats", "save_recipe"])
def test_compiling_replaces_none_of_its_inputs(files, option, name):
    with pytest.raises(quench.UsageError, match="also an input"):
        quench.compile("m.onnx", quant="int8-static", calib="x.npy", **{option: name})


def test_a_model_replaces_no_file_that_it_came_from_but_with_itself(files):
    model = quench.compile("m.onnx", tune="off")
    for write in (model.save, model.export):
        with pytest.raises(quench.UsageError, match="also an input"):
            write("m.data")
    model.save("m.qnch")
    loaded = quench.load("m.qnch")
    loaded.save("m.qnch")
    with pytest.raises(quench.UsageError, match="also an input"):
        quench.profile(loaded, models.samples(1), runs=1, trace="m.qnch")


@pytest.mark.parametrize("work", ["benchmark", "evaluate", "calibrate"])
def test_ctrl_c_ends_a_loop_that_its_data_does_not(request, work):
    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    source = onnx.parser.parse_model(SEARCH)
    weights = onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32), "weights")
    source.graph.initializer.append(weights)
    model, zeros = quench.compile(source, tune="off"), np.zeros((1, 64), np.float32)
    endless = {
        "benchmark": lambda: quench.benchmark(model, zeros),
        "evaluate": lambda: quench.evaluate(model, model, zeros),
        "calibrate": lambda: quench.compile(source, quant="int8-static", calib=zeros),
    }[work]
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        endless()
    assert model(zeros + 1).sum() == pytest.approx(64)
