"""The onnx package's node tests, for the operators that src/onnx lists."""

import re
import warnings

import numpy as np
import onnx
import pytest
from conftest import CHECKOUT, Arrays, Quench, RefusedError, assert_close
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase as NodeTest

OPERATORS = {
    name
    for source in (CHECKOUT / "src" / "onnx").glob("*_operators.cpp")
    for name in re.findall(r'\{"([A-Z]\w+)",', source.read_text())
}

# The types that both quench and an .npz hold.
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
TYPES = {getattr(TensorProto, name) for name in ["BOOL", "FLOAT16", "FLOAT", "DOUBLE", *INTEGERS]}

# Inputs that decide a shape. The node tests feed them; here they are constants, as in an export.
SHAPE_INPUTS = {
    "ConstantOfShape": [0],
    "CumSum": [1],
    "Dropout": [2],
    "Expand": [1],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "Unsqueeze": [1],
} | {name: [1] for name in OPERATORS if name.startswith("Reduce")}

# The forms of these operators that quench refuses, in the words that it uses.
LIMITS = ("training mode", "past, present", "attention windows", "reads opsets")
OLDEST_OPSET = 7


def is_in_scope(test: NodeTest) -> bool:
    graph = test.model.graph
    return (
        # The expanded tests spell a larger operator in smaller ones.
        "_expanded" not in test.name
        and all(node.op_type in OPERATORS and not node.domain for node in graph.node)
        and all(
            value.type.tensor_type.elem_type in TYPES for value in [*graph.input, *graph.output]
        )
    )


def node_tests() -> list[NodeTest]:
    # Making the tests overflows and divides by zero on purpose.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [test for test in collect_testcases(None) if is_in_scope(test)]


NODE_TESTS = node_tests()


def named_arrays(infos: list[onnx.ValueInfoProto], values: list[object]) -> Arrays:
    arrays = [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in values]
    return {info.name: np.asarray(array) for info, array in zip(infos, arrays, strict=True)}


def freeze_shape_inputs(graph: onnx.GraphProto, inputs: Arrays) -> None:
    """Moves them from `inputs` into the graph."""
    for node in graph.node:
        for index, name in enumerate(node.input):
            if index in SHAPE_INPUTS.get(node.op_type, []) and name in inputs:
                graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))


def open_sizes(graph: onnx.GraphProto) -> None:
    """Makes each size a symbol of its own, so that nothing about it is known before the run."""
    for number, value in enumerate(graph.input):
        dimensions = value.type.tensor_type.shape.dim
        # An index's length decides the result's rank.
        is_index = number == 1 and graph.node[0].op_type == "GatherND"
        for axis, dimension in enumerate(dimensions[:-1] if is_index else dimensions):
            dimension.dim_param = f"size_{number}_{axis}"


def test_the_operator_tables_are_found_and_have_node_tests() -> None:
    assert {"Add", "MatMul", "Reshape", "Gather", "Softmax"} <= OPERATORS
    assert {node.op_type for test in NODE_TESTS for node in test.model.graph.node} == OPERATORS


@pytest.mark.parametrize("sizes", ["fixed", "open"])
@pytest.mark.parametrize("test", NODE_TESTS, ids=lambda test: test.name.removeprefix("test_"))
def test_operator_gives_the_standard_result(quench: Quench, test: NodeTest, sizes: str) -> None:
    model = onnx.ModelProto()
    model.CopyFrom(test.model)
    # A test names the opset of its operator's last change, so any later one means the same.
    model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
    given, wanted = test.data_sets[0]
    inputs = named_arrays(model.graph.input, given)
    freeze_shape_inputs(model.graph, inputs)
    if sizes == "open":
        open_sizes(model.graph)
    try:
        outputs = quench.run(quench.save(model), inputs)
    except RefusedError as refusal:
        for limit in LIMITS:
            if limit in str(refusal):
                pytest.skip(f"refused: {limit}")
        raise
    expected = named_arrays(model.graph.output, wanted)
    # The standard's own absolute tolerance is less than one rounding of a sum of terms near 1.
    is_half = any(array.dtype == np.float16 for array in expected.values())
    assert_close(outputs, expected, rtol=test.rtol, atol=max(test.atol, 2e-3 if is_half else 1e-6))
