"""No output replaces a file that the command reads, however that file is reached."""

import numpy as np
import onnx
import pytest
from conftest import Quench
from small_networks import network, normal

COMMANDS = [
    "compile m.onnx -o m.data",
    "compile m.onnx -o out.qnch --log m.data",
    "compile m.onnx -o data/a.npy --quant int8 --calib data",
    "export m.onnx -o link",
    "run m.onnx --input data -o data/b.npz",
    "run m.onnx --input x=data -o data/b.npz",
    "profile m.onnx --trace m.data",
    "eval whole.onnx --against m.onnx --log m.data",
]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def quench(tmp_path):
    return Quench(tmp_path)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = network(lambda n: n.linear("x", 64, 64), x=["rows", 64])
    onnx.save(model, "whole.onnx")
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "link").symlink_to("m.data")
    (tmp_path / "data").mkdir()
    np.save("data/a.npy", normal(0, 4, 64))
    np.savez("data/b.npz", x=normal(1, 4, 64))
    return tmp_path


@pytest.mark.parametrize("command", COMMANDS)
def test_an_output_that_is_read_is_refused(quench, folder, command):
    before = contents(folder)
    done = quench.attempt(*command.split())
    assert done.returncode == 2
    assert "also an input" in done.stderr
    assert contents(folder) == before


def test_the_weights_of_a_dumped_graph_are_kept(quench, folder):
    quench("compile", "m.onnx", "-o", "m.qnch", "--dump", "dump", "--tune", "off")
    weights = next((folder / "dump/tensors").iterdir())
    assert "also an input" in quench.attempt("export", "dump/00-import.txt", "-o", weights).stderr
