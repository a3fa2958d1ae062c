"""The examples, run as their comments say. QUENCH_BUILD names the folder to install from."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import models
import quench
from models import WEIGHTS, WIDTH, samples, snr

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLES = CHECKOUT / "examples"


def run(*words, cwd=None, **environment):
    done = subprocess.run(
        words,
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run(
        "cmake", "--install", os.environ.get("QUENCH_BUILD", CHECKOUT / "build"), "--prefix", folder
    )
    onnx.save(models.linear(), folder / "model.onnx")
    return folder


def test_c_and_cpp_build_with_the_cmake_package(prefix, tmp_path):
    run("cmake", "-S", EXAMPLES, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert float(run(tmp_path / "embed", prefix / "model.onnx")) == pytest.approx(
        WEIGHTS[:, 0].sum(), abs=0.3
    )
    refused = subprocess.run(
        [tmp_path / "embed", "absent.onnx"], capture_output=True, text=True, check=False
    )
    assert (refused.returncode, "absent.onnx" in refused.stderr) == (1, True)

    np.save(tmp_path / "data.npy", x := samples(40))
    printed = run(
        tmp_path / "quantize", prefix / "model.onnx", "data.npy", "out.qnch", cwd=tmp_path
    )
    measured = snr(quench.load(tmp_path / "out.qnch")(x), x @ WEIGHTS)
    assert float(printed.split()[-2]) == pytest.approx(measured, abs=0.01)


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
def test_c_builds_with_pkg_config(prefix, tmp_path):
    folder = next(prefix.rglob("pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", "quench", PKG_CONFIG_PATH=str(folder)).split()
    run("cc", "-std=c99", "-Wall", "-Wextra", "-Werror", EXAMPLES / "embed.c", *flags, cwd=tmp_path)
    printed = run(tmp_path / "a.out", cwd=prefix, LD_LIBRARY_PATH=str(folder.parent))
    assert float(printed) == pytest.approx(WEIGHTS[:, 0].sum(), abs=0.3)


def test_from_onnx(tmp_path):
    models.torch_that_exports()
    table, tokens = samples(100), np.random.default_rng(0).integers(100, size=(25, WIDTH))
    onnx.save(models.language_model(table), tmp_path / "model.onnx")
    np.save(tmp_path / "data.npy", tokens)
    run(sys.executable, EXAMPLES / "from_onnx.py", cwd=tmp_path)
    model = quench.load(tmp_path / "model.qnch")
    assert model.quant == "fp8-static"
    assert 22 < snr(model(tokens), table[tokens] @ WEIGHTS) < 40


def test_from_pytorch():
    models.torch_that_exports()
    *_, measured, shape = run(sys.executable, EXAMPLES / "from_pytorch.py").splitlines()
    assert 30 < float(measured.removesuffix(" dB")) < 70
    assert shape == "torch.Size([8, 50, 128])"
