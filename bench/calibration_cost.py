"""Prints the time and memory that static int8 takes to make: quench beside NNCF, and quench again
with ten times the samples. NNCF's figures are cached.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import environment
from command_line import parse_with_paths, positive, run_command
from contender import Job
from data_sets import CALIBRATION_SAMPLES, LAYOUT
from fresh_process import Cost, cost_and_output_of
from models import MODELS, Model
from peers import build, cache_stem
from report import megabytes, table
from samples import SampleFiles, joined, load_tensors, sample_count, sample_files, save_tensors

NNCF = "int8-openvino"

NOTES = """\
- Each row is a whole process. CPU time is that of all its threads.
- Resident memory includes the pages of mapped files, which the system may drop. Anonymous memory
  does not; it is sampled every 20 ms."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=LAYOUT, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    counts = [CALIBRATION_SAMPLES, 10 * CALIBRATION_SAMPLES]
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="laid out as described below")
    add("--model", choices=MODELS, default="vit", help="default vit")
    add(
        "--samples",
        nargs="+",
        type=positive,
        default=counts,
        metavar="N",
        help=f"default {counts[0]} {counts[1]}; NNCF gets only the first",
    )
    add("--skip", choices=("quench", "nncf"), help="a tool to leave out")
    return parse_with_paths(parser)


def write_samples(files: SampleFiles, count: int, target: Path) -> None:
    """The calibration samples, then those for evaluation, and then the same again."""
    samples = joined([load_tensors(x, count) for x in (files.calibration, files.evaluation)])
    order = np.arange(count) % sample_count(samples)
    save_tensors(target, {name: tensor[order] for name, tensor in samples.items()})


def quench_cost(model: Model, arguments: argparse.Namespace, calibration: Path) -> Cost:
    source = model.files[model.exporter_or_default(None)](arguments.data)
    files = (source, "--calib", calibration, "-o", calibration.with_suffix(".qnch"))
    command = [arguments.quench.absolute(), "compile", *files, "--quant", "int8-static", "--quiet"]
    return cost_and_output_of(command)[0]


def nncf_cost(model: Model, data: Path, calibration: Path, count: int) -> Cost:
    source = model.files[model.peer_exporter](data)
    stem = cache_stem(NNCF, model, count)
    return build(NNCF, Job(model, source, calibration, Path(f"{stem}.xml")))


def run(arguments: argparse.Namespace) -> None:
    environment.disable_telemetry()
    model = MODELS[arguments.model]
    files = sample_files(model.name, partial(model.read_samples, arguments.data))
    costs: list[tuple[str, int, Cost]] = []
    with tempfile.TemporaryDirectory(prefix="quench-bench-") as folder:
        calibration = Path(folder) / "calibration.npz"
        for count in arguments.samples:
            write_samples(files, count, calibration)
            if arguments.skip != "nncf" and not costs:
                costs.append(("NNCF", count, nncf_cost(model, arguments.data, calibration, count)))
            if arguments.skip != "quench":
                environment.progress(f"quantizing {model.name} from {count} samples: quench")
                costs.append(("quench", count, quench_cost(model, arguments, calibration)))
                environment.progress(str(costs[-1][-1]))

    print(f"{model.title} on {environment.hardware_name()}.\n")
    print(f"{table([_row(*x) for x in costs])}\n\n{NOTES}")
    if arguments.json:
        entries = [{"tool": tool, "samples": count} | x._asdict() for tool, count, x in costs]
        arguments.json.write_text(json.dumps({"model": model.name, "costs": entries}, indent=2))


def _row(tool: str, count: int, cost: Cost) -> dict[str, str]:
    return {
        "Tool": tool,
        "Samples": str(count),
        "Time, s": f"{cost.seconds:.0f}",
        "CPU time, s": f"{cost.cpu_seconds:.0f}",
        "Peak resident, MB": megabytes(cost.peak_bytes),
        "Peak anonymous, MB": megabytes(cost.peak_anonymous_bytes),
    }


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
