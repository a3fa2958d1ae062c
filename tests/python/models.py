"""Small ONNX models whose results numpy can give."""

import os
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

# Of the tests that also run on a GPU.
TARGET = os.environ.get("QUENCH_TEST_DEVICE", "cpu")
WIDTH = 48
CLASSES = 24
WEIGHTS = np.random.default_rng(0).standard_normal((WIDTH, CLASSES), np.float32)


def model_of(nodes, inputs, outputs, **constants):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(*entry) for entry in inputs],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def linear(rows=("batch",)):
    """y = x @ WEIGHTS"""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], "layer")]
    return model_of(nodes, [("x", TensorProto.FLOAT, [*rows, WIDTH])], ["y"], w=WEIGHTS)


def two_by_two():
    """y = x @ WEIGHTS + shift, and z = -shift"""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "shift"], ["y"]),
        helper.make_node("Neg", ["shift"], ["z"]),
    ]
    inputs = [
        ("x", TensorProto.FLOAT, ["batch", WIDTH]),
        ("shift", TensorProto.FLOAT, ["batch", 1]),
    ]
    return model_of(nodes, inputs, ["y", "z"], w=WEIGHTS)


def language_model(table):
    """logits = table[tokens] @ WEIGHTS"""
    nodes = [
        helper.make_node("Gather", ["table", "tokens"], ["x"]),
        helper.make_node("MatMul", ["x", "w"], ["logits"]),
    ]
    return model_of(
        nodes,
        [("tokens", TensorProto.INT64, ["batch", "length"])],
        ["logits"],
        table=table,
        w=WEIGHTS,
    )


def identity(element_type, rank):
    inputs = [("x", element_type, [f"n{axis}" for axis in range(rank)])]
    return model_of([helper.make_node("Identity", ["x"], ["y"])], inputs, ["y"])


def samples(count, seed=1):
    return np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)


def snr(got, reference):
    got, reference = np.asarray(got, np.float64), np.asarray(reference, np.float64)
    assert got.shape == reference.shape
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.sum(reference**2) / np.sum((got - reference) ** 2))


def torch_version():
    return tuple(int(part) for part in sys.modules["torch"].__version__.split(".")[:2])


def torch_that_exports():
    """The package torch; or else the test, or its whole file, is skipped."""
    torch = pytest.importorskip("torch", reason="PyTorch is absent; `make test-torch` brings it")
    if torch_version() < (2, 6):
        pytest.skip("this PyTorch is too old to export", allow_module_level=True)
    return torch
