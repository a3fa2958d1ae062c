"""The onnx package's node tests: each passes, or is refused as node_test_refusals.txt says."""

import copy
import re
from dataclasses import replace

import numpy as np
import pytest
from conftest import DEVICE, Quench, RefusedError, assert_close
from node_tests import DRAWS, NOISE, REFUSALS, NodeTest, load_node_tests, refusal_of
from onnx import numpy_helper
from operators_page import PAGE, page

NODE_TESTS = load_node_tests()
PASSING = [test for test in NODE_TESTS if not refusal_of(test) and not test.flaw]


def each_of(tests: list[NodeTest]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("test", tests, ids=lambda test: test.name)


def is_shape_like(array: np.ndarray) -> bool:
    return array.ndim == 0 or (array.ndim == 1 and array.dtype in (np.int32, np.int64))


def parameters_of(test: NodeTest) -> list[str]:
    """The inputs that an exporter would write as constants: shapes, axes, weights and the like."""
    arrays = enumerate(test.inputs.items())
    return [name for index, (name, array) in arrays if index > 0 or is_shape_like(array)]


def with_constants(test: NodeTest, names: list[str]) -> NodeTest:
    model, inputs = copy.deepcopy(test.model), dict(test.inputs)
    model.graph.initializer.extend(numpy_helper.from_array(inputs.pop(n), n) for n in names)
    for value in [value for value in model.graph.input if value.name in names]:
        model.graph.input.remove(value)
    return replace(test, model=model, inputs=inputs)


def with_open_sizes(test: NodeTest) -> NodeTest:
    """Each size is a symbol of its own, so that nothing about it is known before the run."""
    test = with_constants(test, [n for n, array in test.inputs.items() if is_shape_like(array)])
    for number, value in enumerate(test.model.graph.input):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            dimension.dim_param = f"size_{number}_{axis}"
    return test


def check(quench: Quench, test: NodeTest) -> None:
    outputs = quench.run(quench.save(test.model), test.inputs)
    # Tensor cores take attention's weights in f16, as does a product with constant values. That can
    # cost a second step of that type.
    is_f16_product = DEVICE == "cuda" or len(test.model.graph.initializer) > 0
    rounds_weights = is_f16_product and "attention" in test.name and "fp16" in test.name
    assert_close(outputs, test.expected, rtol=test.rtol * (1 + rounds_weights), atol=test.atol)


@each_of(PASSING)
def test_unmodified(quench: Quench, test: NodeTest) -> None:
    check(quench, test)


@each_of([test for test in PASSING if parameters_of(test)])
def test_with_constant_parameters(quench: Quench, test: NodeTest) -> None:
    check(quench, with_constants(test, parameters_of(test)))


# An expanded test spells a larger operator in smaller ones, for the sizes at hand.
@each_of([test for test in PASSING if "_expanded" not in test.name])
def test_with_open_sizes(quench: Quench, test: NodeTest) -> None:
    try:
        check(quench, with_open_sizes(test))
    except RefusedError as refusal:
        # Some sizes decide a rank or a kernel. The error must then say how to fix them.
        if "--shape" not in str(refusal):
            raise


@each_of([test for test in NODE_TESTS if test.flaw == DRAWS])
def test_random_draws_are_zeros_and_ones(quench: Quench, test: NodeTest) -> None:
    """test_random_operators.py tests their distribution."""
    outputs = quench.run(quench.save(test.model), test.inputs)
    for name, want in test.expected.items():
        assert (outputs[name].dtype, outputs[name].shape) == (want.dtype, want.shape)
        assert np.isin(outputs[name], [0, 1]).all()


@each_of([test for test in NODE_TESTS if test.flaw == NOISE])
def test_within_the_noise_of_the_expected_values(quench: Quench, test: NodeTest) -> None:
    check(quench, replace(test, atol=1e-6))


@each_of([test for test in NODE_TESTS if refusal_of(test)])
def test_refused_by_name(quench: Quench, test: NodeTest) -> None:
    with pytest.raises(RefusedError, match=re.escape(refusal_of(test).words)):
        quench.run(quench.save(test.model), test.inputs)


def test_every_listed_refusal_has_a_test() -> None:
    used = [refusal_of(test) for test in NODE_TESTS]
    assert [entry for entry in REFUSALS if entry not in used] == []


def test_at_least_97_percent_must_pass() -> None:
    assert len(NODE_TESTS) > 1900
    assert len(PASSING) >= 0.97 * len(NODE_TESTS)


def test_the_operators_page_is_current(quench: Quench) -> None:
    assert PAGE.read_text() == page(quench, NODE_TESTS), "run tests/cli/operators_page.py"
