"""One-node models with open sizes, and their comparison with ONNX Runtime."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import Arrays, Quench, RefusedError, assert_close
from onnx import helper, numpy_helper

Operands = Sequence[np.ndarray | None]


class Draw:
    """Seeded arrays."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = np.random.default_rng(seed)

    def __call__(self, *shape: int, scale: float = 1) -> np.ndarray:
        return np.asarray(self._generator.standard_normal(shape) * scale, np.float32)

    def integers(self, low: int, end: int, *shape: int, dtype: type = np.int32) -> np.ndarray:
        return self._generator.integers(low, end, shape).astype(dtype)


@dataclass
class Case:
    """`operands` makes the node's inputs for a batch and a length. What differs between `sizes`
    is left open, so one compiled file serves them all."""

    operator: str
    operands: Callable[[Draw, int, int], Operands]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ("y",)
    # The positions of the inputs that are initializers.
    constants: Sequence[int] = ()
    opset: int = 22
    sizes: Sequence[tuple[int, int]] = ((2, 5), (3, 1), (1, 19))

    def __str__(self) -> str:
        return "-".join([self.operator, *(f"{k}={v}" for k, v in self.attributes.items())])

    def build(self) -> tuple[onnx.ModelProto, list[Arrays]]:
        runs = [self.operands(Draw(seed), *size) for seed, size in enumerate(self.sizes)]
        given = [i for i, array in enumerate(runs[0]) if array is not None]
        fed = [i for i in given if i not in self.constants]
        domain, _, name = self.operator.rpartition(".")
        names = [f"x{i}" if i in given else "" for i in range(len(runs[0]))]
        graph = helper.make_graph(
            [helper.make_node(name, names, self.outputs, domain=domain, **self.attributes)],
            "case",
            [describe(names[i], [run[i] for run in runs]) for i in fed],
            [helper.make_empty_tensor_value_info(output) for output in self.outputs if output],
            [numpy_helper.from_array(runs[0][i], names[i]) for i in self.constants],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return model, [{names[i]: run[i] for i in fed} for run in runs]


def describe(name: str, arrays: list[np.ndarray]) -> onnx.ValueInfoProto:
    shape = [
        sizes[0] if len(set(sizes)) == 1 else "size_" + "_".join(map(str, sizes))
        for sizes in zip(*(array.shape for array in arrays), strict=True)
    ]
    dtype = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
    return helper.make_tensor_value_info(name, dtype, shape)


def each_case(cases: Sequence[Case]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("case", cases, ids=str)


def onnx_runtime(model: onnx.ModelProto, inputs: Arrays) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def check_model(
    quench: Quench,
    model: onnx.ModelProto,
    runs: list[Arrays],
    oracle: Callable[[onnx.ModelProto, Arrays], list[np.ndarray]] = onnx_runtime,
    tolerance: float = 1e-4,
) -> Path:
    """Gives the compiled model."""
    compiled = quench.compile(quench.save(model), "--tune", "off")
    names = [output.name for output in model.graph.output]
    for inputs in runs:
        expected = dict(zip(names, oracle(model, inputs), strict=True))
        assert_close(quench.run(compiled, inputs), expected, rtol=tolerance, atol=tolerance)
    return compiled


def check_refusal(quench: Quench, case: Case, words: str) -> None:
    model, runs = case.build()
    with pytest.raises(RefusedError, match=words):
        quench.run(quench.save(model), runs[0], "--tune", "off")
