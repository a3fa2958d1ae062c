"""quench as a backend of the onnx package, for its test runner.

onnx.backend.test.BackendTest(quench.onnx_backend, __name__)
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import quench

_BEYOND_NUMPY = {"bf16": onnx.TensorProto.BFLOAT16, "e4m3": onnx.TensorProto.FLOAT8E4M3FN}


class PreparedModel(base.BackendRep):  # type: ignore[misc]
    """A compiled model that takes its inputs by position or by name."""

    def __init__(self, model: quench.Model) -> None:
        self.model = model

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            inputs = {info.name: x for info, x in zip(self.model.inputs, arrays, strict=True)}
        outputs = self.model.run(inputs)
        for info in self.model.outputs:
            if info.dtype in _BEYOND_NUMPY:
                dtype = onnx.helper.tensor_dtype_to_np_dtype(_BEYOND_NUMPY[info.dtype])
                outputs[info.name] = outputs[info.name].astype(dtype)
        named: tuple[Any, ...] = base.namedtupledict("Outputs", list(outputs))(*outputs.values())
        return named


def supports_device(device: str) -> bool:
    """ "CPU", and "CUDA" or "CUDA:N" where there is such a GPU."""
    nothing = onnx.helper.make_node("Constant", [], ["y"], value_float=0.0)
    try:
        run_node(nothing, [], device)
    except quench.Error:
        return False
    return True


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    """The options are those of quench.compile(). The runner's tolerances are ignored."""
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    where = {"target": device.lower().partition(":")[0], "device": device.lower()}
    return PreparedModel(quench.compile(model, **{**where, **options}))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **{"tune": "off", **options}).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    graph = onnx.helper.make_graph(
        [node],
        node.op_type,
        [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in arrays.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opset = onnx.helper.make_opsetid(
        node.domain, opset_version or (1 if node.domain else onnx.defs.onnx_opset_version())
    )
    return run_model(
        onnx.helper.make_model(graph, opset_imports=[opset]), arrays, device, **options
    )
