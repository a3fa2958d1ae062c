"""Checks that each scheme is as accurate on the GPU as on the CPU, with the same float precision.

Compiles a trained model for both, and prints each output's SNR against the float model on the CPU.
Exits with status 1 if the two differ by more than 1.5 dB, or if a scheme fails.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from accuracy import snr_db
from command_line import parse_with_paths, run_command
from environment import progress
from quench_cli import json_of
from report import table
from samples import Tensors, load_tensors

SCHEMES = ("none", "int8", "int8-static", "int8-weight", "fp8", "fp8-static")
# The form of int8 that keeps all 8 bits, as the GPU does. It runs on any CPU.
CPU_TARGET = "cpu:dot"
LARGEST_DIFFERENCE_DB = 1.5
# Above this only the order of sums differs.
EXACT_DB = 80


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.onnx")
    add("--calib", type=Path, required=True, metavar="FILE.npz", help="samples to calibrate on")
    add("--input", type=Path, required=True, metavar="FILE.npz", help="samples to evaluate on")
    add("--mask", metavar="INPUT", help="the input that is 0 at the outputs' padded positions")
    add("--schemes", nargs="+", choices=SCHEMES, default=list(SCHEMES), help="default: all")
    add("--precision", choices=("f32", "bf16", "f16"), default="bf16", help="default bf16")
    add("--target", default="cuda", help="what is compared with the CPU; default cuda")
    arguments = parse_with_paths(parser, has_json=False)
    if arguments.mask and arguments.mask not in load_tensors(arguments.input):
        parser.error(f"{arguments.input} has no array named {arguments.mask}")
    return arguments


def outputs_of(arguments: argparse.Namespace, options: list[str | Path]) -> Tensors:
    with tempfile.TemporaryDirectory(prefix="quench-bench-") as folder:
        outputs = Path(folder) / "outputs.npz"
        files = (arguments.model, "--input", arguments.input, "-o", outputs)
        threads = max(1, (os.cpu_count() or 1) // len(arguments.schemes))
        settings = ("--batch", "1", "--tune", "off", "--threads", str(threads), "--json", "--quiet")
        json_of([arguments.quench.absolute(), "run", *files, *options, *settings])
        return load_tensors(outputs)


def rows_of(arguments: argparse.Namespace, scheme: str, reference: Tensors) -> list[dict[str, str]]:
    options: list[str | Path] = ["--precision", arguments.precision]
    if scheme != "none":
        options += ["--quant", scheme, "--calib", arguments.calib]
    compared = ["--target", arguments.target]
    # Without quantizing, a CPU's own file stores fewer activations in 16 bits than a GPU's.
    on_cpu = [*compared, "--device", "cpu"] if scheme == "none" else ["--target", CPU_TARGET]
    try:
        runs = [outputs_of(arguments, [*options, *where]) for where in (on_cpu, compared)]
    except subprocess.CalledProcessError as error:
        progress(f"{scheme}: exit status {error.returncode}\n{error.stderr}")
        return [_row(scheme, "", "", "", "fails")]

    mask = load_tensors(arguments.input)[arguments.mask] if arguments.mask else None
    rows = []
    for name, expected in reference.items():
        if expected.dtype.kind == "f":
            own_mask = (
                mask if mask is not None and expected.shape[: mask.ndim] == mask.shape else None
            )
            cpu, gpu = (snr_db(expected, outputs[name], own_mask) for outputs in runs)
            agrees = abs(cpu - gpu) <= LARGEST_DIFFERENCE_DB or (cpu > EXACT_DB and gpu > EXACT_DB)
            rows.append(_row(scheme, name, f"{cpu:.1f}", f"{gpu:.1f}", "yes" if agrees else "no"))
            progress(", ".join(f"{heading}: {cell}" for heading, cell in rows[-1].items()))
    return rows


def _row(*cells: str) -> dict[str, str]:
    return dict(zip(("Scheme", "Output", "CPU, dB", "GPU, dB", "Agrees"), cells, strict=True))


def run(arguments: argparse.Namespace) -> None:
    reference = outputs_of(arguments, ["--precision", "f32"])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        schemes = pool.map(lambda x: rows_of(arguments, x, reference), arguments.schemes)
        rows = [row for scheme in schemes for row in scheme]
    if not rows:
        sys.exit("error: the model has no float output")
    print(table(rows))
    if any(row["Agrees"] != "yes" for row in rows):
        sys.exit(1)


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
