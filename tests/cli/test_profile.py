"""quench profile, its trace, and NVTX ranges. No test here asks how long anything takes."""

import itertools
import json
import subprocess
from collections import defaultdict

import numpy as np
import pytest
from conftest import DEVICE
from small_networks import network, normal
from text_models import parse

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="these are about the CPU's threads")

ROWS, DEPTH, COLUMNS = 512, 256, 384


@pytest.fixture(scope="module")
def layers(quench):
    def build(n):
        n.op("Softmax", n.linear(n.linear("x", DEPTH, COLUMNS), COLUMNS, DEPTH))
        for node, module in zip(n.nodes, ["net/a"] * 2 + ["net/b"] * 2 + ["head"], strict=True):
            node.name = f"/{module}/{node.name}"

    return quench.save(network(build, x=[ROWS, DEPTH]))


def test_each_step_has_its_work_and_its_rates_and_the_groups_add_up(quench, layers):
    profile = json.loads(quench("profile", layers, "--runs", "5", "--tune", "off", "--json"))
    first, _, softmax = steps = profile["steps"]
    assert [step["kind"] for step in steps] == ["product f32", "product f32", "softmax f32"]
    assert first["macs"] == ROWS * DEPTH * COLUMNS
    assert first["bytes"] == 4 * (ROWS * DEPTH + DEPTH * COLUMNS + COLUMNS + ROWS * COLUMNS)
    assert (softmax["bytes"], softmax["share_of_arithmetic"]) == (8 * ROWS * DEPTH, None)
    ceilings, seconds = profile["ceilings"], first["microseconds"] / 1e6
    assert first["share_of_arithmetic"] == pytest.approx(
        first["macs"] / seconds / 1e9 / ceilings["gmacs_per_second"]["f32"]
    )
    assert first["share_of_bandwidth"] == pytest.approx(
        first["bytes"] / seconds / 1e9 / ceilings["gigabytes_per_second"]
    )
    times = [step["microseconds"] for step in steps]
    assert profile["steps_ms"] == pytest.approx(sum(times) / 1000)
    assert {
        (x["name"], x["depth"]): x["microseconds"] for x in profile["modules"]
    } == pytest.approx(
        {
            ("net", 0): sum(times[:2]),
            ("net.a", 1): times[0],
            ("net.b", 1): times[1],
            ("head", 0): times[2],
        }
    )
    assert sum(kind["share"] for kind in profile["kinds"]) == pytest.approx(1)


def test_steps_in_loops_and_branches_are_counted_as_they_run(quench):
    model = parse("""g (float[3] x) => (float[3] z)
        <int64 most = {7}, bool yes = {1}, float zero = {0}> {
        y = Loop(most, yes, x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            w = Sin(v)  d = Identity(c) }>
        a = Abs(y)  s = ReduceSum<keepdims = 0>(a)  never = Less(s, zero)
        z = If(never) <then_branch = t () => (float[3] p) { p = Exp(y) },
                       else_branch = e () => (float[3] q) { q = Cos(y) }> }""")
    steps = json.loads(quench("profile", quench.save(model), "--runs", "4", "--json"))["steps"]
    calls = {step["ops"]: step["calls"] for step in steps}
    assert (calls["sin"], calls["exp"], calls["cos"]) == (7, 0, 1)


def test_the_trace_has_slices_that_nest_in_named_lanes_with_shapes(quench, layers, tmp_path):
    text = quench(
        "profile", layers, "--threads", "2", "--runs", "5", "--trace", tmp_path / "t.json"
    )
    assert "GMAC/s in f32" in text
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    names = {x["tid"]: x["args"]["name"] for x in events if x["name"] == "thread_name"}
    lanes = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[names[event["tid"]], event["cat"] == "run"].append(event)
    assert set(names.values()) <= {"caller 0", "session 0, worker 1"}
    runs, steps = lanes["caller 0", True], lanes["caller 0", False]
    assert len(steps) == 3 * len(runs) > 0
    assert runs[0]["args"] == {"x": f"[{ROWS}, {DEPTH}]"}
    assert steps[0]["args"]["outputs"] == [f"f32[{ROWS}, {COLUMNS}]"]

    def holds(outer, inner):
        return (
            outer["ts"] <= inner["ts"]
            and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + 1e-6
        )

    assert all(any(holds(run, step) for run in runs) for step in steps)
    for part in lanes["session 0, worker 1", False]:
        assert [step["name"] for step in steps if holds(step, part)] == [part["name"]]
    for lane in lanes.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(lane))


NVTX = r"""
#include <stdio.h>
int nvtxRangePushA(const char* name) { return fprintf(stderr, "push %s\n", name); }
int nvtxRangePop(void) { return fprintf(stderr, "pop\n"); }
"""


def test_under_a_tool_the_run_and_its_steps_are_nvtx_ranges(quench, layers, tmp_path):
    library = tmp_path / "libnvtx3interop.so.1"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NVTX.encode(), check=True
    )
    np.save(tmp_path / "x.npy", normal(0, ROWS, DEPTH))
    command = [
        "run",
        quench.compile(layers),
        "--input",
        tmp_path / "x.npy",
        "-o",
        "y.npz",
        "--quiet",
    ]
    found = {"QUENCH_CUDA_PATH": str(tmp_path)}
    assert quench.attempt(*command, environment=found).stderr == ""
    lines = quench.attempt(
        *command, environment=found | {"NVTX_INJECTION64_PATH": "tool"}
    ).stderr.splitlines()
    assert lines[:2] == ["push quench::run", 'push product f32 "/net/a/MatMul_000"']
    assert [line.split()[0] for line in lines] == ["push", *["push", "pop"] * 3, "pop"]


def test_a_report_compares_with_the_source_at_a_chosen_batch(quench, tmp_path):
    source = quench.save(network(lambda n: n.conv("x", 3, 8), x=["batch", 3, 8, 8]))
    flags = ["--dim", "batch=2", "--runs", "2", "--against", source]
    quench("profile", quench.compile(source), *flags, "--report", tmp_path / "page.html")
    assert "x [2, 3, 8, 8]" in (tmp_path / "page.html").read_text()
