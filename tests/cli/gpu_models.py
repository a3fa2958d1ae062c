"""Models for the tests of the GPU back end, and what this machine has for them."""

import functools
import json
import os
import subprocess
from unittest import mock

import encoders
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import PROGRAM, Arrays
from onnx import TensorProto, helper

BASE_SIZES = {
    "HEADS": 12,
    "HEAD_SIZE": 64,
    "WIDTH": 768,
    "MLP_WIDTH": 3072,
    "POSITIONS": 512,
    "PATCH": 16,
    "PATCHES": 196,
    "IMAGE": (3, 224, 224),
    "CLASSES": 1000,
}


def residual_network(s: encoders.Spelling) -> encoders.Encoder:
    """ResNet's stem, two of its blocks and its head."""

    def convolve(x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        filters = s.weight(outputs, inputs, size, size, spread=(inputs * size**2) ** -0.5)
        bias = s.weight(outputs)
        return s.op("Conv", x, filters, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    x = s.op("Relu", convolve("pixel_values", 3, 64, 7, 2))
    x = s.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, outputs, stride in [(64, 128, 2), (128, 128, 1)]:
        y = s.op("Relu", convolve(x, inputs, 64, 1))
        y = convolve(s.op("Relu", convolve(y, 64, 64, 3, stride)), 64, outputs, 1)
        x = s.op("Relu", s.op("Add", y, x if stride == 1 else convolve(x, inputs, outputs, 1, 2)))
    x = s.op("Flatten", s.op("GlobalAveragePool", x))
    s.op("Gemm", x, s.weight(encoders.CLASSES, 128), s.weight(encoders.CLASSES), transB=1)
    shape = ["batch", *encoders.IMAGE]
    pixels = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, shape)
    return s.finish([pixels], ["batch", encoders.CLASSES])


KINDS = {
    "bert": encoders.text_encoder,
    "vit": encoders.image_classifier,
    "resnet": residual_network,
}


def small_model(kind: str) -> onnx.ModelProto:
    return KINDS[kind](encoders.Ready()).model


def base_model(kind: str, layers: int) -> onnx.ModelProto:
    """With the sizes of BERT-base and ViT-B/16."""
    with mock.patch.multiple(encoders, LAYERS=layers, **BASE_SIZES):
        return small_model(kind)


def inputs_for(model: onnx.ModelProto, batch: int, tokens: int = 33, seed: int = 0) -> Arrays:
    random = np.random.default_rng(seed)
    first = model.graph.input[0]
    if first.name == "pixel_values":
        shape = [size.dim_value for size in first.type.tensor_type.shape.dim[1:]]
        return {first.name: random.standard_normal((batch, *shape), np.float32)}
    ids = random.integers(0, encoders.VOCABULARY, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def reference(model: onnx.ModelProto, inputs: Arrays) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


@functools.cache
def findings() -> dict[str, dict[str, object]]:
    return json.loads(subprocess.check_output([PROGRAM, "doctor", "--json"]))


def require(*parts: str) -> None:
    """Skips the test if `quench doctor` misses one; with QUENCH_REQUIRE_GPU, fails it."""
    for part in parts:
        finding = findings().get(part, {"found": False, "text": "there is no GPU"})
        if not finding["found"]:
            stop = pytest.fail if "QUENCH_REQUIRE_GPU" in os.environ else pytest.skip
            stop(str(finding["text"]).splitlines()[0])
