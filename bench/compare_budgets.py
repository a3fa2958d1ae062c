"""Prints what --quant auto finds at several budgets, and beside NNCF's search, as Markdown."""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np

import environment
from accuracy import snr_db, top1_drop
from command_line import parse_with_paths, positive, run_command
from compare import CACHE_HELP, count_or_all, make_workload
from contender import MAX_DROP_POINTS, Contender, Workload, labels_beside
from data_sets import LAYOUT
from measure import TURN_MS, interleaved_rounds
from models import MODELS
from peers import Peer
from quench_cli import Quench
from recipes import REFERENCE
from report import table
from samples import load_tensors, save_tensors

# In dB: from about what 8 bits throughout give, to where half of the layers must stay float.
BUDGETS = {
    "resnet50": (30, 38, 44),
    "vit": (27, 31, 35),
    "distilbert": (25, 32, 38),
    "minilm": (24, 28, 32),
}
WITH_NNCF = ("resnet50", "distilbert")
SEEN = 128
PARTS = ("snr", "nncf", "profile")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"{LAYOUT}\n\n{CACHE_HELP}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="laid out as described below")
    add("--models", nargs="+", choices=BUDGETS, default=list(BUDGETS), help="default: all")
    add("--skip", nargs="+", choices=PARTS, default=[], help="parts to leave out")
    add("--samples", type=count_or_all, default=128, metavar="N|all", help="unseen; default 128")
    add("--threads", type=positive, default=2, metavar="N", help="default 2")
    add("--rounds", type=positive, default=5, metavar="N", help="default 5")
    arguments = parse_with_paths(parser, has_json=False)
    arguments.quench = arguments.quench.absolute()
    return arguments


def workload_for(name: str, arguments: argparse.Namespace, scratch: Path) -> Workload:
    """Searches get the first evaluation samples, since a budget holds only for data like theirs."""
    options = argparse.Namespace(
        data=arguments.data,
        calibration_samples=SEEN,
        samples=arguments.samples and arguments.samples + SEEN,
        threads=[arguments.threads],
    )
    workload = make_workload(MODELS[name], options, scratch)
    save_tensors(workload.calibration, load_tensors(workload.evaluation, SEEN))
    if workload.labels is not None:
        np.save(labels_beside(workload.calibration), workload.labels[:SEEN])
    return workload


def lowest_ms(contenders: Sequence[Contender], arguments: argparse.Namespace) -> list[float]:
    timers = [contender.timer(arguments.threads) for contender in contenders]
    rounds = list(interleaved_rounds(timers, arguments.rounds))
    return [min(timing.median_ms for timing in own) for own in zip(*rounds, strict=True)]


def _with_interval(value: float, low: float, high: float) -> str:
    return f"{value:.1f} ({low:.1f} to {high:.1f})"


def snr_rows(name: str, arguments: argparse.Namespace, scratch: Path) -> list[dict[str, str]]:
    workload = workload_for(name, arguments, scratch)
    model = workload.model
    compiled = partial(Quench, arguments.quench, model.files["dynamo"](arguments.data))
    found = [compiled("auto", workload, scratch, "--min-snr", str(x)) for x in BUDGETS[name]]
    float_ms, *times = lowest_ms([compiled("float", workload, scratch), *found], arguments)
    ((output, reference),) = Peer(REFERENCE, workload).outputs().items()
    mask = (
        load_tensors(workload.evaluation)[model.output_mask][SEEN:] if model.output_mask else None
    )
    rows = []
    for budget, quench, ms in zip(BUDGETS[name], found, times, strict=True):
        held_out = quench.report["search"]["held_out"]
        unseen = snr_db(reference[SEEN:], quench.outputs()[output][SEEN:], mask)
        rows.append(
            {
                "Model": model.title,
                "Budget, dB": str(budget),
                "Held out, dB": _with_interval(**held_out) if held_out else "float",
                "Unseen, dB": f"{unseen:.1f}",
                "Samples": str(workload.evaluation_samples - SEEN),
                "8-bit": f"{quench.report['weighted_share']:.0%}",
                "ms": f"{ms:.1f}",
                "Over float": f"{float_ms / ms:.2f}x",
                "Compile, s": f"{quench.report['seconds']:.0f}",
            }
        )
    return rows


def nncf_rows(name: str, arguments: argparse.Namespace, scratch: Path) -> list[dict[str, str]]:
    workload = workload_for(name, arguments, scratch)
    assert workload.labels is not None
    budget = ("--max-drop", str(MAX_DROP_POINTS), "--labels", labels_beside(workload.calibration))
    source = workload.model.files["dynamo"](arguments.data)
    contenders: list[Contender] = [
        Quench(arguments.quench, source, "auto", workload, scratch, *budget),
        Peer("auto-openvino", workload),
    ]
    reference = Peer(REFERENCE, workload).outputs()["logits"][SEEN:]
    rows = []
    for contender, ms in zip(contenders, lowest_ms(contenders, arguments), strict=True):
        logits = contender.outputs()["logits"][SEEN:]
        drop = top1_drop(reference, logits, workload.labels[SEEN:])
        assert contender.build_cost is not None
        rows.append(
            {
                "Model": workload.model.title,
                "Tool": contender.title,
                "Unseen drop, points": _with_interval(*(100 * x for x in astuple(drop))),
                "SNR, dB": f"{snr_db(reference, logits, None):.1f}",
                "Samples": str(len(logits)),
                "ms": f"{ms:.1f}",
                "Search, s": f"{contender.build_cost.seconds:.0f}",
            }
        )
    return rows


def profile_rows(name: str, arguments: argparse.Namespace, scratch: Path) -> list[dict[str, str]]:
    """The steps' sum over the whole call's time: in the profile's own runs, and in `bench`."""
    workload = workload_for(name, arguments, scratch)
    source = workload.model.files["dynamo"](arguments.data)
    model = Quench(arguments.quench, source, "int8", workload, scratch)
    timer = model.timer(arguments.threads)
    runs = max(5, round(TURN_MS / timer(1).median_ms))
    own, apart = [], []
    for _ in range(2 * arguments.rounds):
        profile = model.profile(arguments.threads, runs)
        steps_ms = sum(step["microseconds"] for step in profile["steps"]) / 1000
        own.append(steps_ms / profile["median_ms"])
        apart.append(steps_ms / timer(runs).median_ms)
    return [
        {
            "Model": workload.model.title,
            "Steps": str(len(profile["steps"])),
            "Over a call in turn with them": f"{statistics.median(own):.3f}",
            "Over `quench bench`": f"{statistics.median(apart):.3f}",
        }
    ]


def run(arguments: argparse.Namespace) -> None:
    environment.disable_telemetry()
    versions = environment.package_versions(environment.REPORTED_PACKAGES)
    print(f"Hardware: {environment.hardware_name()}; {arguments.threads} threads.")
    print(f"Versions: {', '.join(f'{x} {y}' for x, y in versions.items())}.\n", flush=True)
    for part, rows_of, names in zip(
        PARTS, (snr_rows, nncf_rows, profile_rows), (BUDGETS, WITH_NNCF, BUDGETS), strict=True
    ):
        rows = []
        for name in arguments.models:
            if part not in arguments.skip and name in names:
                with tempfile.TemporaryDirectory(prefix="quench-bench-") as folder:
                    rows += rows_of(name, arguments, Path(folder))
        if rows:
            print(table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
