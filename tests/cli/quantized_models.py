"""Small float models, and what ONNX Runtime's quantizer and optimizer make of them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from conftest import Arrays
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

logging.disable(logging.WARNING)


class Net:
    """Collects nodes, whose operands are names or arrays."""

    def __init__(self, seed: int = 0) -> None:
        self.numbers = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def floats(self, *shape: int, scale: float = 1) -> np.ndarray:
        return (self.numbers.standard_normal(shape) * scale).astype(np.float32)

    def op(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        result = f"v{len(self.nodes)}"
        domain, _, kind = operator.rpartition(".")
        self.nodes.append(
            helper.make_node(kind, names, [result], f"{kind}_{result}", domain=domain, **attributes)
        )
        return result

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, group: int = 1):
        depth = inputs // group
        weights = self.floats(outputs, depth, size, size, scale=1.4 / size / depth**0.5)
        attributes = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": group}
        return self.op("Conv", x, weights, self.floats(outputs, scale=0.2), **attributes)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.floats(inputs, outputs, scale=inputs**-0.5))
        return self.op("Add", product, self.floats(outputs, scale=0.2))

    def model(self, inputs: dict[str, tuple], outputs: dict[str, tuple], opset: int = 17):
        """Each tensor is given as its type and its shape."""
        declared = [
            [helper.make_tensor_value_info(name, *kind) for name, kind in side.items()]
            for side in (inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, "net", *declared, self.constants)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@dataclass
class Sample:
    model: onnx.ModelProto
    # Inputs for a batch of that size.
    inputs: Callable[[int], Arrays]


def image_sample(net: Net, y: str, shape: list) -> Sample:
    model = net.model({"x": (TensorProto.FLOAT, ["n", 3, 20, 20])}, {y: (TensorProto.FLOAT, shape)})
    return Sample(model, lambda batch: {"x": net.floats(batch, 3, 20, 20)})


def classified(net: Net, x: str, channels: int) -> Sample:
    pooled = net.op("Flatten", net.op("GlobalAveragePool", x))
    y = net.op("Gemm", pooled, net.floats(10, channels, scale=0.3), net.floats(10), transB=1)
    return image_sample(net, y, ["n", 10])


def residual() -> Sample:
    net = Net()
    x = net.op("Relu", net.conv("x", 3, 16, 3))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, stride in [(16, 2), (32, 1)]:
        shortcut = net.conv(x, inputs, 32, 1, stride) if stride > 1 else x
        y = net.op("Relu", net.conv(x, inputs, 8, 1))
        y = net.op("Relu", net.conv(y, 8, 8, 3, stride))
        x = net.op("Relu", net.op("Add", net.conv(y, 8, 32, 1), shortcut))
    return classified(net, x, 32)


def mobile() -> Sample:
    """Depthwise and grouped convolutions, a gate, and a shuffle of the channels."""
    net = Net()
    x = net.op("Clip", net.conv("x", 3, 12, 3, 2), np.float32(0), np.float32(6))
    x = net.op("LeakyRelu", net.conv(x, 12, 12, 3, group=12), alpha=0.1)
    gate = net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), 12, 12, 1))
    x = net.op("Concat", net.op("Mul", x, gate), net.conv(x, 12, 12, 3, group=2), axis=1)
    x = net.op("Transpose", net.op("Reshape", x, [-1, 2, 12, 10, 10]), perm=[0, 2, 1, 3, 4])
    x = net.conv(net.op("Reshape", x, [-1, 24, 10, 10]), 24, 17, 1)
    x = net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    return classified(net, x, 17)


def decoder() -> Sample:
    """Explicit padding, and both ways to enlarge an image."""
    net = Net()
    padded = net.op("Pad", net.op("Relu", net.conv("x", 3, 8, 3)), [0, 0, 0, 0, 0, 0, 1, 1])
    x = net.op("Conv", padded, net.floats(12, 8, 3, 3, scale=0.15), strides=[2, 2])
    larger = net.op("Resize", x, "", np.float32([1, 1, 2, 2]), mode="nearest")
    attributes = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
    weights = net.floats(12, 5, 3, 3, scale=0.2)
    learned = net.op("ConvTranspose", x, weights, net.floats(5), **attributes)
    y = net.conv(net.op("Concat", larger, learned, axis=1), 17, 4, 3)
    return image_sample(net, y, ["n", 4, 20, 20])


def transformer() -> Sample:
    net = Net()

    def norm(x: str) -> str:
        return net.op("LayerNormalization", x, 1 + net.floats(64, scale=0.1), net.floats(64) / 9)

    def heads(x: str, order: list[int]) -> str:
        return net.op(
            "Transpose", net.op("Reshape", net.linear(x, 64, 64), [0, 0, 4, 16]), perm=order
        )

    x = norm(net.op("Gather", net.floats(50, 64), "ids"))
    scores = net.op("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
    shares = net.op("Softmax", net.op("Mul", scores, np.float32(0.25)), axis=-1)
    mixed = net.op("Transpose", net.op("MatMul", shares, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = norm(net.op("Add", net.linear(net.op("Reshape", mixed, [0, 0, 64]), 64, 64), x))
    y = net.linear(net.op("Relu", net.linear(x, 64, 100)), 100, 7)
    model = net.model(
        {"ids": (TensorProto.INT64, ["n", "tokens"])}, {y: (TensorProto.FLOAT, ["n", "tokens", 7])}
    )
    return Sample(model, lambda batch: {"ids": net.numbers.integers(0, 50, (batch, 11))})


SAMPLES = [residual, mobile, decoder, transformer]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, sample: Sample) -> None:
        self._batches = iter([sample.inputs(8)])

    def get_next(self) -> Arrays | None:
        return next(self._batches, None)


def quantized_statically(sample: Sample, path: Path, **options: Any) -> Path:
    onnx.save(sample.model, path)
    quantization.quantize_static(path, path, Reader(sample), **options)
    return path


def quantized_dynamically(model: onnx.ModelProto, path: Path, **options: Any) -> Path:
    onnx.save(model, path)
    extra = {"DefaultTensorType": TensorProto.FLOAT}
    quantization.quantize_dynamic(path, path, extra_options=extra, **options)
    return path


def session_for(path: Path, level: str = "DISABLE_ALL", saved: Path | None = None):
    """`saved` receives the model as ONNX Runtime has optimized it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.optimized_model_filepath = str(saved or "")
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


def by_onnx_runtime(path: Path, inputs: Arrays, level: str = "DISABLE_ALL") -> Arrays:
    session = session_for(path, level)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, map(np.asarray, session.run(None, inputs)), strict=True))


def operators_in(path: Path) -> list[str]:
    return [node.op_type for node in onnx.load(path).graph.node]
