"""Each way to install the package, into a clean environment outside the checkout.

QUENCH_DIST names the folder in which `make wheel` has left the wheel and the sdist.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
DIST = Path(os.environ.get("QUENCH_DIST", CHECKOUT / "build" / "dist"))

MAIN_JOB = """
import numpy as np, quench
x = np.load("x.npy")
quench.compile("model.onnx", quant="int8-static", calib=x).save("python.qnch")
np.save("y.npy", quench.load("python.qnch")(x))
"""


def run(*words, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def requirement_for(way):
    if way == "git":
        return f"git+{CHECKOUT.as_uri()}"
    (file,) = DIST.glob("*manylinux*.whl" if way == "wheel" else "*.tar.gz")
    return file


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_it_installs_with_numpy_alone_and_does_the_main_job(way, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", requirement_for(way), cwd=tmp_path)
    installed = {x["name"] for x in json.loads(run(programs / "pip", "list", "--format=json"))}
    assert installed - {"pip", "setuptools"} == {"numpy", "quench-ml"}

    random = np.random.default_rng(0)
    x, w = (
        random.standard_normal((40, 64), np.float32),
        random.standard_normal((64, 32), np.float32),
    )
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> g (float[n, 64] x) => (float[n, 32] y)'
        "{ y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)

    run(programs / "python", "-c", MAIN_JOB, cwd=tmp_path)
    run(programs / "quench", "run", "python.qnch", "--input", "x.npy", "-o", "y.npz", cwd=tmp_path)
    for y in (np.load(tmp_path / "y.npy"), np.load(tmp_path / "y.npz")["y"]):
        assert 0 < np.linalg.norm(y - x @ w) < 0.03 * np.linalg.norm(x @ w)


def test_the_wheel_needs_no_library_but_the_systems_own(tmp_path):
    run(sys.executable, "-m", "zipfile", "-e", requirement_for("wheel"), tmp_path)
    assert (tmp_path / "quench" / "py.typed").exists()
    assert (tmp_path / "quench" / "_core.pyi").exists()
    system = ("ld-linux", "libc.", "libm.", "libgcc_s", "libstdc++", "libz.", "linux-vdso")
    (module,) = tmp_path.glob("quench/_core*.so")
    for line in run("ldd", module).splitlines():
        assert str(tmp_path) in line or any(name in line for name in system), line


def test_a_build_that_can_neither_find_nor_fetch_a_library_names_the_packages(tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = {"https_proxy": f"http://127.0.0.1:{refusing.getsockname()[1]}", "no_proxy": ""}
        done = subprocess.run(
            ["cmake", "-S", CHECKOUT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"],
            env={"PATH": os.environ["PATH"], **proxy},
            capture_output=True,
            text=True,
        )
    assert done.returncode != 0
    assert "fmt is not installed" in done.stderr
    assert "apt-get install libcli11-dev libfmt-dev" in done.stderr
