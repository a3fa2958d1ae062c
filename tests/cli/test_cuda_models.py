"""Whole models on a GPU, against ONNX Runtime and the CPU back end."""

import json

import numpy as np
import pytest
from conftest import RefusedError, snr
from gpu_models import KINDS, inputs_for, reference, require, small_model

# The flags, and the least SNR against float.
FORMS = {
    "f32": ([], 80),
    "tf32": (["--precision", "tf32"], 45),
    "f16": (["--precision", "f16"], 45),
    "bf16": (["--precision", "bf16"], 28),
    "int8": (["--quant", "int8"], 22),
    "int8-static": (["--quant", "int8-static"], 20),
    "int8-weight": (["--quant", "int8-weight"], 25),
    "fp8": (["--quant", "fp8"], 14),
    "fp8-static": (["--quant", "fp8-static"], 14),
}
ON_GPU = ["--target", "cuda", "--tune", "off"]


@pytest.fixture(autouse=True)
def gpu():
    require("cuda:0", "nvrtc")


def compiled(quench, tmp_path, model, form, *flags):
    np.savez(tmp_path / "calib.npz", **inputs_for(model, 16, seed=1))
    calibration = ["--calib", tmp_path / "calib.npz"] if "static" in form else []
    return quench.compile(quench.save(model), *FORMS[form][0], *calibration, *flags)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_is_as_accurate_as_on_the_cpu(quench, tmp_path, kind, form):
    model = small_model(kind)
    path = compiled(quench, tmp_path, model, form, *ON_GPU)
    inputs = inputs_for(model, 70)
    expected = reference(model, inputs)
    on_cpu = snr(quench.run(path, inputs, "--device", "cpu")["output"], expected)
    # The later batches replay a graph.
    on_gpu = snr(quench.run(path, inputs, "--batch", "14")["output"], expected)
    assert on_gpu > FORMS[form][1]
    assert form in ("f32", "tf32") or on_gpu > on_cpu - 1.5


@pytest.mark.parametrize(
    ("form", "architecture"),
    [("bf16", "sm_90"), ("fp8", "sm_90"), ("f16", "sm_80"), ("int8", "sm_86"), ("fp8", "sm_80")],
)
@pytest.mark.parametrize("kind", KINDS)
def test_every_candidate_agrees_with_the_cpu(quench, kind, form, architecture):
    model = small_model(kind)
    inputs = inputs_for(model, 5)
    flags = [*ON_GPU, *FORMS[form][0]]
    audit = {"QUENCH_CUDA_CANDIDATES": "all", "QUENCH_CUDA_ARCH": architecture}
    outputs = quench.run(quench.save(model), inputs, *flags, environment=audit)
    assert snr(outputs["output"], reference(model, inputs)) > FORMS[form][1]


def test_a_tuned_file_runs_without_a_compiler(quench, tmp_path):
    model = small_model("vit")
    path = compiled(quench, tmp_path, model, "bf16", "--target", "cuda", "--dim", "batch=1..4")
    bare = {"QUENCH_CUDA_PATH": "", "XDG_CACHE_HOME": str(tmp_path / "empty")}
    for batch in (1, 4):
        inputs = inputs_for(model, batch)
        outputs = quench.run(path, inputs, environment=bare)
        assert snr(outputs["output"], reference(model, inputs)) > FORMS["bf16"][1]
    assert not (tmp_path / "empty").exists()


def test_a_bad_index_is_reported(quench):
    model = small_model("bert")
    inputs = inputs_for(model, 8)
    inputs["input_ids"][7, 3] = 12345
    with pytest.raises(RefusedError, match=r"Gather.*index 12345 is out of range .* size 100"):
        quench.run(quench.save(model), inputs, *ON_GPU, "--batch", "2")


def test_eval_bench_and_profile_run_there(quench, tmp_path):
    model = small_model("vit")
    path = compiled(quench, tmp_path, model, "bf16", *ON_GPU)
    data = ["--input", tmp_path / "calib.npz", "--json"]
    evaluation = json.loads(quench("eval", path, "--against", quench.save(model), *data))
    assert FORMS["bf16"][1] < evaluation["snr_db"] < 70
    timing = json.loads(quench("bench", path, "--runs", "20", *data))
    assert timing["device"] == "cuda:0"
    assert timing["median_ms"] > 0
    profile = json.loads(quench("profile", path, "--runs", "20", *data))
    assert all(step["microseconds"] > 0 for step in profile["steps"])
    assert profile["ceilings"]["gmacs_per_second"]["bf16"] > 0


def test_a_search_there_keeps_its_budget_and_its_result_is_traced(quench, tmp_path):
    model = small_model("vit")
    np.savez(tmp_path / "calib.npz", **inputs_for(model, 64, seed=1))
    search = ["--quant", "auto", "--min-snr", "25", "--calib", tmp_path / "calib.npz"]
    path = quench.compile(quench.save(model), *search, *ON_GPU)
    inputs = inputs_for(model, 32)
    assert snr(quench.run(path, inputs)["output"], reference(model, inputs)) > 25 - 1.5
    quench("profile", path, "--runs", "3", "--trace", tmp_path / "trace.json")
    assert "cuda:0 stream" in (tmp_path / "trace.json").read_text()
