"""The float comparison as Markdown and as JSON."""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from agreement import MINIMUM_SHARE_PAIRED, MINIMUM_SNR_DB
from environment import hardware_name, package_versions
from float_measure import QUENCH, FloatResult, Job
from float_peers import OnnxRuntime, OpenVino, Settings
from report import table, threads_label

PACKAGES = ("onnxruntime", "openvino", "torch", "torchvision", "transformers", "diffusers")

NOTES = f"""\
- Each model is compiled once, with its sizes open, and run on two inputs. The table gives the
  shape of the model's first input in both, or once if the model allows only one.
- SNR is that of the worst float output against ONNX Runtime's. It must reach {MINIMUM_SNR_DB} dB,
  and integer outputs must be equal. Detections are first paired by label and box, and
  {MINIMUM_SHARE_PAIRED:.0%} of them must have a pair.
- Reference is the number of steps that run in the slow evaluator, out of all steps.
- A time is the median of the rounds' medians, on the first input. In brackets: the peer's time
  divided by quench's. Above 1, quench is faster.
- quench is timed inside `quench bench`. The peers are timed from Python, with inputs and outputs
  bound beforehand. What is left is one call into the library: for ONNX Runtime, a model that does
  nothing takes about 3 microseconds in all. OpenVINO is timed only on models of milliseconds.
- ONNX Runtime has all its graph optimizations, spinning workers, no weights among its inputs, and
  the fastest of three settings: "default", "fixed" sizes, or those and its transformer "optimizer".
  OpenVINO has fixed sizes, float32 and the latency hint."""


def markdown(results: Sequence[FloatResult], job: Job) -> str:
    versions = ", ".join(
        f"{name} {version}" for name, version in package_versions(PACKAGES).items()
    )
    thread_counts = job.threads if job.rounds else []
    rows = [_row(result, thread_counts) for result in results]
    used = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    paragraphs = [
        f"Hardware: {hardware_name()}.\nVersions: {versions}.\n"
        f"Float32, batch 1, --tune {job.tune}, {job.rounds} interleaved rounds. Times are in ms.",
        table([{heading: row[heading] for heading in used} for row in rows]),
        "\n".join(
            line
            for peer in (OnnxRuntime.title, OpenVino.title)
            for threads in thread_counts
            if (line := _summary(results, peer, threads))
        ),
        "\n".join(f"- **{x.model} failed**: {x.error}" for x in results if x.error),
        f"### Notes\n\n{NOTES}",
    ]
    return "\n\n".join(filter(None, paragraphs))


def as_json(results: Sequence[FloatResult], job: Job) -> str:
    """An infinite SNR becomes the string "inf": JSON has no such number."""
    models: list[dict[str, Any]] = [asdict(result) for result in results]
    for model in models:
        model["snr_db"] = [x if math.isfinite(x) else str(x) for x in model["snr_db"]]
    setup = {"hardware": hardware_name(), "versions": package_versions(PACKAGES), "tune": job.tune}
    return json.dumps(setup | {"models": models}, indent=2) + "\n"


def _row(result: FloatResult, thread_counts: Sequence[int]) -> dict[str, str]:
    shapes = ("x".join(map(str, next(iter(case.values())))) for case in result.shapes)
    row = {
        "Model": result.model,
        "Shapes": ", ".join(dict.fromkeys(shapes)),
        "SNR, dB": _agreement(result),
        "Reference": "" if result.steps is None else f"{result.reference_steps} / {result.steps}",
    }
    for threads in thread_counts:
        row[f"quench, {threads_label(threads)}"] = _milliseconds(result.median_ms(threads, QUENCH))
        for peer in (OnnxRuntime.title, OpenVino.title):
            ms, speedup = result.median_ms(threads, peer), result.speedup(threads, peer)
            row[f"{peer}, {threads}"] = f"{_milliseconds(ms)} ({speedup:.2f}x)" if speedup else ""
    return row | {"Settings": _settings(result.onnxruntime_settings)}


def _agreement(result: FloatResult) -> str:
    if result.refusal:
        return f"refused: {result.refusal}"
    figures = ["exact" if snr == math.inf else f"{snr:.0f}" for snr in result.snr_db]
    return ", ".join([*figures, "failed"] if result.error else figures)


def _milliseconds(ms: float | None) -> str:
    if ms is None:
        return ""
    return f"{ms:.{max(0, 2 - math.floor(math.log10(ms)))}f}"  # three digits


def _settings(settings: Settings | None) -> str:
    if settings is None:
        return ""
    if settings.optimizer:
        return "optimizer"
    return "fixed" if settings.fixed_sizes else "default"


def _summary(results: Sequence[FloatResult], peer: str, threads: int) -> str:
    speedups = {x.model: speedup for x in results if (speedup := x.speedup(threads, peer))}
    if not speedups:
        return ""
    worst = min(speedups, key=speedups.__getitem__)
    return (
        f"- Against {peer} with {threads_label(threads)}: geometric mean "
        f"{statistics.geometric_mean(speedups.values()):.2f}x over {len(speedups)} timed, "
        f"minimum {speedups[worst]:.2f}x ({worst})."
    )
