"""If, Loop, Scan, sequences and optionals."""

import numpy as np
import pytest
from conftest import RefusedError, assert_close
from text_models import agree, floats, parse


def test_branches_may_differ_in_size_and_read_outer_values(quench):
    model = parse("""g (float[n, 4] x, bool c) => (float[a, b] y) {
        r = Relu(x)
        s = If(c) <then_branch = t () => (float[a, b] u) { u = Concat<axis = 0>(r, x) },
                   else_branch = e () => (float[a, b] v) { v = Transpose(r) }>
        y = Sin(s)
    }""")
    agree(quench, model, [{"x": floats(n, 4), "c": c} for n in (0, 3) for c in (True, False)])


def test_a_branch_s_checks_bind_only_when_it_runs(quench):
    model = parse("""g (float[n] x, bool c) => (float[a] y) {
        y = If(c) <then_branch = t () => (float[a] u) {
                       k = Constant<value_floats = [1.0, 2.0, 3.0]>()
                       u = Add(x, k) },
                   else_branch = e () => (float[a] v) { v = Neg(x) }>
    }""")
    compiled = agree(quench, model, [{"x": floats(3), "c": True}, {"x": floats(5), "c": False}])
    with pytest.raises(RefusedError, match="n=5"):
        quench.run(compiled, {"x": floats(5), "c": np.array(True)})


SQUEEZE = """g (float[n, m] x) => (float[a, b] y) {{
    size = Shape<start = 1>(x)
    one = Constant<value_ints = [1]>()
    c = Equal(size, one)
    s = If(c) <then_branch = t () => (u) {{ u = Squeeze(x, one) }},
               else_branch = e () => (v) {{ v = Identity(x) }}>
    {}
}}"""


def test_of_branches_with_two_ranks_the_one_that_later_nodes_take_is_compiled(quench):
    needs_two_axes = parse(SQUEEZE.format("y = Transpose<perm = [1, 0]>(s)"))
    compiled = quench.compile(quench.save(needs_two_axes))
    np.testing.assert_array_equal(quench.run(compiled, {"x": floats(2, 3)})["y"], floats(2, 3).T)
    with pytest.raises(RefusedError, match=r"differ in rank.*--shape"):
        quench.run(compiled, {"x": floats(2, 1)})

    compiling = quench.attempt("compile", quench.save(needs_two_axes), "-o", compiled)
    assert "differ in rank" in compiling.stderr

    free = quench.save(parse(SQUEEZE.format("y = Neg(s)")))
    got = quench.run(quench.compile(free, "--dim", "m=2..9"), {"x": floats(2, 3)})
    np.testing.assert_array_equal(got["y"], -floats(2, 3))

    takes_either = quench.compile(quench.save(parse(SQUEEZE.format("y = Unsqueeze(s, one)"))))
    np.testing.assert_array_equal(quench.run(takes_either, {"x": floats(2, 1)})["y"], floats(2, 1))


def test_a_rank_that_the_data_decides_is_refused_at_once(quench):
    model = parse("""g (float[2, 3] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (u) { u = ReduceSum<keepdims = 0>(x) },
                   else_branch = e () => (v) { v = Identity(x) }>
    }""")
    with pytest.raises(RefusedError, match=r"If node.*differ in rank"):
        quench.compile(quench.save(model))


def test_a_loop_grows_what_it_carries_and_stops_on_its_data(quench):
    model = parse("""g (float[1, 4] x, float[4, 4] w, int64 most, float limit)
            => (float[a, 4] all, float[b] sums) {
        go = Constant<value = bool {1}>()
        all, sums = Loop(most, go, x) <body = b (int64 i, bool c, float[k, 4] past)
                => (bool more, float[l, 4] present, float sum) {
            zero = Constant<value_ints = [0]>()
            mean = ReduceMean(past, zero)
            product = MatMul(mean, w)
            row = Abs(product)
            present = Concat<axis = 0>(past, row)
            sum = ReduceSum<keepdims = 0>(present)
            more = Less(sum, limit)
        }>
    }""")
    given = {"x": floats(1, 4), "w": floats(4, 4) / 4}
    ends = [(0, 1e9), (1, 1e9), (90, 1e9), (90, 3.0), (2**63 - 1, 3.0), (-1, 1e9)]
    agree(quench, model, [{**given, "most": m, "limit": np.float32(s)} for m, s in ends])


def test_carried_values_may_swap_and_pass_through_nested_regions(quench):
    model = parse("""g (float16[n] p, float16[n] q, int64 count) => (float16[n] a, float16[n] b) {
        a, b = Loop(count, "", p, q) <body = outer (int64 i, bool c, float16[n] x, float16[n] y)
                => (bool d, float16[n] y2, float16[n] x2) {
            d = Identity(c)
            y2 = Identity(y)
            x2 = Loop(i, "", x) <body = inner (int64 j, bool e, float16[n] z)
                    => (bool f, float16[n] z2) {
                f = Identity(e)
                first = Constant<value = int64 {0}>()
                is_first = Equal(j, first)
                z2 = If(is_first) <then_branch = t () => (float16[n] u) { u = Add(z, p) },
                                   else_branch = e () => (float16[n] v) { v = Neg(z) }>
            }>
        }>
    }""")
    whole = np.arange(3, dtype=np.float16)
    agree(quench, model, [{"p": whole, "q": whole + 5, "count": count} for count in (0, 1, 2, 5)])


ENDLESS = """g (float[8, 8] x) => (float[8, 8] y) {{
    go = Constant<value = bool {{1}}>()
    y = Loop("", go, x) <body = b (int64 i, bool c, float[8, 8] z) => (bool d, float[8, 8] z2) {{
        z2 = MatMul(z, x)
        {}
    }}>
}}"""


