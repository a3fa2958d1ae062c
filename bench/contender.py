"""What the comparison asks of quench and of each peer."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fresh_process import Command, Cost
from models import Model
from samples import Tensor, Tensors

# quench's names. A peer's recipe has that of the scheme most like it.
SCHEMES = ("float", "int8", "int8-static", "int8-weight", "fp8", "fp8-static")


@dataclass(frozen=True)
class Workload:
    """One model and its samples, the same for every contender."""

    model: Model
    data: Path
    calibration: Path
    calibration_samples: int
    evaluation: Path
    evaluation_samples: int
    labels: Tensor | None
    one: Path
    threads: int  # for everything but the timed rounds, which set their own


@dataclass(frozen=True)
class Job:
    """A peer's file to make."""

    model: Model
    source: Path
    calibration: Path
    target: Path
    fixes_sizes: bool = True


# For the searches that are given labels, which lie beside their calibration file.
MAX_DROP_POINTS = 1.0


def labels_beside(calibration: Path) -> Path:
    return calibration.with_suffix(".labels.npy")


@dataclass(frozen=True)
class Timing:
    median_ms: float
    macs: int | None = None  # multiply-adds executed per run, where the runtime tells


# A call that takes this long gains nothing from what the last left in the caches.
SELF_WARMING_SECONDS = 0.1

# Warms up, then times this many runs of one sample.
Timer = Callable[[int], Timing]


def timer_of(call: Callable[[], object], warm_up_seconds: float = 0) -> Timer:
    seconds: list[float] = []

    def time_runs(runs: int) -> Timing:
        warm = time.perf_counter() + warm_up_seconds
        if min(seconds, default=0) < SELF_WARMING_SECONDS:
            call()
        while time.perf_counter() < warm:
            call()
        seconds.clear()
        for _ in range(runs):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        return Timing(1000 * statistics.median(seconds))

    return time_runs


class Contender(Protocol):
    """A model that is built and ready to run."""

    title: str
    scheme: str
    is_peer: bool
    file: Path
    build_cost: Cost | None
    # Of the multiply-adds with constant weights, those in 8 bits, where the tool tells.
    weighted_share: float | None

    def outputs(self) -> Tensors:
        """The model's outputs for each evaluation sample, run in batches of one."""

    def timer(self, threads: int) -> Timer: ...

    def first_result_command(self) -> Command:
        """A process that loads the model, runs one sample and exits."""
