"""Measures all contenders on one model, taking turns so that a noisy spell hits them alike."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from accuracy import snr_db, top1_accuracy
from contender import Contender, Timer, Timing, Workload
from environment import progress
from fresh_process import cost_of
from samples import Tensor, load_tensors

TURN_MS = 500
MINIMUM_RUNS = 3
# OpenVINO's workers have no switch to stop spinning, so each turn waits for them to fall asleep.
PAUSE_SECONDS = 0.1
STARTUP_ROUNDS = 3


@dataclass
class Result:
    title: str
    precision: str
    is_peer: bool
    snr_db: float
    top1_accuracy: float | None
    file_bytes: int
    build_seconds: float | None
    build_peak_bytes: int | None
    startup_seconds: float = math.nan
    run_peak_bytes: int = 0
    macs: int | None = None
    round_ms: dict[int, list[float]] = field(default_factory=dict)  # by thread count
    median_ms: dict[int, float] = field(default_factory=dict)


@dataclass
class Comparison:
    model: str
    samples: int
    results: list[Result]
    ceiling_gmacs: dict[str, float]  # by precision; empty if it was not measured


@dataclass(frozen=True)
class Schedule:
    threads: Sequence[int]
    rounds: int
    measure_ceilings: Callable[[], dict[str, float]] | None


def compare(
    workload: Workload, contenders: Sequence[Contender], reference: Tensor, schedule: Schedule
) -> Comparison:
    results = [_evaluate(workload, contender, reference) for contender in contenders]
    _measure_startup(contenders, results)
    ceilings: dict[str, float] = {}
    for threads in schedule.threads:
        ceilings |= _time_in_rounds(contenders, results, threads, schedule)
    return Comparison(workload.model.name, workload.evaluation_samples, results, ceilings)


def interleaved_rounds(
    timers: Sequence[Timer], rounds: int, turn_ms: float = TURN_MS, minimum_runs: int = MINIMUM_RUNS
) -> Iterator[list[Timing]]:
    """Yields each round's timings, in the order of `timers`."""
    runs = [max(minimum_runs, round(turn_ms / timer(1).median_ms)) for timer in timers]
    for round_index in range(rounds):
        timings = {}
        for turn in range(len(timers)):
            index = (round_index + turn) % len(timers)  # another goes first in each round
            time.sleep(PAUSE_SECONDS)
            timings[index] = timers[index](runs[index])
        yield [timings[index] for index in range(len(timers))]


def _evaluate(workload: Workload, contender: Contender, reference: Tensor) -> Result:
    outputs = contender.outputs()
    per_token = not workload.model.is_classifier
    mask = load_tensors(workload.evaluation)["attention_mask"] if per_token else None
    cost = contender.build_cost
    return Result(
        title=contender.title,
        precision=contender.precision,
        is_peer=contender.is_peer,
        snr_db=snr_db(reference, outputs, mask),
        top1_accuracy=None if workload.labels is None else top1_accuracy(outputs, workload.labels),
        file_bytes=_size_with_weights(contender.file),
        build_seconds=cost.seconds if cost else None,
        build_peak_bytes=cost.peak_bytes if cost else None,
    )


def _size_with_weights(file: Path) -> int:
    parts = (file, file.with_suffix(".bin"), file.with_suffix(".onnx.data"))
    return sum(part.stat().st_size for part in parts if part.exists())


def _measure_startup(contenders: Sequence[Contender], results: list[Result]) -> None:
    progress("timing start-up")
    rounds = [
        [cost_of(contender.first_result_command()) for contender in contenders]
        for _ in range(STARTUP_ROUNDS)
    ]
    for result, costs in zip(results, zip(*rounds, strict=True), strict=True):
        result.startup_seconds = statistics.median(cost.seconds for cost in costs)
        result.run_peak_bytes = max(cost.peak_bytes for cost in costs)


def _time_in_rounds(
    contenders: Sequence[Contender], results: list[Result], threads: int, schedule: Schedule
) -> dict[str, float]:
    """Fills in the results' times. On one thread, returns the ceilings of the same rounds."""
    progress(f"timing {schedule.rounds} rounds with --threads {threads}")
    timers = [contender.timer(threads) for contender in contenders]
    ceilings: dict[str, list[float]] = {}

    for timings in interleaved_rounds(timers, schedule.rounds):
        for result, timing in zip(results, timings, strict=True):
            result.round_ms.setdefault(threads, []).append(timing.median_ms)
            result.macs = timing.macs
        if threads == 1 and schedule.measure_ceilings:
            time.sleep(PAUSE_SECONDS)
            for precision, rate in schedule.measure_ceilings().items():
                ceilings.setdefault(precision, []).append(rate)

    for result in results:
        result.median_ms[threads] = statistics.median(result.round_ms[threads])
    return {precision: statistics.median(rates) for precision, rates in ceilings.items()}