def test_a_loop_that_can_never_end_is_refused(quench):
    with pytest.raises(RefusedError, match="never ends"):
        quench.compile(quench.save(parse(ENDLESS.format("d = Identity(c)"))))


def test_a_loop_that_generated_inputs_do_not_end_still_compiles_and_is_inspected(quench):
    stops = """sum = ReduceSum<keepdims = 0>(x)
        wanted = Constant<value_float = 64.0>()
        found = Equal(sum, wanted)
        d = Not(found)"""
    compiled = agree(quench, parse(ENDLESS.format(stops)), [{"x": np.ones((8, 8), np.float32)}])
    assert any("matmul" in step["ops"] for step in quench.inspect(compiled)["steps"])


def test_entries_of_changing_shape_cannot_be_stacked(quench):
    model = parse("""g (int64 count) => (y) {
        y = Loop(count, "") <body = b (int64 i, bool c) => (bool d, int64[k] entry) {
            d = Identity(c)
            zero = Constant<value = int64 {0}>()
            one = Constant<value = int64 {1}>()
            entry = Range(zero, i, one)
        }>
    }""")
    with pytest.raises(RefusedError, match=r"\[0\] and \[1\], which cannot be stacked"):
        quench.run(quench.compile(quench.save(model)), {"count": np.array(2)})


@pytest.mark.parametrize(("axis", "direction"), [(0, 0), (1, 1), (-1, 0)])
def test_scan_takes_any_axis_and_direction(quench, axis, direction):
    model = parse(f"""g (float[n] start, float[n, n] x) => (float[n] last, float[n, n] y) {{
        last, y = Scan<num_scan_inputs = 1, scan_input_axes = [{axis}], scan_output_axes = [{axis}],
                       scan_input_directions = [{direction}],
                       scan_output_directions = [{1 - direction}],
                       body = b (float[n] sum, float[n] entry) => (float[n] next, float[n] out) {{
            next = Add(sum, entry)
            out = Mul(next, start)
        }}>(start, x)
    }}""")
    agree(quench, model, [{"start": floats(n), "x": floats(n, n)} for n in (1, 5)])


APPENDS = """g (float[3, n] x, int64 given) => (float[a, b] y) {{
    three = Constant<value = int64 {{3}}>()
    rows = SplitToSequence<keepdims = 0>(x)
    none = SequenceEmpty()
    all = Loop({}, "", none) <body = b (int64 i, bool c, seq(float[n]) s)
            => (bool d, seq(float[n]) t) {{
        d = Identity(c)
        row = SequenceAt(rows, i)
        sine = Sin(row)
        front = Constant<value = int64 {{0}}>()
        t = SequenceInsert(s, sine, front)
    }}>
    y = ConcatFromSequence<axis = -1, new_axis = 1>(all)
}}"""


def test_a_sequence_may_grow_in_a_loop_of_constant_length(quench):
    agree(quench, parse(APPENDS.format("three")), [{"x": floats(3, 5), "given": 0}])
    with pytest.raises(RefusedError, match=r"Loop node.*constant length"):
        quench.compile(quench.save(parse(APPENDS.format("given"))))


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (1, 1), (-1, 1)])
def test_a_loop_of_any_length_may_append_to_a_sequence(quench, axis, new_axis):
    model = parse(f"""g (float[3, n] x, float[3, 1] first) => (y, int64 length) {{
        columns = SplitToSequence<axis = 1>(x)
        count = SequenceLength(columns)
        begun = SequenceConstruct(first)
        all, sum = Loop(count, "", begun, first) <body = b (int64 i, bool c, seq(float[3, 1]) s,
                float[3, 1] before) => (bool d, seq(float[3, 1]) u, float[3, 1] after) {{
            d = Identity(c)
            column = SequenceAt(columns, i)
            after = Add(before, column)
            t = SequenceInsert(s, column)
            u = SequenceInsert(t, after)
        }}>
        ended = SequenceInsert(all, sum)
        length = SequenceLength(ended)
        y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(ended)
    }}""")
    agree(quench, model, [{"x": floats(3, n), "first": floats(3, 1)} for n in (1, 4)])


def test_sequences_and_optionals_are_taken_apart_when_compiling(quench):
    model = parse("""g (float[7, n] x, int64 which) => (float[a, n] y, int64 count, bool has) {
        three = Constant<value = int64 {3}>()
        pieces = SplitToSequence(x, three)
        count = SequenceLength(pieces)
        even = SequenceErase(pieces)
        mapped = SequenceMap<body = b (float[3, n] piece, float[7, n] whole) => (float[3, n] out) {
            top = ReduceMax(whole)
            out = Sub(piece, top)
        }>(even, x)
        maybe = Optional(mapped)
        has = OptionalHasElement(maybe)
        surely = OptionalGetElement(maybe)
        y = SequenceAt(surely, which)
    }""")
    agree(quench, model, [{"x": floats(7, 2), "which": which} for which in (0, 1, -2)])


def test_a_sequence_gives_an_output_for_each_element_and_cannot_be_an_input(quench):
    model = parse("g (float[2, 3] x) => (seq(float[1, 3]) rows) { rows = SplitToSequence(x) }")
    got = quench.run(quench.compile(quench.save(model)), {"x": floats(2, 3)})
    assert_close(got, {"rows.0": floats(2, 3)[:1], "rows.1": floats(2, 3)[1:]}, rtol=0, atol=0)
    with pytest.raises(RefusedError, match=r'input "s".*sequences'):
        quench.compile(
            quench.save(parse("g (seq(float[2]) s) => (int64 n) { n = SequenceLength(s) }"))
        )
