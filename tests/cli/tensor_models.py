"""Models of one tensor operator, whose inputs are fed or constant and whose sizes may be open."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
from conftest import Arrays, Quench
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


@dataclass
class Call:
    operator: str
    # None leaves an input out.
    inputs: list[np.ndarray | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 21
    outputs: int = 1

    def model(self, *, fed: int | None = None, is_open: bool = False) -> onnx.ModelProto:
        """The first `fed` inputs are the graph's. `is_open` makes the first's sizes symbols."""
        names = ["" if array is None else f"x{i}" for i, array in enumerate(self.inputs)]
        results = [f"y{i}" for i in range(self.outputs)]
        node = helper.make_node(self.operator, names, results, "subject", **self.attributes)
        feeds = self.feeds(fed)
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [f"n{i}" for i in range(array.ndim)] if is_open and name == "x0" else array.shape,
            )
            for name, array in feeds.items()
        ]
        constants = [
            numpy_helper.from_array(a, n) for n, a in self.feeds().items() if n not in feeds
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        graph = helper.make_graph([node], "graph", inputs, outputs, constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10
        )

    def feeds(self, fed: int | None = None) -> Arrays:
        arrays = enumerate(self.inputs[:fed])
        return {f"x{i}": np.asarray(array) for i, array in arrays if array is not None}

    def run(self, quench: Quench, *, fed: int | None = None, is_open: bool = False) -> Arrays:
        model = quench.save(self.model(fed=fed, is_open=is_open))
        return quench.run(model, self.feeds(fed), "--tune", "off")

    def by_onnx_runtime(self) -> Arrays:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(self.model().SerializeToString(), options)
        return {f"y{i}": array for i, array in enumerate(session.run(None, self.feeds()))}

    def by_reference(self) -> Arrays:
        results = ReferenceEvaluator(self.model()).run(None, self.feeds())
        return {f"y{i}": np.asarray(array) for i, array in enumerate(results)}
