"""Writes releases/VERSION: a small file of each scheme, and what that version computes with it.

Run it once for each release that changes the format. Never run it for a version that is out.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from conftest import PROGRAM
from small_networks import network, normal

FOLDER = Path(__file__).with_name("releases")
SCHEMES = ["none", "int8", "int8-static", "int8-weight", "fp8", "fp8-static", "int4"]


def build(n):
    """A convolution, attention, a norm and a perceptron."""
    x = n.relu(n.conv("x", 3, 32, strides=[2, 2]))
    x = n.op("Transpose", n.op("Reshape", x, [0, 32, -1]), perm=[0, 2, 1])
    scores = n.op("MatMul", n.linear(x, 32, 32), n.op("Transpose", x, perm=[0, 2, 1]))
    x = n.op("Add", x, n.op("MatMul", n.op("Softmax", n.op("Mul", scores, 0.1), axis=-1), x))
    x = n.op("LayerNormalization", x, n.weight(32, mean=1), n.weight(32), axis=-1)
    n.linear(n.gelu(n.linear(x, 32, 64)), 64, 16)


def main(version):
    source, inputs = FOLDER / "model.onnx", FOLDER / "input.npy"
    if not source.exists():
        onnx.save(network(build, x=["batch", 3, 8, 8]), source)
        np.save(inputs, normal(0, 4, 3, 8, 8))
    folder = FOLDER / version
    folder.mkdir()
    forms = {scheme: ["--quant", scheme] for scheme in SCHEMES}
    forms["bf16"] = ["--precision", "bf16"]
    forms["fp8-static-cuda"] = ["--quant", "fp8-static", "--target", "cuda:sm_90"]
    for name, flags in forms.items():
        file, common = folder / f"{name}.qnch", ["--device", "cpu", "--quiet"]
        data = ["--calib", inputs] if "static" in name else []
        subprocess.check_call([PROGRAM, "compile", source, "-o", file, *flags, *data, *common])
        outputs = file.with_suffix(".npz")
        subprocess.check_call([PROGRAM, "run", file, "--input", inputs, "-o", outputs, *common])


if __name__ == "__main__":
    main(sys.argv[1])
