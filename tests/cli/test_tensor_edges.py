"""Corners of the tensor operators: extreme values, old forms, wrong arguments and views."""

import numpy as np
import onnx
import onnx.parser
import pytest
from conftest import Quench, RefusedError, assert_close
from tensor_models import Call, ints

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ROW = np.float32([1, 2, 3])
WIDE = np.float32([-1000, -50, -1e-9, 0, 1e-9, 50, 1000])
EXACT = WIDE.astype(np.float64)
MOST = np.iinfo(np.int64).max
BYTES = np.full((3, 64), 255, np.uint8)
SIGNED = np.tile(np.int8([127, -128]), (64, 1))

# Each with its first output according to numpy.
RESULTS = {
    "legacy_axis": (
        Call("Sub", [X, ROW], {"broadcast": 1, "axis": 1}, 6),
        X - ROW[:, None],
    ),
    "legacy_comparison": (
        Call("Greater", [X, ROW[:2]], {"broadcast": 1, "axis": 0}, 1),
        np.greater(X, ROW[:2, None, None]),
    ),
    "legacy_slopes": (Call("PRelu", [-X, ROW], {}, 6), -X * ROW[:, None]),
    "legacy_reshape": (Call("Reshape", [X], {"shape": [0, -1]}, 4), X.reshape(2, 12)),
    "legacy_cast": (Call("Cast", [X], {"to": "INT32"}, 5), X.astype(np.int32)),
    "legacy_concat": (Call("Concat", [X, X], {}, 3), np.concatenate([X, X], 1)),
    "legacy_pad": (Call("Pad", [ROW], {"paddings": [1, 2]}, 1), np.pad(ROW, (1, 2))),
    "legacy_slice": (Call("Slice", [X], {"starts": [1], "ends": [9]}, 9), X[1:]),
    "legacy_clip": (Call("Clip", [X], {"min": 2.0, "max": 5.0}, 6), X.clip(2, 5)),
    "long_wrap": (Call("Pad", [ROW, ints(7, 8)], {"mode": "wrap"}), np.pad(ROW, (7, 8), "wrap")),
    "long_reflection": (
        Call("Pad", [ROW, ints(7, 8)], {"mode": "reflect"}),
        np.pad(ROW, (7, 8), "reflect"),
    ),
    "pad_into_a_crop": (Call("Pad", [ROW, ints(3, -4)]), np.float32([0, 0])),
    "pad_of_nothing": (Call("Pad", [ROW[:0], ints(1, 1)]), np.float32([0, 0])),
    "softplus": (Call("Softplus", [WIDE]), np.float32(np.logaddexp(0, EXACT))),
    "elu": (Call("Elu", [WIDE]), np.where(WIDE < 0, np.expm1(WIDE.clip(None, 0)), WIDE)),
    "log_sum_exp": (
        Call("ReduceLogSumExp", [np.float32([[1000, 1000], [-np.inf] * 2, [np.inf, 0]]), ints(1)]),
        np.float32([[1000 + np.log(2)], [-np.inf], [np.inf]]),
    ),
    "empty_product": (Call("ReduceProd", [X[:, :0], ints(1)]), np.ones((2, 1, 4), np.float32)),
    "squares_over_no_axes": (
        Call("ReduceSumSquare", [X, ints()], {"noop_with_empty_axes": 1}),
        X * X,
    ),
    "mean_of_large_integers": (
        Call("ReduceMean", [np.int32([2**31 - 1] * 2)]),
        np.int32([2**31 - 1]),
    ),
    "division_truncates": (
        Call("Div", [ints(-7, 7, MOST), ints(2, -2, 3)]),
        ints(-3, -3, MOST // 3),
    ),
    "modulo_follows_divisor": (Call("Mod", [ints(-7, 7, MOST), ints(2, -2, 10)]), ints(1, -1, 7)),
    "scattered_mean": (
        Call(
            "ScatterND",
            [ints(MOST, -1), ints(0, 1)[:, None], ints(MOST - 1, -2)],
            {"reduction": "mean"},
            29,
        ),
        ints(MOST - 1, -2),
    ),
    "largest_unsigned": (Call("ArgMax", [np.uint64([1, 2**63 + 1, 2**63])]), ints(1)),
    "nan_is_largest": (
        Call("TopK", [np.float32([1, np.nan, 2]), ints(2)], outputs=2),
        np.float32([np.nan, 2]),
    ),
    "no_best": (Call("TopK", [X, ints(0)], outputs=2), X[..., :0]),
    "unique_of_nothing": (Call("Unique", [ROW[:0]]), ROW[:0]),
    "narrow_running_sum": (
        Call("CumSum", [np.uint32([2**32 - 1, 2]), ints(0)]),
        np.uint32([2**32 - 1, 1]),
    ),
    "bits_of_halves": (
        Call("BitCast", [np.float16([1, -2])], {"to": 4}, 26),
        np.uint16([0x3C00, 0xC000]),
    ),
    "halves_of_bits": (
        Call("BitCast", [np.uint16([0x3C00, 1])], {"to": 10}, 26),
        np.uint16([0x3C00, 1]).view(np.float16),
    ),
    "extreme_bytes": (Call("MatMulInteger", [BYTES, SIGNED]), np.int32(BYTES) @ np.int32(SIGNED)),
    "zero_point_per_row": (
        Call("MatMulInteger", [BYTES, SIGNED, np.uint8([0, 9, 255]), np.int8([5, -5])]),
        (np.int32(BYTES) - np.int32([[0], [9], [255]])) @ (np.int32(SIGNED) - np.int32([5, -5])),
    ),
    "bytes_as_vectors": (
        Call("MatMulInteger", [SIGNED[:, 1], BYTES[0]]),
        np.int32(-128 * 255 * 64),
    ),
}

# Each with words that the error must have.
ERRORS = {
    "pads_too_few": (Call("Pad", [X, ints(1, 1)]), "2 pads for 3 axes"),
    "pads_remove_too_much": (Call("Pad", [ROW, ints(-2, -2)]), "remove more"),
    "pad_mode": (Call("Pad", [ROW, ints(1, 1)], {"mode": "mirror"}), '"mirror"'),
    "no_edge": (Call("Pad", [ROW[:0], ints(1, 0)], {"mode": "edge"}), "no elements"),
    "slice_step": (Call("Slice", [ROW, ints(0), ints(2), ints(0), ints(0)]), "step is 0"),
    "range_step": (Call("Range", [np.float32(0), np.float32(1), np.float32(0)]), "step is 0"),
    "axis_out_of_range": (Call("ReduceSum", [X, ints(3)]), "no axis 3"),
    "axis_twice": (Call("Unsqueeze", [ROW, ints(0, -3)]), "twice"),
    "squeezed_size": (Call("Squeeze", [X, ints(1)]), "squeezing"),
    "reshaped_count": (Call("Reshape", [X, ints(5, -1)]), "reshaped"),
    "two_open_sizes": (Call("Reshape", [X, ints(-1, -1)]), "negative|-1"),
    "split_sizes": (Call("Split", [ROW, ints(1, 1)], outputs=2), "splitting"),
    "large_k": (Call("TopK", [ROW, ints(4)], outputs=2), "k is"),
    "gathered_index": (Call("Gather", [ROW, ints(2, 3)]), "index 3"),
    "gathered_element": (Call("GatherElements", [X[0], ints(4, 0)[None]], {"axis": 1}), "index 4"),
    "scattered_index": (Call("ScatterND", [ROW, ints(2, 3)[:, None], ROW[:2]]), "out of range"),
    "scattered_shape": (Call("ScatterElements", [ROW, ints(0, 1), ROW]), "update"),
    "float_indices": (Call("Gather", [ROW, ROW]), "integers"),
    "long_condition": (Call("Compress", [ROW, np.ones(4, bool)]), "index 3"),
    "long_sequence": (Call("ReverseSequence", [X, ints(1, 3, 1)]), "3 is out of the range 0 to 2"),
    "full_cache": (Call("TensorScatter", [X, X[:, :2], ints(0, 2)], {}, 24), "out of the range"),
    "odd_blocks": (Call("SpaceToDepth", [X[None]], {"blocksize": 2}), "no multiple of 2"),
    "wide_code": (Call("Pack", [np.uint8([8])], {"bits": 3}, 29), "code 8"),
    "codebook_format": (
        Call("DequantizePacked", [BYTES[0]], {"format": "gguf:iq1_s", "shape": [256]}, 29),
        '"gguf:iq1_s" is not supported',
    ),
    "dropout_ratio": (Call("Dropout", [X, np.float32(1), np.True_]), "ratio"),
}

# Constant parameters at fixed and at open sizes, and parameters that are fed.
FORMS = pytest.mark.parametrize(("fed", "is_open"), [(1, False), (1, True), (None, False)])


@FORMS
@pytest.mark.parametrize("name", RESULTS)
def test_corner_agrees_with_numpy(
    quench: Quench, name: str, fed: int | None, is_open: bool
) -> None:
    call, expected = RESULTS[name]
    outputs = call.run(quench, fed=fed, is_open=is_open)
    assert_close(outputs, {"y0": np.asarray(expected)}, rtol=1e-5, atol=1e-37)


@FORMS
@pytest.mark.parametrize("name", ERRORS)
def test_wrong_argument_is_named(quench: Quench, name: str, fed: int | None, is_open: bool) -> None:
    call, words = ERRORS[name]
    with pytest.raises(RefusedError, match=f'(?s)"subject".*({words})'):
        call.run(quench, fed=fed, is_open=is_open)


BLOCK_BYTES = {
    "q4_0": 18,
    "q4_1": 20,
    "q5_0": 22,
    "q5_1": 24,
    "q8_0": 34,
    "q8_1": 36,
    "iq4_nl": 18,
    "mxfp4": 17,
}
BYTES_PER_256 = {name: 8 * size for name, size in BLOCK_BYTES.items()} | {
    "q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292, "iq4_xs": 136,
    "tq2_0": 66, "q1_0": 36, "q2_0": 72,
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", BYTES_PER_256)
def test_packed_format_agrees_with_the_reference(quench: Quench, name: str) -> None:
    payload = np.random.default_rng(0).integers(256, size=4 * BYTES_PER_256[name], dtype=np.uint8)
    call = Call("DequantizePacked", [payload], {"format": f"gguf:{name}", "shape": [4, 256]}, 29)
    assert_close(call.run(quench), call.by_reference(), rtol=1e-6, atol=0)


def parsed(signature: str, body: str) -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(f"{header} graph {signature} {{ {body} }}")


def ops_of(quench: Quench, model: onnx.ModelProto) -> str:
    return " ".join(step["ops"] for step in quench.inspect(quench.save(model))["steps"])


def test_a_channel_shuffle_by_indices_is_no_gather(quench: Quench) -> None:
    call = Call("Gather", [X.reshape(2, 6, 2), ints(0, 2, 4, 1, 3, 5)], {"axis": 1})
    assert "gather" not in ops_of(quench, call.model(fed=1))
    assert "gather" in ops_of(quench, call.model())


def test_an_assignment_to_a_slice_is_no_scatter_at_any_size(quench: Quench) -> None:
    """x[:, 1:] = -x[:, 1:], as PyTorch writes it."""
    model = parsed(
        "(float[b, n, 4] x) => (float[b, n, 4] y)"
        "<int64 zero = {0}, int64 one = {1}, int64[1] first = {1}, int64[1] end = {9999999999},"
        " int64[2] column = {-1, 1}, int64[1] last = {-1}>",
        """shape = Shape(x)  b = Gather(shape, zero)  n = Gather(shape, one)
        part = Slice(x, first, end, first)  update = Neg(part)  block = Shape<end = 2>(part)
        batch = Range(zero, b, one)  rows = Reshape(batch, column)
        all = Range(zero, n, one)  columns = Slice(all, first, end)
        i = Expand(rows, block)  j = Expand(columns, block)
        i1 = Unsqueeze(i, last)  j1 = Unsqueeze(j, last)  indices = Concat<axis = -1>(i1, j1)
        y = ScatterND(x, indices, update)""",
    )
    assert "scatter" not in ops_of(quench, model) and "host" not in ops_of(quench, model)
    compiled = quench.compile(quench.save(model))
    for x in (X, X[:1, :1]):
        expected = np.concatenate([x[:, :1], -x[:, 1:]], 1)
        assert_close(quench.run(compiled, {"x": x}), {"y": expected}, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(1, 5, 1), (2, 5, 1), (1, 5, 4), (2, 1, 1), (1, 1, 1)])
def test_expanded_indices_gather_the_same_elements(quench: Quench, shape: tuple[int, ...]) -> None:
    model = parsed(
        f"(float[2, 3, 4] x, int64{list(shape)} i) => (float[2, 5, 4] y)"
        "<int64[3] all = {2, 5, 4}>",
        "indices = Expand(i, all)  y = GatherElements<axis = 1>(x, indices)",
    )
    i = np.random.default_rng(0).integers(-3, 3, shape)
    expected = np.take_along_axis(X, np.broadcast_to(i, (2, 5, 4)), 1)
    assert_close(quench.run(quench.save(model), {"x": X, "i": i}), {"y": expected}, rtol=0, atol=0)


def test_one_file_takes_other_axes_and_sizes_in_each_run(quench: Quench) -> None:
    call = Call("ReduceSum", [X, ints(0)], {"keepdims": 0})
    compiled = quench.compile(quench.save(call.model(is_open=True)))
    for x, axis in [(X, 0), (X[:, :1], -1), (X[:0], 1)]:
        outputs = quench.run(compiled, {"x0": x, "x1": ints(axis)})
        assert_close(outputs, {"y0": x.sum(axis)}, rtol=0, atol=0)


def test_casts_through_an_integer_drop_the_fraction(quench: Quench) -> None:
    model = parsed(
        "(float[n] x) => (float[n] y, bool[n] z)",
        "i = Cast<to = 6>(x)  y = Cast<to = 1>(i)  z = Cast<to = 9>(i)",
    )
    x = np.float32([0.25, -1.75, 3])
    expected = {"y": np.trunc(x), "z": np.trunc(x) != 0}
    assert_close(quench.run(quench.save(model), {"x": x}), expected, rtol=0, atol=0)


def test_the_log_of_a_sum_of_exponentials_is_accurate_at_any_scale(quench: Quench) -> None:
    model = parsed(
        "(float[n, 2] x) => (float[n, 1] y) <int64[1] axes = {1}>",
        "e = Exp(x)  s = ReduceSum(e, axes)  y = Log(s)",
    )
    x = np.float32([[0, -20], [-40, -41], [-0.1, -0.2], [30, 3], [0, 0], [np.inf, 0]])
    expected = np.float32(np.logaddexp.reduce(x.astype(np.float64), 1, keepdims=True))
    assert_close(quench.run(quench.save(model), {"x": x}), {"y": expected}, rtol=1e-5, atol=0)


def test_a_sparse_constant_is_zero_elsewhere(quench: Quench) -> None:
    parts = [onnx.numpy_helper.from_array(array) for array in (ROW[:2], ints(1, 4))]
    call = Call("Constant", [], {"sparse_value": onnx.helper.make_sparse_tensor(*parts, [2, 3])})
    assert_close(call.run(quench), {"y0": np.float32([[0, 1, 0], [0, 2, 0]])}, rtol=0, atol=0)
