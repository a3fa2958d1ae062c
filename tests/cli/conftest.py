"""What the tests of the command line share.

QUENCH names the program under test. With QUENCH_TEST_DEVICE=cuda, models run there, in one
quench_server for each of pytest's processes.
"""

import itertools
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from server import run_in_server

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

CHECKOUT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("QUENCH", CHECKOUT / "build" / "quench")).resolve()
DEVICE = os.environ.get("QUENCH_TEST_DEVICE", "cpu")

Arrays = dict[str, np.ndarray]


class RefusedError(Exception):
    """The program failed in the orderly way: with status 1 and this message."""


def on_device(words: list[str]) -> list[str]:
    """The same command, with whatever runs the model on DEVICE."""
    runs_model = words[:1] in (["run"], ["eval"]) or "--calib" in words
    if not runs_model or "--device" in words:
        return words
    is_tuned = len(words) > 1 and words[1].endswith(".onnx") and "--tune" not in words
    return [*words, "--device", DEVICE, *(["--tune", "off"] if is_tuned else [])]


class Quench:
    """Runs the program, keeping the files that it reads and writes in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = itertools.count()

    def attempt(
        self, *arguments: str | Path, environment: Mapping[str, str] = {}
    ) -> subprocess.CompletedProcess[str]:
        if DEVICE != "cpu" and not environment:
            server = PROGRAM.with_name("quench_server")
            return run_in_server(server, on_device([str(word) for word in arguments]), self._folder)
        return subprocess.run(
            [PROGRAM, *arguments],
            env={**os.environ, **environment},
            cwd=self._folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=300,
            check=False,
        )

    def __call__(self, *arguments: str | Path, environment: Mapping[str, str] = {}) -> str:
        """Standard output. A crash or wrong usage fails the test, and is no RefusedError."""
        done = self.attempt(*arguments, environment=environment)
        if done.returncode == 1 and "error" in done.stderr:
            raise RefusedError(done.stderr)
        assert done.returncode == 0, f"status {done.returncode} from {arguments}\n{done.stderr}"
        return done.stdout

    def save(self, model: onnx.ModelProto) -> Path:
        path = self._new_file(".onnx")
        onnx.save(model, path)
        return path

    def compile(self, model: Path, *flags: str | Path) -> Path:
        path = self._new_file(".qnch")
        self("compile", model, "-o", path, *flags)
        return path

    def run(
        self, model: Path, inputs: Arrays | Path, *flags: str, environment: Mapping[str, str] = {}
    ) -> Arrays:
        if not isinstance(inputs, Path):
            arrays, inputs = inputs, self._new_file(".npz")
            np.savez(inputs, **arrays)
        outputs = self._new_file(".npz")
        self("run", model, "--input", inputs, "-o", outputs, *flags, environment=environment)
        return read_npz(outputs)

    def inspect(self, model: Path) -> dict[str, Any]:
        return json.loads(self("inspect", model, "--json"))

    def _new_file(self, suffix: str) -> Path:
        return self._folder / f"{next(self._numbers)}{suffix}"


@pytest.fixture(scope="module")
def quench(tmp_path_factory: pytest.TempPathFactory) -> Quench:
    return Quench(tmp_path_factory.mktemp("quench"))


def read_npz(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)


def assert_close(got: Arrays, expected: Arrays, *, rtol: float, atol: float) -> None:
    """Shapes, types, integers and the places of NaN must be equal."""
    for name, want in expected.items():
        assert name in got, f"output {name} is missing"
        assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape), name
        if want.dtype.kind == "f":
            np.testing.assert_allclose(
                got[name].astype(np.float64), want.astype(np.float64), rtol, atol, err_msg=name
            )
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name)


def snr(got: np.ndarray, reference: np.ndarray) -> float:
    """In decibels. NaN, which passes no comparison, if either holds one."""
    assert got.shape == reference.shape
    reference = reference.astype(np.float64)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.sum(reference**2) / np.sum((got - reference) ** 2)))
