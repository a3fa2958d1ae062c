"""Seeded random uses of the tensor operators, in old and new opsets, against ONNX Runtime."""

from collections.abc import Callable

import numpy as np
import pytest
from conftest import Quench, assert_close
from numpy.random import Generator
from tensor_models import Call, ints

SEEDS = 8
MAKERS: list[Callable[[Generator], Call]] = []


def maker(function: Callable[[Generator], Call]) -> Callable[[Generator], Call]:
    MAKERS.append(function)
    return function


def pick(rng: Generator, *choices: object) -> object:
    return choices[rng.integers(len(choices))]


def data(
    rng: Generator, shape: object = None, *, least: int = 1, dtype: object = None
) -> np.ndarray:
    """Small whole numbers, so that sums are exact and ties are common."""
    shape = rng.integers(least, 6, rng.integers(1, 5)) if shape is None else shape
    dtype = dtype or pick(rng, np.float32, np.float32, np.float64, np.int32, np.int64)
    return np.asarray(rng.integers(-4, 5, shape)).astype(dtype)


def axis_of(rng: Generator, x: np.ndarray) -> int:
    return int(rng.integers(-x.ndim, x.ndim))


def axes_of(rng: Generator, rank: int) -> np.ndarray:
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)]
    return axes - rank * rng.integers(2, size=len(axes))


@maker
def slices(rng: Generator) -> Call:
    x = data(rng, least=0)
    axes = axes_of(rng, x.ndim)
    starts = rng.integers(-7, 7, len(axes))
    ends = rng.choice([*range(-7, 7), *[-(2**63)] * 4, *[2**62] * 4], len(axes))
    steps = rng.choice([-3, -1, 1, 1, 2], len(axes))
    return Call("Slice", [x, starts, ends, axes, steps], opset=pick(rng, 11, 13))


@maker
def constant_pads(rng: Generator) -> Call:
    x = data(rng, least=2, dtype=np.float32)
    pads = rng.integers(-1, 4, 2 * x.ndim)
    if rng.integers(3) == 0:
        return Call("Pad", [x], {"pads": pads.tolist(), "value": 1.5}, opset=7)
    axes = axes_of(rng, x.ndim)
    return Call("Pad", [x, pads[: 2 * len(axes)], np.float32(7), axes])


@maker
def mirrored_pads(rng: Generator) -> Call:
    x = data(rng, least=4)
    mode = pick(rng, "edge", "reflect", "wrap")
    return Call("Pad", [x, rng.integers(0, 4, 2 * x.ndim)], {"mode": mode})


