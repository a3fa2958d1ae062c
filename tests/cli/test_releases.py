"""Every file that a release wrote opens, and computes what it did."""

import numpy as np
import onnx
import pytest
from conftest import read_npz, snr
from make_release import FOLDER, SCHEMES
from small_networks import reference

FILES = sorted(FOLDER.glob("*/*.qnch"))


def test_the_first_release_has_each_scheme():
    assert set(SCHEMES) <= {file.stem for file in FILES if file.parent.name == "0.1"}


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_released_file_gives_its_results(quench, file):
    inputs = {"x": np.load(FOLDER / "input.npy")}
    output = quench.run(file, inputs, "--device", "cpu")["output"]
    exact = reference(onnx.load(FOLDER / "model.onnx"), inputs)
    released = read_npz(file.with_suffix(".npz"))["output"]
    # Other kernels add in another order, which may flip a rounding. Those for AMX also round the
    # weights of attention to bf16, so they can only be as accurate.
    plain = quench.run(file, inputs, "--device", "cpu", environment={"QUENCH_ISA": "scalar"})
    alike = plain["output"] if file.stem == "bf16" else output
    assert snr(alike, released) > min(snr(released, exact) + 10, 100)
    assert snr(output, exact) > min(snr(released, exact) - 3, 100)
    assert snr(output, exact) > (100 if file.stem == "none" else 15)
