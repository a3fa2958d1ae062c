"""Beyond each limit in docs/reliability.md comes a refusal, within 4 GiB."""

import resource
import subprocess

import pytest
from conftest import PROGRAM
from onnx import TensorProto, helper
from text_models import parse


def field(number, content):
    """One field of a protobuf message."""
    length, size = bytearray(), len(content)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def with_graph(graph):
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    model.ClearField("graph")
    return model.SerializeToString() + field(7, graph)


def many_nodes():
    return with_graph(field(1, b"") * 30_000_000)


def many_attributes():
    return with_graph(field(1, field(5, b"") * 1000) * 20_000)


def many_input_axes():
    return parse(f"g (float{[1] * 100_000} x) => (float[] y) {{ y = Neg(x) }}").SerializeToString()


def many_axes():
    model = parse("""g (float[1] x) => (float[] y) <int64[1] count = {200}> {
        ones = ConstantOfShape<value = int64[1] {1}>(count)  y = Reshape(x, ones) }""")
    return model.SerializeToString()


def deep_branches():
    end = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "g", [], [end])
    inner = other = graph.SerializeToString()
    for _ in range(2000):
        branches = [
            field(5, field(1, name) + field(6, body))
            for name, body in ((b"then_branch", inner), (b"else_branch", other))
        ]
        node = helper.make_node("If", ["c"], ["y"]).SerializeToString() + b"".join(branches)
        inner = field(1, node) + field(12, end.SerializeToString())
    model = parse("g (float[1] x, bool c) => (float[1] y) { y = Neg(x) }")
    inputs = b"".join(field(11, x.SerializeToString()) for x in model.graph.input)
    return with_graph(inner + inputs)


def doubling_functions():
    calls = [f"t = local.f{i + 1}(x)  y = local.f{i + 1}(t)" for i in range(28)] + ["y = Sin(x)"]
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    functions = "".join(f"{header} f{i} (x) => (y) {{ {body} }}\n" for i, body in enumerate(calls))
    return parse(
        f"g (float[1] x) => (float[1] y) {{ y = local.f0(x) }}\n{functions}"
    ).SerializeToString()


def huge_constant():
    return parse("""g (float[1] x) => (float[] y) <int64[3] shape = {1000000, 1000000, 1000000}> {
        all = ConstantOfShape(shape)  y = Add(x, all) }""").SerializeToString()


def within_4_gib(*words):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    return subprocess.run(
        [PROGRAM, *words, "--threads", "1"],
        capture_output=True,
        text=True,
        preexec_fn=limit,
        timeout=120,
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (many_nodes, "more than 1000000 nodes"),
        (many_attributes, "more than 1000000 nodes, attributes"),
        (many_input_axes, "100000 axes"),
        (many_axes, "200 axes"),
        (deep_branches, "more than 30 deep"),
        (doubling_functions, "over 1000000 nodes"),
        (huge_constant, "too many elements"),
    ],
)
def test_a_model_beyond_a_limit_is_refused(tmp_path, make, cause):
    (tmp_path / "model.onnx").write_bytes(make())
    done = within_4_gib("run", tmp_path / "model.onnx", "-o", tmp_path / "y.npz")
    assert done.returncode == 1
    assert cause in done.stderr[:2000]


def test_a_constant_of_ten_gigabytes_is_not_folded(quench, tmp_path):
    model = parse("""g (float[1] x) => (float[1] y) <int64[2] shape = {50000, 50000}> {
        all = ConstantOfShape<value = float[1] {3}>(shape)
        most = ReduceMax<keepdims = 0>(all)  y = Add(x, most) }""")
    file = tmp_path / "model.qnch"
    assert within_4_gib("compile", quench.save(model), "-o", file, "--tune", "off").returncode == 0
    assert file.stat().st_size < 10_000
