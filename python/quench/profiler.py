"""Where a model's time goes."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from quench import _core
from quench.errors import UsageError
from quench.model import Model, StrPath
from quench.reports import Step
from quench.samples import record_of

# The compiled part records into one trace at a time.
_in_use = threading.Lock()


@dataclass(frozen=True)
class StepProfile:
    """One step, as a mean for one run. The last two are its rates over the machine's ceilings."""

    step: Step
    kind: str
    calls: float
    microseconds: float
    share: float
    gmacs_per_second: float
    gigabytes_per_second: float
    share_of_arithmetic: float | None
    share_of_bandwidth: float | None


@dataclass(frozen=True)
class StepGroup:
    """A kind of step, or a module with its parts. `steps` are places in Profile.steps."""

    name: str
    depth: int
    steps: list[int]
    microseconds: float
    share: float


@dataclass(frozen=True)
class Profile:
    """Of one model. Printing it gives the tables of `quench profile`."""

    machine: str
    threads: int
    runs: int
    steps_ms: float
    run_ms: float
    ceiling_gmacs_per_second: dict[str, float]
    ceiling_gigabytes_per_second: float
    steps: list[StepProfile] = field(repr=False)
    kinds: list[StepGroup] = field(repr=False)
    modules: list[StepGroup] = field(repr=False)
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def _profile_of(found: dict[str, Any]) -> Profile:
    steps = [StepProfile(**step | {"step": Step(**step["step"])}) for step in found["steps"]]
    groups = {key: [StepGroup(**group) for group in found[key]] for key in ("kinds", "modules")}
    found.update(groups, steps=steps)
    return Profile(**found)


def profile(
    model: Model, inputs: Any = None, *, runs: int | None = None, trace: StrPath | None = None
) -> Profile:
    """Times each step after warming up: by default on generated inputs, for two seconds.

    `trace` names a file for a few of the runs, which Perfetto opens.
    """
    if not isinstance(model, Model):
        raise UsageError("profile() takes a model from quench.compile() or quench.load()")
    record = None if inputs is None else record_of(inputs, model.inputs)
    runs_traced = _core.Trace()
    found = model._core.profile(record, runs, runs_traced)
    if trace is not None:
        runs_traced.write(trace)
    return _profile_of(found)


class Profiler:
    """Records the runs of every model, on any thread, while it is open.

        with quench.Profiler(wait=1, warmup=1, active=3, on_ready=report) as profiler:
            for batch in loader:
                model(batch)
                profiler.step()

    Args:
        wait: The steps at the start of each cycle in which nothing is recorded.
        warmup: The steps after those, which are recorded and thrown away.
        active: The steps after those, which are kept. By default all until it is closed.
        repeat: The number of cycles; 0 for no end.
        on_ready: Called with the profiler after each cycle, also one that closing cuts short.
    """

    def __init__(
        self,
        *,
        wait: int = 0,
        warmup: int = 0,
        active: int | None = None,
        repeat: int = 0,
        on_ready: Callable[["Profiler"], object] | None = None,
    ) -> None:
        if min(wait, warmup, repeat) < 0 or (active is not None and active < 1):
            raise UsageError(
                "wait, warmup and repeat cannot be negative, and active must be positive"
            )
        self._wait, self._first_active = wait, wait + warmup
        self._length = None if active is None else wait + warmup + active
        self._repeat = repeat
        self._on_ready = on_ready
        self._is_open = False
        self._place = 0
        self._trace = self._before = _core.Trace()
        self.cycles = 0
        """How many have ended."""

    def __enter__(self) -> "Profiler":
        if not _in_use.acquire(blocking=False):
            raise UsageError("another quench.Profiler is open")
        self._is_open = True
        self._place = self.cycles = 0
        self._begin_step()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        _core.record_in(None)
        self._is_open = False
        _in_use.release()
        has_ended_a_step = self._place > self._first_active or self._length is None
        if error_type is None and self._is_in_cycle() and has_ended_a_step:
            self._end_cycle()

    def step(self) -> None:
        """Ends a step of the schedule."""
        if not self._is_open:
            raise UsageError("step() is for an open profiler: with quench.Profiler() as profiler")
        self._place += 1
        if self._place == self._length and self._is_in_cycle():
            _core.record_in(None)
            self._end_cycle()
        self._begin_step()

    def profiles(self) -> list[Profile]:
        """Of the latest cycle that has a run, one for each model."""
        return [_profile_of(found) for found in self._latest().profiles()]

    def write_trace(self, path: StrPath) -> None:
        """Writes that cycle as JSON that Perfetto opens."""
        self._latest().write(path)

    def _latest(self) -> _core.Trace:
        return self._trace if self._trace.runs else self._before

    def _is_in_cycle(self) -> bool:
        return self._repeat == 0 or self.cycles < self._repeat

    def _begin_step(self) -> None:
        if not self._is_in_cycle() or self._place < self._wait:
            _core.record_in(None)
        elif self._place < self._first_active:
            _core.record_in(_core.Trace())
        elif self._place == self._first_active:
            self._before, self._trace = self._latest(), _core.Trace()
            _core.record_in(self._trace)

    def _end_cycle(self) -> None:
        self._place = 0
        self.cycles += 1
        if self._on_ready is not None:
            self._on_ready(self)