@maker
def reductions(rng: Generator) -> Call:
    x = data(rng, dtype=np.float32)
    name = "Reduce" + pick(rng, "Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    axes, attributes = axes_of(rng, x.ndim), {"keepdims": pick(rng, 0, 1)}
    if rng.integers(3) == 0:
        return Call(name, [x], {"axes": axes.tolist(), **attributes}, opset=11)
    return Call(name, [x, axes], attributes)


@maker
def reshapes(rng: Generator) -> Call:
    x = data(rng)
    kept = rng.integers(x.ndim)
    return Call("Reshape", [x, ints(*[0] * kept, *rng.permutation([-1, 1, x.shape[-1]]))], opset=7)


@maker
def squeezes(rng: Generator) -> Call:
    x = data(rng, least=0)
    axes = axes_of(rng, x.ndim + 2)[:2] if x.ndim < 4 else ints(-1, 0)
    axes = axes if len(axes) == 2 else ints(0)
    if rng.integers(2) == 0:
        return Call("Unsqueeze", [x, axes])
    return Call("Squeeze", [np.expand_dims(x, tuple(axes)), axes])


@maker
def tiles_and_expansions(rng: Generator) -> Call:
    x = data(rng)
    if rng.integers(2) == 0:
        return Call("Tile", [x, rng.integers(0, 3, x.ndim)], opset=7)
    return Call("Expand", [x, ints(2, *[3 if n == 1 else pick(rng, 1, n) for n in x.shape])])


@maker
def splits(rng: Generator) -> Call:
    x = data(rng)
    axis = axis_of(rng, x)
    sizes = rng.multinomial(x.shape[axis], [1 / 3] * 3)
    return Call("Split", [x, sizes], {"axis": axis}, outputs=3)


@maker
def gathers_by_progressions(rng: Generator) -> Call:
    x = data(rng, (2, 30, 3))
    rows, columns = np.indices(rng.integers(1, 4, 2))
    indices = pick(rng, 10, -20) + rows * rng.integers(-1, 4) + columns * rng.integers(-1, 4)
    return Call("Gather", [x, pick(rng, indices, indices.ravel())], {"axis": 1})


def element_indices(rng: Generator, x: np.ndarray, axis: int) -> np.ndarray:
    shape = [pick(rng, size, size, rng.integers(1, size + 1)) for size in x.shape]
    shape[axis] = rng.integers(1, 7)
    return rng.integers(-x.shape[axis], x.shape[axis], shape)


@maker
def gathered_elements(rng: Generator) -> Call:
    x = data(rng)
    axis = axis_of(rng, x)
    return Call("GatherElements", [x, element_indices(rng, x, axis)], {"axis": axis})


@maker
def scattered_elements(rng: Generator) -> Call:
    x = data(rng)
    axis = axis_of(rng, x)
    indices = element_indices(rng, x, axis)
    attributes = {"axis": axis, "reduction": pick(rng, "add", "mul", "max", "min")}
    return Call(
        "ScatterElements", [x, indices, data(rng, indices.shape, dtype=x.dtype)], attributes
    )


@maker
def scattered_blocks(rng: Generator) -> Call:
    x = data(rng, least=2)
    ranges = [
        np.arange(rng.integers(n - 1), n - rng.integers(2), pick(rng, 1, 1, 1, 2)) - pick(rng, 0, n)
        for n in x.shape[: rng.integers(1, x.ndim + 1)]
    ]
    indices = np.stack(np.meshgrid(*ranges, indexing=pick(rng, "ij", "ij", "xy")), -1)
    updates = data(rng, indices.shape[:-1] + x.shape[len(ranges) :], dtype=x.dtype)
    return Call("ScatterND", [x, indices, updates], {"reduction": pick(rng, "none", "add")})


@maker
def best_elements(rng: Generator) -> Call:
    x = data(rng, (3, 40, 2))
    axis = axis_of(rng, x)
    k = int(rng.integers(1, x.shape[axis] + 1))
    if x.dtype == np.float32:
        return Call("TopK", [x], {"axis": axis % 3, "k": k}, opset=9, outputs=2)
    return Call("TopK", [x, ints(k)], {"axis": axis, "largest": pick(rng, 0, 1)}, outputs=2)


@maker
def extremes(rng: Generator) -> Call:
    x = data(rng, dtype=pick(rng, np.float32, np.int32, np.uint8))
    flags = {"keepdims": pick(rng, 0, 1), "select_last_index": pick(rng, 0, 1)}
    return Call(pick(rng, "ArgMax", "ArgMin"), [x], {"axis": axis_of(rng, x), **flags})


@maker
def hardmaxes(rng: Generator) -> Call:
    x = data(rng, dtype=np.float32)
    name = pick(rng, "Hardmax", "Hardmax", "LogSoftmax")
    return Call(name, [x], {"axis": axis_of(rng, x)}, opset=pick(rng, 11, 13))


@maker
def running_sums(rng: Generator) -> Call:
    x = data(rng, least=0)
    flags = {"exclusive": pick(rng, 0, 1), "reverse": pick(rng, 0, 1)}
    return Call("CumSum", [x, np.int32(axis_of(rng, x))], flags)


@maker
def nonzeros(rng: Generator) -> Call:
    x = data(rng, least=0, dtype=np.float32)
    return Call("NonZero", [x * (rng.random(x.shape) < rng.random())], opset=9)


@maker
def compressions(rng: Generator) -> Call:
    x = data(rng)
    axis = axis_of(rng, x)
    return Call("Compress", [x, rng.random(rng.integers(x.shape[axis]) + 1) < 0.5], {"axis": axis})


@maker
def uniques(rng: Generator) -> Call:
    x = data(rng, dtype=pick(rng, np.float32, np.int64, np.int8)) // 4
    axis = pick(rng, {}, {"axis": axis_of(rng, x)})
    return Call("Unique", [x], {"sorted": pick(rng, 0, 1), **axis}, outputs=4)


@maker
def one_hots(rng: Generator) -> Call:
    x = data(rng, dtype=np.int64)
    values = np.array([-1, 2], np.float32)
    return Call("OneHot", [x, ints(rng.integers(1, 6)), values], {"axis": axis_of(rng, x)})


@maker
def reversed_sequences(rng: Generator) -> Call:
    x, time = data(rng, rng.integers(1, 6, 3)), pick(rng, 0, 1)
    lengths = rng.integers(1, x.shape[time] + 1, x.shape[1 - time])
    return Call("ReverseSequence", [x, lengths], {"time_axis": time, "batch_axis": 1 - time})


@maker
def ranges(rng: Generator) -> Call:
    dtype = pick(rng, np.float32, np.int32, np.int64)
    ends = [*rng.uniform(-9, 9, 2), pick(rng, -2.5, -1, 1, 1.5, 3)]
    return Call("Range", [dtype(end) for end in ends])


@maker
def activations(rng: Generator) -> Call:
    x = np.float32([0, 1e-7, -1e-7, 100, -100, *rng.normal(0, 3, 60)])
    name = pick(rng, "Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu")
    return Call(name, [x], {"alpha": rng.uniform(0.1, 2)}, opset=12)


def quantized(rng: Generator, shape: object, dtype: type) -> np.ndarray:
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)


