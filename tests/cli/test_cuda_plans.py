"""Compiling for a GPU needs none. QUENCH_TEST_ARCHITECTURES=80,86,89,90 widens these tests."""

import json
import os
import re

import numpy as np
import pytest
from conftest import snr
from gpu_models import KINDS, base_model, findings, inputs_for, reference, require, small_model
from text_models import parse

IS_THOROUGH = "QUENCH_TEST_ARCHITECTURES" in os.environ
TARGETS = [f"cuda:sm_{n}" for n in os.environ.get("QUENCH_TEST_ARCHITECTURES", "90").split(",")]
NO_COMPILER = {"QUENCH_CUDA_PATH": ""}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

FLAGS = {
    "f32": [],
    "bf16": ["--precision", "bf16"],
    "int8": ["--quant", "int8"],
    "fp8": ["--quant", "fp8"],
}
# Compiling a model's kernels takes about ten seconds.
COMPILED = [("vit", "fp8"), ("bert", "bf16"), ("resnet", "bf16")]
# Its 192 sums a thread leave the epilogue short of registers, and it is often the fastest even so.
LARGEST_TILE = ("kTileRows = 128;", "kTileColumns = 192;", "kTakeTurns = true;")
EVERY = [(kind, form) for kind in KINDS for form in FLAGS]


@pytest.fixture(scope="module")
def models(quench):
    return {kind: quench.save(base_model(kind, layers=2)) for kind in KINDS}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("kind", "form"), EVERY if IS_THOROUGH else [*COMPILED, ("bert", "int8")])
def test_every_step_of_a_real_model_is_the_gpus(quench, models, target, kind, form):
    words = ["inspect", models[kind], "--target", target, *FLAGS[form], "--json"]
    plan = json.loads(quench(*words, environment=NO_GPU))
    assert plan["target"] == target
    assert {step["device"] for step in plan["steps"]} == {"cuda"}
    # Nine for each block, and those of the two ends.
    assert len(plan["steps"]) <= 2 * 9 + 10
    assert any("wgmma" in step["kernel"] for step in plan["steps"]) <= (target == "cuda:sm_90")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("kind", "form"), EVERY if IS_THOROUGH else COMPILED)
def test_a_real_models_kernels_compile_and_spill_little(
    quench, models, tmp_path, target, kind, form
):
    require("nvrtc")
    flags = ["--target", target, *FLAGS[form], "--dim", "batch=64", "--dump", tmp_path]
    quench("compile", models[kind], "-o", tmp_path / "model.qnch", *flags, environment=NO_GPU)
    logs = {path: path.read_text() for path in (tmp_path / "kernels").glob("*.log")}
    assert len(logs) >= 5
    for path, log in logs.items():
        is_largest = all(line in path.with_suffix(".cu").read_text() for line in LARGEST_TILE)
        spilled = max(map(int, re.findall(r"(\d+) bytes spill", log)))
        assert spilled <= (320 if is_largest else 64), path
        assert "Performance Loss" not in log, path


def test_fp8_stores_no_f32_for_a_max_pool(quench, models, tmp_path):
    np.savez(tmp_path / "calib.npz", **inputs_for(base_model("resnet", 2), 2))
    flags = ["--target", "cuda:sm_90", "--quant", "fp8-static", "--calib", tmp_path / "calib.npz"]
    plan = json.loads(quench("inspect", models["resnet"], *flags, "--json", environment=NO_GPU))
    pools = [step for step in plan["steps"] if step["ops"].startswith("pool")]
    # The other is the average at the end.
    assert [step["precision"] for step in pools[:-1]] == ["bf16"]


def test_inspect_shows_which_steps_are_the_hosts(quench):
    model = parse(
        "g (float[n, 9] x) => (float[n, 3] y, int64[n, 3] i) <int64[1] k = {3}>"
        "{ e = Exp(x)  t, i = TopK(e, k)  y = Sqrt(t) }"
    )
    words = ["inspect", quench.save(model), "--target", "cuda:sm_90", "--json"]
    steps = json.loads(quench(*words, environment=NO_GPU))["steps"]
    assert steps[0]["device"] == "cuda"
    assert {step["kernel"] for step in steps if step["device"] == "cpu"} == {"host"}


def test_a_gpus_file_runs_on_the_cpu_and_says_what_it_lacks(quench, tmp_path):
    model, path = small_model("bert"), tmp_path / "model.qnch"
    bare = NO_GPU | NO_COMPILER
    done = quench.attempt(
        "compile", quench.save(model), "-o", path, "--target", "cuda:sm_90", environment=bare
    )
    assert done.returncode == 0
    assert "pip install" in done.stderr
    inputs = inputs_for(model, 3)
    outputs = quench.run(path, inputs, "--device", "cpu")
    assert snr(outputs["output"], reference(model, inputs)) > 80
    done = quench.attempt("bench", path, environment=bare)
    assert done.returncode == 1
    assert "NVIDIA's driver" in done.stderr
    assert "--device cpu" in done.stderr


def test_calibration_without_a_gpu_runs_on_the_cpu(quench, tmp_path):
    model, path = small_model("vit"), tmp_path / "model.qnch"
    np.savez(tmp_path / "calib.npz", **inputs_for(model, 8, seed=1))
    flags = ["--target", "cuda:sm_90", "--quant", "fp8-static", "--calib", tmp_path / "calib.npz"]
    quench("compile", quench.save(model), "-o", path, *flags, environment=NO_GPU | NO_COMPILER)
    inputs = inputs_for(model, 3)
    outputs = quench.run(path, inputs, "--device", "cpu")
    assert snr(outputs["output"], reference(model, inputs)) > 15


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--target", "cuda"], 1, "--target cuda:sm_90"),
        (["--target", "cuda:sm_75"], 2, "cuda:sm_80 and later"),
        (["--target", "cuda:0"], 2, "there is no target"),
        (["--device", "gpu"], 2, "cpu, cuda and cuda:N"),
        (["--device", "cuda:-1"], 2, "cpu, cuda and cuda:N"),
        (["--device", "cuda"], 1, "NVIDIA's driver"),
    ],
)
def test_a_target_or_device_that_is_not_there_is_named(quench, flags, status, words):
    done = quench.attempt("inspect", quench.save(small_model("vit")), *flags, environment=NO_GPU)
    assert done.returncode == status
    assert words in done.stderr


def test_doctor_says_what_to_install(quench):
    assert findings()["cpu"]["found"]
    found = json.loads(quench("doctor", "--json", environment=NO_COMPILER))
    for part in ("nvrtc", "cublaslt", "cudnn"):
        assert not found[part]["found"]
        assert "pip install" in found[part]["text"]
