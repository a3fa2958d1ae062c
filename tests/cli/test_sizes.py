"""Sizes that are open, computed, or read from data."""

import numpy as np
import pytest
from conftest import RefusedError
from text_models import agree, floats, parse


def test_sizes_may_come_from_the_data_or_from_float_arithmetic(quench):
    model = parse("""g (float[n] x, int64[1] end) => (float[a] y, float[b] z) {
        zero = Constant<value_ints = [0]>()
        y = Slice(x, zero, end)
        size = Shape(x)
        real = Cast<to = 1>(size)
        factor = Constant<value_float = 0.75>()
        scaled = Mul(real, factor)
        up = Ceil(scaled)
        whole = Cast<to = 7>(up)
        z = Slice(x, zero, whole)
    }""")
    ends = (3, -2, 0, 2**63 - 1, -(2**63))
    compiled = agree(quench, model, [{"x": floats(n), "end": [e]} for n in (5, 8) for e in ends])
    assert "size_" not in quench.inspect(compiled)["outputs"][1]["shape"][0]


def test_a_shape_that_does_not_fit_is_reported_in_numbers(quench):
    model = parse("""g (float[1, 1, n] x) => (y) {
        pooled = MaxPool<kernel_shape = [3], strides = [3]>(x)
        shape = Constant<value_ints = [2, 2]>()
        y = Reshape(pooled, shape)
    }""")
    with pytest.raises(RefusedError, match=r"\[1, 1, 5\] cannot be reshaped to \[2, 2\]"):
        quench.run(quench.compile(quench.save(model)), {"x": floats(1, 1, 16)})


def test_expanding_checks_sizes_that_come_at_run_time(quench):
    model = parse("g (float[1, 6] x, int64[2] shape) => (float[a, b] y) { y = Expand(x, shape) }")
    compiled = agree(quench, model, [{"x": floats(1, 6), "shape": [2, size]} for size in (1, 6)])
    with pytest.raises(RefusedError, match="cannot be expanded"):
        quench.run(compiled, {"x": floats(1, 6), "shape": np.array([2, 5])})


def test_sizes_whose_formulas_double_with_each_layer_still_compile(quench):
    layers = "".join(
        f"""a{i} = Slice(x{i}, zero, end, zero, two) b{i} = Slice(x{i}, one, end, zero, three)
            x{i + 1} = Concat<axis = 0>(a{i}, b{i}, x0) """
        for i in range(30)
    )
    model = parse(f"""g (float[n] x0) => (float[m] x30)
        <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] two = {{2}}, int64[1] three = {{3}}, int64[1] end = {{2147483647}}>
        {{ {layers} }}""")
    agree(quench, model, [{"x0": floats(n)} for n in (1, 10)])


def test_the_mean_of_nothing_is_zero(quench):
    model = parse("g (float[n, 2] x) => (float[1, 1] y) { y = ReduceMean(x) }")
    assert quench.run(quench.compile(quench.save(model)), {"x": floats(0, 2)})["y"] == 0


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_joining_makes_no_intermediate(quench, axis):
    model = parse(f"""g (float[a, b, 5] x, float[a, b, 5] y) => (float[c, d, e] z) {{
        sum = Add(x, y)
        both = Concat<axis = {axis}>(sum, y)
        z = Sin(both)
    }}""")
    feeds = [
        {"x": floats(a, b, 5), "y": -floats(a, b, 5) / 3} for a, b in [(1, 1), (3, 7), (2, 300)]
    ]
    steps = quench.inspect(agree(quench, model, feeds))["steps"]
    assert [step["ops"] for step in steps] == ["add, sin", "sin"]
