"""Ending a call early."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import onnx
import pytest

import quench

# It ends once the sum is 64, which zeros never reach.
SEARCH = """<ir_version: 10, opset_import: ["" : 18]>
g (float[64] x) => (float[64] y) {
    go = Constant<value = bool {1}>()
    y = Loop("", go, x) <body = b (int64 i, bool c, float[64] z) => (bool d, float[64] z2) {
        z2 = Abs(z)
        sum = ReduceSum<keepdims = 0>(z2)
        wanted = Constant<value_float = 64.0>()
        d = Less(sum, wanted)
    }>
}"""
ZEROS, ONES = np.zeros(64, np.float32), np.ones(64, np.float32)


@pytest.fixture
def model():
    model = quench.compile(onnx.parser.parse_model(SEARCH), tune="off")
    yield model
    model.deadline = None
    assert np.array_equal(model(-ONES), ONES)


def test_a_deadline_ends_a_call(model):
    model.deadline = 0.1
    with pytest.raises(quench.CancelledError, match="deadline"):
        model(ZEROS)
    with pytest.raises(quench.UsageError, match="positive"):
        model.deadline = 0
    assert model.deadline == 0.1


def test_another_thread_cancels_it(model):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(model, ZEROS)
        while not wait([call], 0.05).done:
            model.cancel()
    assert isinstance(call.exception(), quench.CancelledError)


def test_ctrl_c_ends_it(model):
    model.deadline = 60
    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            model(ZEROS)
    finally:
        signal.signal(signal.SIGINT, before)
