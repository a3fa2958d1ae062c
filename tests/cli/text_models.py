"""Models written in ONNX's text syntax, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from conftest import assert_close

HEADER = '<ir_version: 10, opset_import: ["" : {}, "local" : 1]>\n'


def parse(text, opset=18):
    return onnx.parser.parse_model(HEADER.format(opset) + text)


def floats(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def agree(quench, model, feeds, *flags):
    """From one compiled file, at every feed."""
    compiled = quench.compile(quench.save(model), *flags)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    for feed in feeds:
        arrays = {name: np.asarray(value) for name, value in feed.items()}
        expected = dict(zip(names, session.run(None, arrays), strict=True))
        assert_close(quench.run(compiled, arrays), expected, rtol=1e-4, atol=1e-5)
    return compiled
