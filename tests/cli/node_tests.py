"""The onnx package's node tests on numeric and boolean tensors, and what is expected of each."""

import os
import pickle
import warnings
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

# The types that numpy has, but for complex numbers and strings.
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
TYPES = {getattr(TensorProto, name) for name in ["BOOL", "FLOAT16", "FLOAT", "DOUBLE", *INTEGERS]}

DRAWS = "They expect draws from numpy's global generator. The distribution is tested instead"
NOISE = "They expect numpy's rounding noise where the exact result is 0. They pass at atol=1e-6"


@dataclass
class NodeTest:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]
    rtol: float
    atol: float

    @property
    def flaw(self) -> str | None:
        """Why the expected values do not follow from the model, if they do not."""
        if self.name.startswith("bernoulli"):
            return DRAWS
        return NOISE if self.name in ("dft_inverse", "dft_inverse_opset19") else None


@dataclass
class Refusal:
    pattern: str
    # What the error message must contain.
    words: str
    reason: str


def read_refusals() -> list[Refusal]:
    lines = Path(__file__).with_name("node_test_refusals.txt").read_text().splitlines()
    rows = [line.split("|") for line in lines if line and not line.startswith("#")]
    return [Refusal(*(field.strip() for field in row)) for row in rows]


REFUSALS = read_refusals()


def refusal_of(test: NodeTest) -> Refusal | None:
    """Wildcards do not cover the expanded tests, which spell an operator in smaller ones."""
    matches = str.__eq__ if "_expanded" in test.name else fnmatchcase
    return next((entry for entry in REFUSALS if matches(test.name, entry.pattern)), None)


def named_arrays(infos: list[onnx.ValueInfoProto], values: list[object]) -> dict[str, np.ndarray]:
    arrays = [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in values]
    return {info.name: np.asarray(array) for info, array in zip(infos, arrays, strict=True)}


def make_node_tests() -> list[NodeTest]:
    # Making the tests overflows and divides by zero on purpose.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    tests = []
    for case in cases:
        graph = case.model.graph
        if all(
            value.type.tensor_type.elem_type in TYPES for value in [*graph.input, *graph.output]
        ):
            [(given, wanted)] = case.data_sets
            arrays = named_arrays(graph.input, given), named_arrays(graph.output, wanted)
            name = case.name.removeprefix("test_")
            tests.append(NodeTest(name, case.model, *arrays, case.rtol, case.atol))
    return sorted(tests, key=lambda test: test.name)


def load_node_tests() -> list[NodeTest]:
    """Making them takes longer than running them, so they are kept in the user's cache."""
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "quench"
    cache = folder / f"node-tests-onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if cache.exists():
        return pickle.loads(cache.read_bytes())
    tests = make_node_tests()
    folder.mkdir(parents=True, exist_ok=True)
    partial = cache.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps(tests))
    partial.replace(cache)
    return tests
