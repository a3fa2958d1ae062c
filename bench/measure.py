"""Measures all contenders on one model, taking turns so that a noisy spell hits them alike."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from accuracy import Estimate, snr_db, top1_accuracy, top1_drop
from contender import Contender, Timer, Timing, Workload
from environment import progress
from fresh_process import Cost, cost_of
from samples import Tensors, load_tensors

TURN_MS = 200
MINIMUM_RUNS = 3
# OpenVINO's workers have no switch to stop spinning, so each turn waits for them to fall asleep.
PAUSE_SECONDS = 0.1
STARTUP_ROUNDS = 3


@dataclass
class Result:
    title: str
    scheme: str
    is_peer: bool
    file_bytes: int
    build_cost: Cost | None
    weighted_share: float | None
    snr_db: dict[str, float] = field(default_factory=dict)  # by output
    top1_accuracy: Estimate | None = None
    top1_drop: Estimate | None = None
    startup_seconds: float | None = None
    run_peak_bytes: int | None = None
    macs: int | None = None
    round_ms: dict[int, list[float]] = field(default_factory=dict)  # by thread count
    median_ms: dict[int, float] = field(default_factory=dict)


@dataclass
class Comparison:
    model: str
    samples: int
    results: list[Result]
    ceiling_gmacs: dict[str, float]  # by scheme; empty if it was not measured


@dataclass(frozen=True)
class Schedule:
    threads: Sequence[int]  # with none, nothing is timed in rounds
    rounds: int
    times_startup: bool
    measure_ceilings: Callable[[], dict[str, float]] | None


def compare(
    workload: Workload,
    contenders: Sequence[Contender],
    reference: Tensors | None,
    schedule: Schedule,
) -> Comparison:
    """Without the reference's outputs, accuracy is left out."""
    results = [_describe(contender) for contender in contenders]
    if reference is not None:
        for contender, result in zip(contenders, results, strict=True):
            _evaluate(workload, contender.outputs(), reference, result)
    if schedule.times_startup:
        _measure_startup(contenders, results)
    ceilings: dict[str, float] = {}
    for threads in schedule.threads:
        ceilings |= _time_in_rounds(contenders, results, threads, schedule)
    samples = 0 if reference is None else workload.evaluation_samples
    return Comparison(workload.model.name, samples, results, ceilings)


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


def _describe(contender: Contender) -> Result:
    return Result(
        title=contender.title,
        scheme=contender.scheme,
        is_peer=contender.is_peer,
        file_bytes=_size_with_weights(contender.file),
        build_cost=contender.build_cost,
        weighted_share=contender.weighted_share,
    )


def _evaluate(workload: Workload, outputs: Tensors, reference: Tensors, result: Result) -> None:
    mask_input = workload.model.output_mask
    mask = load_tensors(workload.evaluation)[mask_input] if mask_input else None
    result.snr_db = {name: snr_db(x, outputs[name], mask) for name, x in reference.items()}
    if workload.labels is not None:
        result.top1_accuracy = top1_accuracy(outputs["logits"], workload.labels)
        result.top1_drop = top1_drop(reference["logits"], outputs["logits"], workload.labels)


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
            for scheme, rate in schedule.measure_ceilings().items():
                ceilings.setdefault(scheme, []).append(rate)

    for result in results:
        # A neighbour on the same core can halve the speed for seconds, and never raises it.
        result.median_ms[threads] = min(result.round_ms[threads])
    return {scheme: max(rates) for scheme, rates in ceilings.items()}
