"""Models for the quantizer's tests, with ONNX Runtime as their reference."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from conftest import Arrays, Quench, snr
from encoders import Spelling
from onnx import TensorProto, helper


class Network(Spelling):
    opset = 20

    def conv(self, x: str, inputs: int, outputs: int, size: int = 3, **attributes: Any) -> str:
        depth = inputs // attributes.get("group", 1)
        weights = self.weight(outputs, depth, size, size, spread=(depth * size * size) ** -0.5)
        return self.op("Conv", x, weights, self.weight(outputs), pads=[size // 2] * 4, **attributes)

    def relu(self, x: str) -> str:
        return self.op("Relu", x)

    def model(self, inputs: Mapping[str, Sequence[int | str]]) -> onnx.ModelProto:
        """The last node gives "output"."""
        declared = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in inputs.items()
        ]
        model = self.finish(declared, []).model
        model.graph.output[0].type.tensor_type.ClearField("shape")
        return model


def network(build: Callable[[Network], object], **inputs: Sequence[int | str]) -> onnx.ModelProto:
    n = Network()
    build(n)
    return n.model(inputs)


def normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def reference(model: onnx.ModelProto, inputs: Arrays) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


class Trial:
    """Compiles one model in several ways."""

    def __init__(self, quench: Quench, model: onnx.ModelProto, folder: Path) -> None:
        self.quench, self.model, self.folder = quench, model, folder
        self.source = quench.save(model)
        self.file = folder / "model.qnch"

    def data(self, arrays: Arrays, name: str = "calib.npz") -> Path:
        np.savez(self.folder / name, **arrays)
        return self.folder / name

    def compile(self, scheme: str, calib: Arrays | None, *flags: str | Path) -> dict[str, Any]:
        data = ["--calib", self.data(calib)] if calib else []
        common = ["-o", self.file, "--tune", "off", "--threads", "1", "--json"]
        return json.loads(
            self.quench("compile", self.source, "--quant", scheme, *common, *data, *flags)
        )

    def run(self, inputs: Arrays) -> np.ndarray:
        return self.quench.run(self.file, inputs, "--threads", "1")["output"]

    def snr(self, inputs: Arrays) -> float:
        return snr(self.run(inputs), reference(self.model, inputs))
