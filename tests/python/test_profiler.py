"""Profiles, searches and explanations from Python."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import models
import quench
from models import CLASSES, WEIGHTS, WIDTH, samples


@pytest.fixture(scope="module")
def linear():
    return quench.compile(models.linear(), tune="off", threads=1)


def traced_batches(profiler, path):
    profiler.write_trace(path)
    events = json.loads(path.read_text())["traceEvents"]
    return [json.loads(event["args"]["x"])[0] for event in events if event["name"] == "run"]


@pytest.mark.parametrize(
    ("schedule", "cycles"),
    [
        ({"wait": 1, "warmup": 1, "active": 2, "repeat": 2}, [[3, 4], [7, 8]]),
        ({"wait": 2, "active": 2}, [[3, 4], [7, 8], [11]]),
        ({"wait": 4, "warmup": 1, "active": 1}, [[6]]),
        ({"warmup": 8}, [[9, 10, 11]]),
    ],
)
def test_a_schedule_keeps_the_active_steps_of_each_cycle(linear, tmp_path, schedule, cycles):
    seen = []

    def keep(profiler):
        seen.append(traced_batches(profiler, tmp_path / "trace.json"))

    with quench.Profiler(**schedule, on_ready=keep) as profiler:
        for batch in range(1, 12):
            linear(samples(batch))
            profiler.step()
    linear(samples(12))
    assert seen == cycles
    assert traced_batches(profiler, tmp_path / "trace.json") == cycles[-1]


def test_a_profiler_sees_every_model_and_thread_and_only_one_is_open(linear):
    other = quench.compile(models.linear(), quant="int8", tune="off")
    with quench.Profiler() as profiler, ThreadPoolExecutor(3) as pool:
        list(pool.map(linear, [samples(2)] * 6))
        other(samples(2))
        with pytest.raises(quench.UsageError, match="another"), quench.Profiler():
            pass
    first, second = profiler.profiles()
    assert (first.runs, second.runs) == (6, 1)
    assert first.steps[0].step.macs == 2 * WIDTH * CLASSES
    assert "product int8" in str(second)


def test_profile_lists_the_models_steps(linear):
    found = quench.profile(linear, samples(3), runs=4)
    assert [step.step for step in found.steps] == linear.steps({"x": samples(3)})


def test_runs_show_in_torch_profiler(linear):
    torch = pytest.importorskip("torch", minversion="2.1")
    with torch.profiler.profile() as profiler:
        linear(torch.from_numpy(samples(2)))
        linear(samples(2))
    assert [event.name for event in profiler.events()].count("quench::run") == 2


def test_a_metric_gets_each_samples_outputs_and_place_and_its_error_comes_through():
    x, calls = np.random.default_rng(1).standard_normal((40, 256, WIDTH), np.float32), []
    source = models.linear(("batch", 256))

    def closeness(outputs, reference, places):
        calls.append(len(places))
        np.testing.assert_allclose(reference["y"], x[places] @ WEIGHTS, atol=1e-4)
        return -np.abs(outputs["y"] - reference["y"]).mean()

    options = {"quant": "auto", "calib": x, "tune": "off", "threads": 1}
    for most in (1e-4, 1.0):
        model = quench.compile(source, metric=closeness, max_drop=most, **options)
        assert np.abs(model(x) - x @ WEIGHTS).mean() <= most
        assert (model.report.search.measure, model.report.search.budget) == ("metric_drop", most)
        assert "search" in model.summary()
    assert calls
    with pytest.raises(ZeroDivisionError):
        quench.compile(source, metric=lambda *_: 1 / 0, max_drop=1, **options)
    with pytest.raises(quench.UsageError, match="takes max_drop"):
        quench.compile(source, metric=closeness, **options)


def test_a_model_from_memory_explains_itself_and_writes_its_report(tmp_path):
    model = quench.compile(
        models.linear(), quant="int8", keep_float="layer", report=tmp_path / "r.html"
    )
    assert model.report.schemes == {"layer": "float"}
    assert "--keep-float" in str(model.why("layer")[0])
    assert "--keep-float" in (tmp_path / "r.html").read_text(encoding="utf-8")
