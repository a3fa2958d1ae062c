"""The GPU comparison as Markdown and as JSON."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from cuda_contenders import QUENCH, Result
from cuda_models import MODELS
from report import table

NOTES = """\
- A time is the device's for one call, with the inputs on the device: the lowest of the turns'
  medians. In brackets: the fastest peer's time, of any scheme, divided by this one.
- SNR is against PyTorch's float output, at the last batch size. The weights are random, so it shows
  only that what was timed is the model.
- 8-bit is the share of the multiply-adds with constant weights whose weights have 8 bits."""


def line(result: Result) -> str:
    """All that is known of one contender."""
    facts = [
        result.ms is not None and f"{result.ms:.3f} ms",
        result.compile_seconds is not None
        and f"compiled in {result.compile_seconds:.1f} s{' (cold)' if result.is_cold else ''}",
        result.steps is not None and f"{result.steps} steps",
        result.snr_db is not None and f"{result.snr_db:.1f} dB",
        result.weighted_share is not None and f"{result.weighted_share:.1%} in 8 bits",
        result.error,
    ]
    return f"{_name(result)}: {', '.join(x for x in facts if x)}"


def markdown(results: Sequence[Result]) -> str:
    paragraphs = []
    for model in dict.fromkeys(x.model for x in results):
        paragraphs += [
            f"### {MODELS[model].title}",
            _table([x for x in results if x.model == model]),
        ]
    cold = [_cold_line(x) for x in results if x.is_cold and x.steps]
    errors = [f"- {_name(x)}: {x.error}" for x in results if x.error]
    return "\n\n".join([*paragraphs, "### Notes", "\n".join([*cold, NOTES, *errors])])


def as_json(results: Sequence[Result], machine: dict[str, Any]) -> str:
    """An SNR that is not finite becomes a string ("inf", "nan"): JSON has no such numbers."""
    entries = [asdict(x) | {"ms": x.ms} for x in results]
    for entry in entries:
        if entry["snr_db"] is not None and not math.isfinite(entry["snr_db"]):
            entry["snr_db"] = str(entry["snr_db"])
    return json.dumps(machine | {"results": entries}, indent=2) + "\n"


def _name(result: Result) -> str:
    return f"{MODELS[result.model].title}, batch {result.batch}, {result.title}, {result.scheme}"


def _cold_line(result: Result) -> str:
    return (
        f"- {_name(result)} compiles and tunes in {result.compile_seconds:.1f} s "
        f"with empty caches, to {result.steps} steps."
    )


def _table(results: Sequence[Result]) -> str:
    rows = []
    for title, scheme in dict.fromkeys((x.title, x.scheme) for x in results):
        batches = [x for x in results if (x.title, x.scheme) == (title, scheme)]
        last = batches[-1]
        rows.append(
            {"Runtime": title, "Scheme": scheme}
            | {f"ms, batch {x.batch}": _time(x, results) for x in batches}
            | {
                "Steps": str(last.steps or ""),
                "SNR, dB": "" if last.snr_db is None else f"{last.snr_db:.1f}",
                "8-bit": "" if last.weighted_share is None else f"{last.weighted_share:.1%}",
            }
        )
    return table(rows)


def _time(result: Result, results: Sequence[Result]) -> str:
    if result.ms is None:
        return "no result"
    peers = [x.ms for x in results if x.title != QUENCH and x.batch == result.batch and x.ms]
    return f"{result.ms:.3f}" + (f" ({min(peers) / result.ms:.2f}x)" if peers else "")
