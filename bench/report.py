"""The comparison as Markdown and as JSON."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from accuracy import Estimate
from contender import SCHEMES
from data_sets import TOKENS
from measure import Comparison, Result
from models import MODELS

NOTES = """\
- A time is the lowest of the rounds' medians. In brackets: the time of the fastest peer of the
  same kind, divided by this one. Above 1 is faster than every such peer. Here a scheme and its
  static form are one kind.
- SNR is against ONNX Runtime's float output, over real tokens only.
- Top-1 is in percent. Drop is the float model's top-1 less this one's, on the same samples, in
  points. Both have their 95% intervals: Wilson's, and Agresti and Min's for paired samples.
- 8-bit is the share of the multiply-adds with constant weights whose weights have 8 bits.
- Build is the whole process that compiles or quantizes: the CPU time of all its threads, and its
  peak of resident memory. A peer's is from the run that cached it.
- Start-up is a fresh process that computes one result, and run memory is its peak. For the peers
  both include Python and its imports."""


@dataclass(frozen=True)
class Setup:
    hardware: str
    versions: dict[str, str]
    exporter: str | None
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
    results = sorted(comparison.results, key=lambda x: (SCHEMES.index(x.scheme), x.is_peer))
    paragraphs = [
        f"### {model.title}",
        (f"Accuracy over {comparison.samples} samples. " if comparison.samples else "")
        + f"quench reads the {model.exporter_or_default(setup.exporter)} file, "
        f"and the peers the {model.peer_exporter} one.",
        table([_name(x) | _times(x, results) | _accuracy(x) for x in results]),
        table([_name(x) | _costs(x) for x in results]),
        "\n".join(_shares_of_ceiling(comparison)),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def as_json(comparisons: Sequence[Comparison], setup: Setup) -> str:
    """An SNR that is not finite becomes a string ("inf", "nan"): JSON has no such numbers."""
    report: dict[str, Any] = asdict(setup) | {"models": [asdict(x) for x in comparisons]}
    for model in report["models"]:
        for result in model["results"]:
            snrs = result["snr_db"].items()
            result["snr_db"] = {name: x if math.isfinite(x) else str(x) for name, x in snrs}
            result["build_cost"] = result["build_cost"] and result["build_cost"]._asdict()
    return json.dumps(report, indent=2) + "\n"


def _name(result: Result) -> dict[str, str]:
    return {"Runtime": result.title, "Scheme": result.scheme}


def _times(result: Result, results: list[Result]) -> dict[str, str]:
    kind = result.scheme.removesuffix("-static")
    peers = [x for x in results if x.is_peer and x.scheme.removesuffix("-static") == kind]
    cells = {}
    for threads, ms in result.median_ms.items():
        ratio = f" ({min(x.median_ms[threads] for x in peers) / ms:.2f}x)" if peers else ""
        cells[f"ms, {threads_label(threads)}"] = f"{ms:.1f}{ratio}"
    return cells


def _accuracy(result: Result) -> dict[str, str]:
    cells = {}
    for output, snr in result.snr_db.items():
        heading = "SNR, dB" if len(result.snr_db) == 1 else f"SNR of {output}, dB"
        cells[heading] = "exact" if snr == math.inf else f"{snr:.1f}"
    cells["Top-1"] = _percent_with_interval(result.top1_accuracy)
    cells["Drop"] = "" if result.scheme == "float" else _percent_with_interval(result.top1_drop)
    cells["8-bit"] = "" if result.weighted_share is None else f"{result.weighted_share:.1%}"
    return cells


def _percent_with_interval(share: Estimate | None) -> str:
    if share is None:
        return ""
    return f"{100 * share.value:.1f} ({100 * share.low:.1f} to {100 * share.high:.1f})"


def _costs(result: Result) -> dict[str, str]:
    build, startup = result.build_cost, result.startup_seconds
    return {
        "File, MB": megabytes(result.file_bytes),
        "Build, CPU s": f"{build.cpu_seconds:.1f}" if build else "",
        "Build, MB": megabytes(build.peak_bytes) if build else "",
        "Start-up, ms": "" if startup is None else f"{1000 * startup:.0f}",
        "Run, MB": megabytes(result.run_peak_bytes),
    }


def _shares_of_ceiling(comparison: Comparison) -> list[str]:
    lines = []
    for result in comparison.results:
        ceiling = comparison.ceiling_gmacs.get(result.scheme)
        if result.macs and ceiling:
            rate = result.macs / result.median_ms[1] / 1e6
            lines.append(
                f"- {result.title} {result.scheme}, whole model on one thread: {rate:.1f} "
                f"GMAC/s, {rate / ceiling:.0%} of this CPU's ceiling of {ceiling:.1f}."
            )
    return lines


def table(rows: list[dict[str, str]]) -> str:
    """Padded, to be read in a terminal too. The first two columns are text, the others numbers.

    A column with nothing in it is left out.
    """
    columns = []
    for index, heading in enumerate(rows[0]):
        cells = [row[heading] for row in rows]
        if not any(cells):
            continue
        width = max(len(cell) for cell in [heading, *cells])
        if index < 2:
            columns.append([cell.ljust(width) for cell in [heading, "-" * width, *cells]])
        else:
            rule = "-" * (width - 1) + ":"
            columns.append([cell.rjust(width) for cell in [heading, rule, *cells]])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def threads_label(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def megabytes(size: int | None) -> str:
    return "" if size is None else f"{size / 1e6:.{0 if size >= 1e7 else 1}f}"
