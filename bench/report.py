"""The comparison as Markdown and as JSON."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from measure import Comparison, Result
from models import MODELS, TOKENS

NOTES = """\
- A time is the median of the rounds' medians. In brackets: the time of the fastest peer of the
  same precision, divided by this one. Above 1 is faster than every such peer.
- SNR is against ONNX Runtime's float output, over real tokens only.
- ONNX Runtime's int8 is dynamic. "Tuned" is its transformer optimizer, then per-channel weights
  with a reduced range. OpenVINO has static shapes and the latency hint.
- Build is the whole process that compiles or quantizes. A peer's is from the run that cached it.
- Start-up is a fresh process that computes one result, and run memory is its peak. For the peers
  both include Python and its imports."""


@dataclass(frozen=True)
class Setup:
    hardware: str
    versions: dict[str, str]
    exporter: str
    calibration_samples: int
    threads: Sequence[int]
    rounds: int


def introduction(setup: Setup) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in setup.versions.items())
    return (
        f"Hardware: {setup.hardware}.\n"
        f"Versions: {versions}.\n"
        f"Batch 1, {TOKENS} tokens for text, {setup.rounds} interleaved rounds, "
        f"{setup.calibration_samples} calibration samples. "
        f"Start-up is with {threads_label(max(setup.threads))}.\n"
    )


def section(comparison: Comparison, setup: Setup) -> str:
    model = MODELS[comparison.model]
    results = sorted(comparison.results, key=lambda result: (result.precision, result.is_peer))
    rows = [_row(result, results, setup.threads) for result in results]
    paragraphs = [
        f"### {model.title}",
        f"Accuracy over {comparison.samples} samples. quench reads the {setup.exporter} file, "
        f"and the peers the {model.peer_exporter} one.",
        table(rows),
        "\n".join(_shares_of_ceiling(comparison)),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def as_json(comparisons: Sequence[Comparison], setup: Setup) -> str:
    """An SNR that is not finite becomes a string ("inf", "nan"): JSON has no such numbers."""
    report: dict[str, Any] = asdict(setup) | {"models": [asdict(x) for x in comparisons]}
    for model in report["models"]:
        for result in model["results"]:
            if not math.isfinite(result["snr_db"]):
                result["snr_db"] = str(result["snr_db"])
    return json.dumps(report, indent=2) + "\n"


def _row(result: Result, results: list[Result], thread_counts: Sequence[int]) -> dict[str, str]:
    row = {"Runtime": result.title, "Precision": result.precision}
    peers = [other for other in results if other.is_peer and other.precision == result.precision]
    for threads in thread_counts:
        ms = result.median_ms[threads]
        fastest = min(peer.median_ms[threads] for peer in peers)
        row[f"ms, {threads_label(threads)}"] = f"{ms:.1f} ({fastest / ms:.2f}x)"
    row["SNR, dB"] = "exact" if result.snr_db == math.inf else f"{result.snr_db:.1f}"
    if result.top1_accuracy is not None:
        row["Top-1"] = f"{result.top1_accuracy:.1%}"
    return row | {
        "File, MB": _megabytes(result.file_bytes),
        "Build, s": "" if result.build_seconds is None else f"{result.build_seconds:.1f}",
        "Build, MB": _megabytes(result.build_peak_bytes),
        "Start-up, ms": f"{1000 * result.startup_seconds:.0f}",
        "Run, MB": _megabytes(result.run_peak_bytes),
    }


def _shares_of_ceiling(comparison: Comparison) -> list[str]:
    lines = []
    for result in comparison.results:
        ceiling = comparison.ceiling_gmacs.get(result.precision)
        if result.macs and ceiling:
            rate = result.macs / result.median_ms[1] / 1e6
            lines.append(
                f"- {result.title} {result.precision}, whole model on one thread: {rate:.1f} "
                f"GMAC/s, {rate / ceiling:.0%} of this CPU's ceiling of {ceiling:.1f}."
            )
    return lines


def table(rows: list[dict[str, str]]) -> str:
    """Padded, to be read in a terminal too. The first two columns are text, the others numbers."""
    columns = []
    for index, heading in enumerate(rows[0]):
        cells = [row[heading] for row in rows]
        width = max(len(cell) for cell in [heading, *cells])
        if index < 2:
            columns.append([cell.ljust(width) for cell in [heading, "-" * width, *cells]])
        else:
            rule = "-" * (width - 1) + ":"
            columns.append([cell.rjust(width) for cell in [heading, rule, *cells]])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def threads_label(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def _megabytes(size: int | None) -> str:
    return "" if size is None else f"{size / 1e6:.0f}"
