"""Sound files of each kind, from which the fuzzer starts."""

import io
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from conftest import CHECKOUT, PROGRAM
from make_release import FOLDER as RELEASES
from node_tests import load_node_tests

LARGEST = 48_000
MODEL = RELEASES / "model.onnx"
CALIBRATED = ["--quant", "int8-static", "--calib", RELEASES / "input.npy"]


def written_by_compile(model, flag, *flags):
    """The contents of what the flag names: a file, or the graphs in a folder."""
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "model.onnx"), Path(scratch, "target")
        source.write_bytes(model)
        output = [] if flag == "-o" else ["-o", Path(scratch, "model.qnch")]
        words = [PROGRAM, "compile", source, flag, target, *output, "--tune", "off", *flags]
        if subprocess.run(words, capture_output=True, check=False).returncode != 0:
            return []
        graphs = sorted(target.glob("[0-9]*.txt")) if target.is_dir() else [target]
        return [path.read_bytes() for path in {graphs[0], graphs[len(graphs) // 2], graphs[-1]}]


def models():
    return [test.model.SerializeToString() for test in load_node_tests()] + [MODEL.read_bytes()]


def compiled(flag):
    files = [file for model in models()[::3] for file in written_by_compile(model, flag)]
    for scheme in (["--quant", "int8"], ["--quant", "fp8"], ["--quant", "int4"], CALIBRATED):
        files += written_by_compile(MODEL.read_bytes(), flag, *scheme)
    return files


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def arrays():
    table = np.arange(6).reshape(2, 3)
    kinds = ["<f4", ">f8", "<f2", "<i8", ">i4", "u1", "?"]
    return [order(table.astype(kind)) for kind in kinds for order in (np.array, np.asfortranarray)]


def fixtures(suffix):
    return [path.read_bytes() for path in (CHECKOUT / "tests/data/fixtures").glob(f"*{suffix}")]


SEEDS = {
    "onnx": models,
    "graph": lambda: compiled("--dump"),
    "qnch": lambda: compiled("-o") + [path.read_bytes() for path in RELEASES.glob("*/*.qnch")],
    "npy": lambda: [saved(np.save, x) for x in arrays()] + fixtures(".npy"),
    "npz": lambda: (
        [saved(save, x, y=x) for x in arrays() for save in (np.savez, np.savez_compressed)]
        + fixtures(".npz")
    ),
    "labels": lambda: [b"\xef\xbb\xbflabel\r\n1\r\n2.0\r\n", b'"a"\n3\n', saved(np.save, [1, 2])],
    "recipe": lambda: [
        b'calibration-samples 32\nint8 "/encoder/layer.0/MatMul"  # a note\nfloat encoder.*\n'
    ],
    "stats": lambda: written_by_compile(MODEL.read_bytes(), "--save-stats", *CALIBRATED),
    "timings": lambda: [json.dumps([{"name": "a", "seconds": 1e-5}, {"name": "b"}]).encode()],
    "cubins": lambda: [b"ptxas info\0\x7fELF"],
}


def write_seeds(target, folder):
    folder.mkdir(parents=True)
    for number, seed in enumerate(SEEDS[target]()):
        if len(seed) <= LARGEST or target == "stats":
            (folder / f"seed-{number}").write_bytes(seed)
