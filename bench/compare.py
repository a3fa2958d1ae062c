"""Prints quench beside ONNX Runtime and OpenVINO, in float and 8 bits, as Markdown tables."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import environment
import report
from command_line import parse_with_paths, positive, run_command
from contender import SCHEMES, Contender, Workload
from data_sets import CALIBRATION_SAMPLES, LAYOUT
from measure import Comparison, Schedule, compare
from models import EXPORTERS, MODELS, Model
from peers import Peer
from quench_cli import Quench, measure_ceilings
from recipes import RECIPES, REFERENCE
from samples import load_tensors, sample_count, sample_files, save_tensors

PARTS = ("quench", "peers", "accuracy", "timing", "start-up")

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
    add("--schemes", nargs="+", choices=SCHEMES, default=list(SCHEMES), help="default: all")
    add("--skip", nargs="+", choices=PARTS, default=[], help="parts to leave out")
    add("--exporter", choices=EXPORTERS, help="of quench's input; default dynamo, if there is one")
    add("--samples", type=count_or_all, default=128, metavar="N|all", help="default 128")
    add("--calibration-samples", type=positive, default=32, metavar="N", help="default 32")
    add("--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default 1 2")
    add("--rounds", type=positive, default=10, metavar="N", help="default 10")
    arguments = parse_with_paths(parser)
    if arguments.calibration_samples > CALIBRATION_SAMPLES:
        parser.error(f"there are only {CALIBRATION_SAMPLES} calibration samples")
    for name in arguments.models:
        if arguments.exporter and arguments.exporter not in MODELS[name].files:
            parser.error(f"{name} has no {arguments.exporter} file; leave it out with --models")
    arguments.quench = arguments.quench.absolute()
    arguments.threads = sorted(set(arguments.threads))
    return arguments


def make_workload(model: Model, arguments: argparse.Namespace, scratch: Path) -> Workload:
    files = sample_files(model.name, partial(model.read_samples, arguments.data))
    calibration = load_tensors(files.calibration, arguments.calibration_samples)
    evaluation = load_tensors(files.evaluation, arguments.samples)
    workload = Workload(
        model=model,
        data=arguments.data,
        calibration=scratch / "calibration.npz",
        calibration_samples=sample_count(calibration),
        evaluation=scratch / "evaluation.npz",
        evaluation_samples=sample_count(evaluation),
        labels=np.load(files.labels)[: arguments.samples] if model.is_classifier else None,
        one=files.one,
        threads=max(arguments.threads),
    )
    save_tensors(workload.calibration, calibration)
    save_tensors(workload.evaluation, evaluation)
    return workload


def make_contenders(
    workload: Workload, arguments: argparse.Namespace, scratch: Path
) -> list[Contender]:
    model = workload.model
    contenders: list[Contender] = []
    if "quench" not in arguments.skip:
        source = model.files[model.exporter_or_default(arguments.exporter)](arguments.data)
        for scheme in dict.fromkeys(arguments.schemes):
            contenders.append(Quench(arguments.quench, source, scheme, workload, scratch))
    if "peers" not in arguments.skip:
        for name, recipe in RECIPES.items():
            if recipe.scheme in arguments.schemes and recipe.suits(model):
                contenders.append(Peer(name, workload))
    return contenders


def compare_model(model: Model, arguments: argparse.Namespace, schedule: Schedule) -> Comparison:
    with tempfile.TemporaryDirectory(prefix="quench-bench-") as folder:
        workload = make_workload(model, arguments, Path(folder))
        contenders = make_contenders(workload, arguments, Path(folder))
        if not contenders:
            sys.exit(f"error: --schemes and --skip leave nothing to run on {model.name}")
        reference = None if "accuracy" in arguments.skip else Peer(REFERENCE, workload).outputs()
        return compare(workload, contenders, reference, schedule)


def make_schedule(arguments: argparse.Namespace) -> Schedule:
    threads = [] if "timing" in arguments.skip else arguments.threads
    kernel_bench = arguments.quench.with_name("quench_kernel_bench")
    if threads and not kernel_bench.exists():
        environment.progress(f"{kernel_bench} is not built, so the ceiling is left out")
    return Schedule(
        threads=threads,
        rounds=arguments.rounds,
        times_startup="start-up" not in arguments.skip,
        measure_ceilings=partial(measure_ceilings, kernel_bench) if kernel_bench.exists() else None,
    )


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
