"""Times int8 and bf16 on a CPU with AMX and many cores, beside OpenVINO and ONNX Runtime.

The weights are random, so nothing is downloaded. It needs the package (`pip install .`).
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cuda_models
import environment
import models
import onnxruntime_recipes
import openvino_recipes
import quench
import runtimes
from accuracy import snr_db
from command_line import positive, run_command
from contender import Job, timer_of
from cuda_models import INPUT, MODELS, OUTPUT, SAMPLES, SIZES, ModelFiles, repeated
from measure import interleaved_rounds
from report import table, threads_label
from samples import Tensor, load_tensors

# What the peers' recipes ask about a model is the same for BERT-base as for DistilBERT.
LIKE = {"vit": "vit", "bert": "distilbert", "resnet50": "resnet50"}
QUENCH = "quench"


@dataclass(frozen=True)
class Entry:
    title: str
    scheme: str
    suffix: str
    # None for quench.
    recipe: Callable[[Job], None] | None = None

    @property
    def kind(self) -> str:
        return self.scheme.removesuffix("-static")

    def file(self, files: ModelFiles) -> Path:
        return files.folder / f"{self.scheme}{self.suffix}"


def entries_for(model: str) -> list[Entry]:
    by_convolutions = [
        Entry("ONNX Runtime", "int8-static", ".onnx", onnxruntime_recipes.static_for_speed)
    ]
    by_products = [
        Entry("ONNX Runtime", "int8", ".onnx", onnxruntime_recipes.dynamic_tuned),
        Entry(QUENCH, "int8", ".qnch"),
    ]
    return [
        Entry("OpenVINO with NNCF", "int8-static", ".xml", openvino_recipes.int8),
        *(by_convolutions if MODELS[model].is_convolutional else by_products),
        Entry(QUENCH, "int8-static", ".qnch"),
        Entry("OpenVINO", "bf16", ".xml", openvino_recipes.converted),
        Entry(QUENCH, "bf16", ".qnch"),
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="default: all")
    add("--batches", nargs="+", type=positive, default=[1, 16], metavar="N", help="default 1 16")
    add(
        "--threads",
        nargs="+",
        type=positive,
        default=[1, 4, 16],
        metavar="N",
        help="default 1 4 16",
    )
    add("--rounds", type=positive, default=3, metavar="N", help="default 3")
    add("--size", choices=SIZES, default="full", help="of the models; tiny is to try this script")
    add("--folder", type=Path, metavar="DIR", help="keeps the models and the peers' files")
    return parser.parse_args()


def export(model: str, size: str, files: ModelFiles) -> None:
    if not files.onnx.exists():
        files.folder.mkdir(parents=True, exist_ok=True)
        cuda_models.write_files(MODELS[model], SIZES[size], files)


def build(model: str, entry: Entry, files: ModelFiles) -> None:
    target = entry.file(files)
    if entry.recipe is None:
        quantizing = {"quant": entry.scheme, "calib": files.calibration}
        options: dict[str, Any] = {} if entry.scheme == "bf16" else quantizing
        quench.compile(files.onnx, precision="bf16", tune="off", threads=4, **options).save(target)
    elif not target.exists():
        entry.recipe(Job(models.MODELS[LIKE[model]], files.onnx, files.calibration, target, False))


def caller(file: Path, x: Tensor, threads: int) -> Callable[[], Any]:
    if file.suffix == ".qnch":
        return partial(quench.load(file, threads=threads), x)
    if file.suffix == ".onnx":
        infer = runtimes.load_onnxruntime(file, threads, {"batch": len(x)})
        return lambda: infer({INPUT: x})[OUTPUT]
    request = runtimes.openvino_request(file, threads, {INPUT: list(x.shape)}, "bf16")
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def compare(model: str, files: ModelFiles, batch: int, arguments: argparse.Namespace) -> str:
    entries = entries_for(model)
    samples = load_tensors(files.evaluation)
    x, expected = (repeated(samples[name], batch) for name in (INPUT, OUTPUT))
    rows = [{"Runtime": entry.title, "Scheme": entry.scheme, "SNR, dB": ""} for entry in entries]
    for threads in arguments.threads:
        environment.progress(f"{model}, batch {batch}, {threads_label(threads)}")
        calls = [caller(entry.file(files), x, threads) for entry in entries]
        for row, call in zip(rows, calls, strict=True):
            if threads == max(arguments.threads):
                row["SNR, dB"] = f"{snr_db(expected[:SAMPLES], call()[:SAMPLES], None):.1f}"
        timers = [timer_of(call) for call in calls]
        rounds = interleaved_rounds(timers, arguments.rounds, turn_ms=100, minimum_runs=1)
        times = [min(t.median_ms for t in timings) for timings in zip(*rounds, strict=True)]
        timed = list(zip(entries, times, strict=True))
        for row, (entry, ms) in zip(rows, timed, strict=True):
            peer = min(t for other, t in timed if other.recipe and other.kind == entry.kind)
            row[f"ms, {threads_label(threads)}"] = f"{ms:.1f} ({peer / ms:.2f}x)"
    return f"### {MODELS[model].title}, batch {batch}\n\n{table(rows)}\n"


def run(arguments: argparse.Namespace) -> None:
    environment.disable_telemetry()
    versions = environment.package_versions(("onnxruntime", "openvino", "nncf"))
    print(f"Hardware: {environment.hardware_name()}.")
    print(f"Versions: {', '.join(f'{name} {x}' for name, x in versions.items())}.\n", flush=True)
    with tempfile.TemporaryDirectory(prefix="quench-bench-") as scratch:
        folder = (arguments.folder or Path(scratch)) / arguments.size
        files = {model: ModelFiles(folder / model) for model in arguments.models}
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            environment.progress("exporting and quantizing")
            exports = {x: pool.submit(export, x, arguments.size, files[x]) for x in files}
            builds = []
            for model, exported in exports.items():
                exported.result()
                builds += [pool.submit(build, model, x, files[model]) for x in entries_for(model)]
            for built in builds:
                built.result()
        for batch in arguments.batches:
            for model in files:
                print(compare(model, files[model], batch, arguments), flush=True)


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
