"""Compiles a model as float and as int8, and prints the size, time and accuracy of each."""

import argparse
import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subjects import MASK, REPOSITORY, DemoError, Subject, minilm, users_model

OUTPUT_FOLDER = Path(__file__).resolve().parents[1] / "build" / "demo"


@dataclass(frozen=True)
class Outcome:
    precision: str
    file: Path
    timing: dict[str, Any]  # from `quench bench`
    accuracy: dict[str, Any]  # from `quench eval`


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quench", type=Path, default="build/quench", metavar="PATH", help="default build/quench")
    add("--model", type=Path, metavar="PATH", help=f"an ONNX file; default {REPOSITORY}")
    add("--data", type=Path, metavar="PATH", help="inputs for --model, with samples along axis 0")
    arguments = parser.parse_args()
    if arguments.data and not arguments.model:
        parser.error("--data needs --model (with make: DATA needs MODEL)")
    return arguments


def call(quench: Path, *arguments: str | Path) -> str:
    """Shows the command, runs it and returns its output. Progress and errors pass through."""
    print(f"\n$ {shlex.join(map(str, [quench, *arguments]))}", file=sys.stderr, flush=True)
    command = [quench.absolute(), *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode < 0:
        raise DemoError(f"quench {arguments[0]} was ended by signal {-result.returncode}")
    if result.returncode > 0:
        raise DemoError(f"quench {arguments[0]} failed")
    return result.stdout


def option(flag: str, value: str | Path | None) -> list[str | Path]:
    return [] if value is None else [flag, value]


def try_precision(quench: Path, subject: Subject, precision: str, folder: Path) -> Outcome:
    file = folder / f"{precision}.qnch"
    quantizing = ["--quant", "int8", *option("--calib", subject.calibration)]
    flags = quantizing if precision == "int8" else []
    print(call(quench, "compile", subject.model, "-o", file, *flags), end="", file=sys.stderr)

    declared = json.loads(call(quench, "inspect", file, "--json"))["inputs"]
    mask = MASK if any(x["name"] == MASK for x in declared) else None
    # A model with a fixed batch cannot be timed on one sample.
    is_batched = any(
        isinstance(size, int) and size > 1 for x in declared for size in x["shape"][:1]
    )
    timed = None if is_batched else subject.timing

    inputs = [*option("--input", subject.evaluation), *option("--mask", mask)]
    accuracy = call(quench, "eval", file, "--against", subject.model, *inputs, "--json")
    timing = call(quench, "bench", file, *option("--input", timed), "--json")
    return Outcome(precision, file, json.loads(timing), json.loads(accuracy))


def column(outcome: Outcome, baseline: Outcome) -> dict[str, str]:
    size, ms = outcome.file.stat().st_size, outcome.timing["median_ms"]
    snr_db, cosine = outcome.accuracy["snr_db"], outcome.accuracy["cosine"]
    cells = {
        "": outcome.precision,
        "size": f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB",
        "time": f"{ms:.1f} ms" if ms >= 1 else f"{ms * 1e3:.1f} us",
        "speed": f"{baseline.timing['median_ms'] / ms:.2f}x" if ms else "-",
        "SNR": "identical" if snr_db is None else f"{snr_db:.1f} dB",
        "cosine": "-" if cosine is None else f"{cosine:.5f}",
    }
    if outcome.accuracy["top1_agreement"] is not None:
        cells["top-1 agreement"] = f"{outcome.accuracy['top1_agreement']:.1%}"
    return cells


def print_summary(subject: Subject, outcomes: list[Outcome], folder: Path) -> None:
    columns = [column(outcome, baseline=outcomes[0]) for outcome in outcomes]
    threads = outcomes[0].timing["threads"]
    print(f"\n{subject.title}, {threads} {'thread' if threads == 1 else 'threads'}\n")
    for label in columns[0]:
        print(f"  {label:<16}" + "".join(f"{cells.get(label, '-'):>12}" for cells in columns))
    print(f"\nAccuracy is against the model as quench runs it in float.\n{subject.note}")
    print(f"The compiled models are in {folder}.")


def run(arguments: argparse.Namespace) -> None:
    if not arguments.quench.is_file():
        raise DemoError(f"{arguments.quench} does not exist; build it with `make`")
    folder = OUTPUT_FOLDER / "own" if arguments.model else OUTPUT_FOLDER
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())  # keeps the commands that are shown short
    folder.mkdir(parents=True, exist_ok=True)

    if arguments.model:
        subject = users_model(
            arguments.model.expanduser(), arguments.data and arguments.data.expanduser(), folder
        )
    else:
        subject = minilm(folder)
    outcomes = [try_precision(arguments.quench, subject, x, folder) for x in ("float", "int8")]
    print_summary(subject, outcomes, folder)


def main() -> None:
    try:
        run(parse_arguments())
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}\n       run: pip install -r demo/requirements.txt")
    except (DemoError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