@maker
def integer_products(rng: Generator) -> Call:
    """ONNX Runtime is exact only where both sides have one type."""
    dtype, (rows, depth, columns) = pick(rng, np.uint8, np.int8), rng.integers(1, 70, 3)
    shapes = [(2, rows, depth), (depth, columns), (), pick(rng, (), (columns,))]
    return Call("MatMulInteger", [quantized(rng, shape, dtype) for shape in shapes])


@maker
def quantizations(rng: Generator) -> Call:
    x = data(rng, least=2, dtype=np.float32) * 37
    axis, dtype = axis_of(rng, x), pick(rng, np.uint8, np.int8, np.int16)
    shape = pick(rng, (), (x.shape[axis],))
    parameters = [np.float32(rng.choice([0.5, 2, 0.3], shape)), quantized(rng, shape, dtype)]
    if rng.integers(2) == 0:
        return Call("QuantizeLinear", [x, *parameters], {"axis": axis})
    return Call("DequantizeLinear", [quantized(rng, x.shape, dtype), *parameters], {"axis": axis})


@maker
def gram_counts(rng: Generator) -> Call:
    pool = [*rng.permutation(4)[:2], 0, 1, 1, 1, 2, 0, 1, 2, 1]
    attributes = {
        "mode": pick(rng, "TF", "IDF", "TFIDF"),
        "min_gram_length": pick(rng, 1, 2),
        "max_gram_length": pick(rng, 2, 3),
        "max_skip_count": pick(rng, 0, 1, 5),
        "pool_int64s": [int(item) for item in pool],
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": rng.permutation(6).tolist(),
        "weights": rng.random(6).tolist(),
    }
    return Call("TfIdfVectorizer", [rng.integers(0, 4, pick(rng, 30, (3, 20)))], attributes)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("make", MAKERS, ids=lambda make: make.__name__)
def test_operator_agrees_with_onnx_runtime(
    quench: Quench, make: Callable[[Generator], Call], seed: int
) -> None:
    call = make(np.random.default_rng(seed))
    expected = call.by_onnx_runtime()
    for fed, is_open in [(1, False), (1, True), (None, True)]:
        assert_close(call.run(quench, fed=fed, is_open=is_open), expected, rtol=1e-5, atol=1e-6)
