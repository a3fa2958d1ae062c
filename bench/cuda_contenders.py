"""quench and torch.compile, each on one model at one batch size, in the GPU comparison."""

import asyncio
import json
import sys
import time
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch_peer
from accuracy import snr_db
from child_process import Child, output_of
from cuda_models import INPUT, OUTPUT, ModelFiles, repeated
from samples import load_tensors, save_tensors

QUENCH = "quench"
SCHEMES = ("bf16", "fp8", "fp8-static", "int8")
RUNS = 50
# The peers compile side by side. They give way to quench, whose tuner has a time limit.
NICENESS = 15
COMPILATIONS_AT_ONCE = 3


@dataclass(frozen=True)
class Setup:
    program: Path
    device: str
    size: str  # of the models
    scratch: Path

    def files(self, model: str) -> ModelFiles:
        return ModelFiles(self.scratch / model)


@dataclass
class Result:
    """Holds what was measured before any error."""

    model: str
    batch: int
    title: str
    scheme: str
    error: str | None = None
    compile_seconds: float | None = None
    is_cold: bool = False  # compiled first, with empty caches
    steps: int | None = None
    weighted_share: float | None = None
    snr_db: float | None = None
    turn_ms: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float | None:
        """Others' work on the GPU can only lengthen a turn."""
        return min(self.turn_ms, default=None)


class Contender(ABC):
    def __init__(self, setup: Setup, result: Result) -> None:
        self._setup = setup
        self.result = result

    @abstractmethod
    async def prepare(self) -> None: ...

    @abstractmethod
    async def time_ms(self) -> float: ...

    async def stop(self) -> None:  # noqa: B027
        """Ends any process that it keeps."""


class Quench(Contender):
    def __init__(
        self, setup: Setup, result: Result, exported: "asyncio.Task[str]", places: asyncio.Semaphore
    ) -> None:
        """The cold contender opens the `places` when it has compiled. The others wait for one."""
        super().__init__(setup, result)
        self._exported = exported
        self._places = places
        self._files = setup.files(result.model)
        stem = f"{result.scheme}-{result.batch}"
        self._file = self._files.folder / f"{stem}.qnch"
        self._inputs = self._files.folder / f"{stem}.inputs.npz"

    async def prepare(self) -> None:
        try:
            await asyncio.shield(self._exported)
            async with nullcontext() if self.result.is_cold else self._places:
                await self._compile()
        finally:
            for _ in range(COMPILATIONS_AT_ONCE if self.result.is_cold else 0):
                self._places.release()
        await self._check()

    async def time_ms(self) -> float:
        report = await self._json("bench", self._file, "--input", self._inputs, "--runs", str(RUNS))
        return float(report["median_ms"])

    async def _compile(self) -> None:
        result = self.result
        options: list[str | Path] = ["--target", self._setup.device, "--precision", "bf16"]
        options += ["--dim", f"batch={result.batch}"]
        if result.scheme != "bf16":
            options += ["--quant", result.scheme]
        if result.scheme.endswith("-static"):
            options += ["--calib", self._files.calibration]
        start = time.perf_counter()
        report = await self._json("compile", self._files.onnx, "-o", self._file, *options)
        result.compile_seconds = time.perf_counter() - start
        if result.scheme != "bf16":
            result.weighted_share = report["weighted_share"]

    async def _check(self) -> None:
        samples = load_tensors(self._files.evaluation)
        save_tensors(self._inputs, {INPUT: repeated(samples[INPUT], self.result.batch)})
        outputs = self._file.with_suffix(".outputs.npz")
        _, inspection = await asyncio.gather(
            self._json("run", self._file, "--input", self._inputs, "-o", outputs),
            self._json("inspect", self._file, "--input", self._inputs),
        )
        self.result.steps = len(inspection["steps"])
        expected = repeated(samples[OUTPUT], self.result.batch)
        self.result.snr_db = snr_db(expected, load_tensors(outputs)[OUTPUT], None)

    async def _json(self, *arguments: str | Path) -> Any:
        command = [self._setup.program, *arguments, "--json", "--quiet"]
        return json.loads(await output_of(command))


class Torch(Contender):
    def __init__(self, setup: Setup, model: str, batch: int, recipe_name: str) -> None:
        recipe = torch_peer.RECIPES[recipe_name]
        super().__init__(setup, Result(model, batch, recipe.title, recipe.scheme))
        self._job = (recipe_name, model, setup.size, str(batch), setup.device)
        self._child: Child | None = None

    async def prepare(self) -> None:
        start = time.perf_counter()
        self._child = await Child.start([sys.executable, torch_peer.__file__, *self._job], NICENESS)
        await self._child.read_line()
        self.result.compile_seconds = time.perf_counter() - start

    async def time_ms(self) -> float:
        assert self._child is not None
        self._child.write_line(str(RUNS))
        return float(await self._child.read_line())

    async def stop(self) -> None:
        if self._child:
            child, self._child = self._child, None
            await child.stop()
