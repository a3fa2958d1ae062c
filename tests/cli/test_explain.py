"""The log, --dump, inspect --why, and the report's markup."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from conftest import DEVICE, RefusedError, snr
from gpu_models import KINDS, inputs_for, reference, small_model
from small_networks import Trial, network, normal
from text_models import floats, parse

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="these are about compiling")

HOSTILE = '</title></style><script>alert(1)</script><img src=x onerror="a()">&amp; \u202e\'é'


def chain(n):
    x = n.op("Softmax", n.linear("x", 64, 64))
    n.op("MatMul", n.relu(n.linear(x, 64, 64)), np.full((64, 64), np.inf))


@pytest.fixture
def trial(quench, tmp_path):
    return Trial(quench, network(chain, x=["batch", 64]), tmp_path)


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_log_has_stages_passes_rewrites_refusals_layers_and_tuning(quench, tmp_path):
    log = tmp_path / "log.jsonl"
    quench.compile(quench.save(small_model("vit")), "--quant", "int8", "--log", log)
    lines = read_log(log)
    events = {line["event"] for line in lines}
    assert events >= {"stage", "pass", "rewrite", "refusal", "layer", "tuning", "done"}
    times = [line["time"] for line in lines]
    assert times == sorted(times)
    stages = {line["name"]: line["seconds"] for line in lines if line["event"] == "stage"}
    assert list(stages)[:2] == ["reading", "freezing"]
    assert sum(stages.values()) <= times[-1]
    assert any(
        line["event"] == "rewrite" and line["rule"] == "recognize_attention" for line in lines
    )


def test_the_log_of_a_failure_ends_with_it(quench, trial, tmp_path):
    with pytest.raises(RefusedError):
        trial.compile("int8", {"x": normal(0, 4, 63)}, "--log", tmp_path / "log")
    last = read_log(tmp_path / "log")[-1]
    assert (last["event"], last["stage"]) == ("error", "calibrating")
    assert "63" in last["text"]


@pytest.mark.parametrize("scheme", ["none", "int8-static"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_dumped_graph_runs_and_gives_the_models_result(quench, tmp_path, kind, scheme):
    model = small_model(kind)
    data = inputs_for(model, 4)
    Trial(quench, model, tmp_path).compile(
        scheme, scheme != "none" and data, "--dump", tmp_path / "d"
    )
    expected, least = reference(model, data), 80
    graphs = sorted((tmp_path / "d").glob("[0-9]*.txt"))
    assert len(graphs) > 15
    for graph in graphs:
        least = 15 if graph.stem.endswith("-quantize") else least
        assert snr(quench.run(graph, data)["output"], expected) > least, graph.name


def test_a_fused_graph_with_a_loop_loads_and_a_damaged_tensor_does_not(quench, trial, tmp_path):
    model = parse("""g (float[3] x) => (float[3] y) <int64 most = {2}, bool yes = {1}> {
        y = Loop(most, yes, x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            s = Sin(v)  w = Add(s, v)  d = Identity(c) }> }""")
    quench.compile(quench.save(model), "--dump", tmp_path / "loop")
    x = floats(3)
    once = x + np.sin(x)
    assert (
        snr(
            quench.run(max((tmp_path / "loop").glob("*-fuse.txt")), {"x": x})["y"],
            once + np.sin(once),
        )
        > 100
    )

    trial.compile("none", None, "--dump", tmp_path / "d")
    for path in (tmp_path / "d" / "tensors").iterdir():
        path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(RefusedError, match=r"tensors/\d+\.bin.* is damaged"):
        quench.inspect(tmp_path / "d" / "00-import.txt")


def test_the_dump_lists_each_program_and_buffers_that_never_collide(quench, tmp_path):
    file = quench.compile(quench.save(small_model("vit")), "--dump", tmp_path)
    steps = quench.inspect(file)["steps"]
    programs = (tmp_path / "programs.txt").read_text().split("\n\n")[:-1]
    assert ["  matmul" in text for text in programs] == [
        x["ops"].startswith("matmul") for x in steps
    ]
    rows = re.findall(r"arena +(\d+) +(\d+) +(\d+) to (\d+)", (tmp_path / "memory.txt").read_text())
    buffers = [tuple(map(int, row)) for row in rows]
    assert len(buffers) > len(steps) / 2
    for i, (offset, size, first, last) in enumerate(buffers):
        for other, other_size, other_first, other_last in buffers[:i]:
            apart = offset + size <= other or other + other_size <= offset
            assert apart or last < other_first or other_last < first
    assert read_log(tmp_path / "log.jsonl")[-1]["event"] == "done"


def test_a_dump_replaces_an_earlier_ones_graphs_and_nothing_else(trial, tmp_path):
    trial.compile("int8", None, "--dump", tmp_path / "d")
    (tmp_path / "d" / "99-notes.txt").write_text("mine")
    trial.compile("none", None, "--dump", tmp_path / "d")
    names = [path.name for path in sorted((tmp_path / "d").glob("[0-9]*"))]
    assert [int(name[:2]) for name in names] == [*range(len(names) - 1), 99]


def why(quench, file, name):
    (node,) = json.loads(quench("inspect", file, "--why", name, "--json"))["why"]
    return "\n".join(node["reasons"])


def test_a_file_says_why_a_layer_was_not_quantized_or_not_fused(quench, trial):
    trial.compile("int8", None, "--keep-float", "MatMul_003")
    assert "quantized: int8" in why(quench, trial.file, "MatMul_000")
    assert 'not quantized: --keep-float "MatMul_003"' in why(quench, trial.file, "MatMul_003")
    assert "not quantized: some weights are infinite" in why(quench, trial.file, "*_006")
    softmax = why(quench, trial.file, "Softmax")
    assert re.search('not fused with "Add_001", which it reads: .* needs whole rows', softmax)
    assert "only products" in softmax
    assert "not fused" not in why(quench, trial.file, "Add_004")
    assert "without --quant" in why(quench, trial.source, "MatMul_000")
    done = quench.attempt("inspect", trial.file, "--why", "nothing")
    assert done.returncode == 2
    assert "MatMul_000" in done.stderr


def test_why_gives_the_reason_of_a_rewrite_that_declined(quench):
    def build(n):
        result = n.conv("x", 4, 4)
        n.op("Add", n.op("Mul", result, n.weight(4, 1, 1)), result)

    file = quench.compile(quench.save(network(build, x=[1, 4, 8, 8])))
    assert "fold_scale_into_conv declined" in why(quench, file, "Mul")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.sections, self.text = set(), set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        if tag == "section":
            self.sections.append(dict(attributes)["id"])

    def handle_data(self, data):
        self.text += data


def test_the_report_has_its_sections_in_order_and_names_stay_text(quench, tmp_path):
    def build(n):
        n.linear(n.relu(n.linear("x", 64, 64)), 64, 10)
        for node in n.nodes:
            node.name = f"/{HOSTILE}/{node.name}"

    model, data = network(build, x=["batch", 64]), {"x": normal(0, 16, 64)}
    trial = Trial(quench, model, tmp_path)
    flags = ["--quant", "int8", "--keep-float", "*MatMul_003", "--calib", trial.data(data)]
    quench("compile", trial.source, "-o", trial.file, *flags, "--report", tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert (
        " ".join(page.sections) == "verdict curve time error roofline ranges tuning modules float"
    )
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "onerror"}
    assert HOSTILE in page.text
    assert f"{trial.snr(data):.1f} dB" in page.text
    assert f"{trial.file.stat().st_size / 1000:.1f} kB" in page.text


def test_profile_reports_on_a_file_alone_or_against_its_source(quench, tmp_path):
    source = quench.save(network(lambda n: n.linear("x", 64, 64), x=["batch", 64]))
    command = [
        "profile",
        quench.compile(source, "--quant", "int8"),
        "--runs",
        "3",
        "--report",
        tmp_path / "r.html",
    ]
    quench(*command)
    assert "error" not in Page(tmp_path / "r.html").sections
    quench(*command, "--against", source, "--dim", "batch=7")
    assert "error" in Page(tmp_path / "r.html").sections
    assert "x [7, 64]" in Page(tmp_path / "r.html").text
