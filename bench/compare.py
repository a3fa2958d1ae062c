"""Prints quench beside ONNX Runtime and OpenVINO, float and int8, as Markdown tables."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import environment
import report
from command_line import parse_with_paths, positive, run_command
from contender import Contender, Workload
from measure import Comparison, Schedule, compare
from models import EXPORTERS, MODELS, Model, onnx_file
from peers import Peer
from quench_cli import PRECISIONS, Quench, measure_ceilings
from recipes import RECIPES, REFERENCE
from samples import (
    CALIBRATION_SAMPLES,
    LAYOUT,
    load_tensors,
    sample_count,
    sample_files,
    save_tensors,
)

CACHE_HELP = """\
Exported models, prepared samples and the peers' files and outputs are made once and kept under
$QUENCH_CACHE (default ~/.cache/quench). Delete data/ and peers/ there if the data changes."""


def count_or_all(text: str) -> int | None:
    return None if text == "all" else positive(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"{LAYOUT}\n\n{CACHE_HELP}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="laid out as described below")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="default: all")
    add("--exporter", choices=EXPORTERS, default="dynamo", help="of quench's input; default dynamo")
    add("--samples", type=count_or_all, default=128, metavar="N|all", help="default 128")
    add("--calibration-samples", type=positive, default=32, metavar="N", help="default 32")
    add("--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default 1 2")
    add("--rounds", type=positive, default=5, metavar="N", help="default 5")
    arguments = parse_with_paths(parser)
    if arguments.calibration_samples > CALIBRATION_SAMPLES:
        parser.error(f"there are only {CALIBRATION_SAMPLES} calibration samples")
    for name in arguments.models:
        if arguments.exporter not in MODELS[name].exporters:
            parser.error(f"{name} has no {arguments.exporter} file; leave it out with --models")
    arguments.quench = arguments.quench.absolute()
    arguments.threads = sorted(set(arguments.threads))
    return arguments


def make_workload(model: Model, arguments: argparse.Namespace, scratch: Path) -> Workload:
    files = sample_files(model, arguments.data)
    calibration = load_tensors(files.calibration, arguments.calibration_samples)
    evaluation = load_tensors(files.evaluation, arguments.samples)
    workload = Workload(
        model=model,
        calibration=scratch / "calibration.npz",
        calibration_samples=sample_count(calibration),
        evaluation=scratch / "evaluation.npz",
        evaluation_samples=sample_count(evaluation),
        labels=np.load(files.labels)[: arguments.samples] if files.labels else None,
        one=files.one,
        threads=max(arguments.threads),
    )
    save_tensors(workload.calibration, calibration)
    save_tensors(workload.evaluation, evaluation)
    return workload


def compare_model(model: Model, arguments: argparse.Namespace, schedule: Schedule) -> Comparison:
    with tempfile.TemporaryDirectory(prefix="quench-bench-") as folder:
        scratch = Path(folder)
        workload = make_workload(model, arguments, scratch)
        source = onnx_file(model, arguments.exporter)
        ours = [Quench(arguments.quench, source, x, workload, scratch) for x in PRECISIONS]
        peers = {name: Peer(name, workload) for name in RECIPES}
        contenders: list[Contender] = [*ours, *peers.values()]
        return compare(workload, contenders, peers[REFERENCE].outputs(), schedule)


def make_schedule(arguments: argparse.Namespace) -> Schedule:
    kernel_bench = arguments.quench.with_name("quench_kernel_bench")
    if not kernel_bench.exists():
        environment.progress(f"{kernel_bench} is not built, so the ceiling is left out")
        return Schedule(arguments.threads, arguments.rounds, None)
    return Schedule(arguments.threads, arguments.rounds, partial(measure_ceilings, kernel_bench))


def run(arguments: argparse.Namespace) -> None:
    environment.disable_telemetry()
    setup = report.Setup(
        hardware=environment.hardware_name(),
        versions=environment.package_versions(environment.REPORTED_PACKAGES),
        exporter=arguments.exporter,
        calibration_samples=arguments.calibration_samples,
        threads=arguments.threads,
        rounds=arguments.rounds,
    )
    schedule = make_schedule(arguments)
    print(report.introduction(setup), flush=True)
    comparisons = []
    for name in arguments.models:
        comparisons.append(compare_model(MODELS[name], arguments, schedule))
        print(report.section(comparisons[-1], setup), flush=True)
        if arguments.json:
            arguments.json.write_text(report.as_json(comparisons, setup))
    print(f"### Notes\n\n{report.NOTES}")


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
