"""One model under torch.compile, as a process that times itself whenever it is asked.

`torch_peer.py RECIPE MODEL SIZE BATCH DEVICE` compiles, and writes "ready". It then answers each
line of its standard input, a number of runs, with a line: the milliseconds of one run.
"""

# mypy: disable-error-code="import-not-found"

import fcntl
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_models import MODELS, SIZES, CudaModel, Size, first_output, repeated

# Names a file that quench and the peers lock while they time anything on the GPU.
LOCK_VARIABLE = "QUENCH_CUDA_LOCK"
# The first call compiles, the second records a CUDA graph, and the third replays it.
CALLS_UNTIL_READY = 3
# As in `quench bench`.
WARM_UP_SECONDS = 0.1
RUNS_IN_A_ROW = 10
# About 20 ms, in which the host queues a row of runs.
HEAD_START_CYCLES = 40_000_000


@dataclass(frozen=True)
class Recipe:
    title: str
    scheme: str
    mode: str
    quantize: Callable[[Any], None] | None = None
    compile_threads: int = 1

    def suits(self, model: CudaModel) -> bool:
        """torchao quantizes no 2-D convolution, and max-autotune takes many minutes on them."""
        return not model.is_convolutional or (not self.quantize and self.mode != "max-autotune")


def _torchao_fp8(module: Any) -> None:
    from torchao import quantization

    config = quantization.Float8DynamicActivationFloat8WeightConfig(
        granularity=quantization.PerRow()
    )
    quantization.quantize_(module, config, _is_in_a_block)


def _torchao_int8(module: Any) -> None:
    from torchao import quantization

    config = quantization.Int8DynamicActivationInt8WeightConfig()
    quantization.quantize_(module, config, _is_in_a_block)


def _is_in_a_block(layer: Any, name: str) -> bool:
    """A classifier has one row for each sample, and torchao's int8 refuses fewer than 17."""
    import torch

    return isinstance(layer, torch.nn.Linear) and name != "classifier"


RECIPES = {
    "reduce-overhead": Recipe("torch.compile, reduce-overhead", "bf16", "reduce-overhead"),
    "max-autotune": Recipe(
        "torch.compile, max-autotune", "bf16", "max-autotune", compile_threads=4
    ),
    "torchao-fp8": Recipe("torch.compile with torchao", "fp8", "reduce-overhead", _torchao_fp8),
    "torchao-int8": Recipe("torch.compile with torchao", "int8", "reduce-overhead", _torchao_int8),
}


class _Turn:
    """Keeps other processes from timing. Turns may nest."""

    def __init__(self) -> None:
        self._is_held = False

    @contextmanager
    def taken(self) -> Iterator[None]:
        if self._is_held:
            yield
            return
        with Path(os.environ[LOCK_VARIABLE]).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._is_held = True
            try:
                yield
            finally:
                self._is_held = False
                # Closing would not do, if a worker was forked meanwhile.
                fcntl.flock(file, fcntl.LOCK_UN)


def _compile(
    recipe: Recipe, model: CudaModel, size: Size, batch: int, device: str
) -> Callable[[], object]:
    import torch

    with torch.device(device):
        module = model.module(size).to(torch.bfloat16)
    inputs = torch.from_numpy(repeated(model.make_samples(size, 0), batch)).to(device)
    if inputs.is_floating_point():
        inputs = inputs.to(torch.bfloat16)
    if model.is_convolutional:
        module = module.to(memory_format=torch.channels_last)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    if recipe.quantize:
        recipe.quantize(module)
    compiled = torch.compile(module, mode=recipe.mode, dynamic=False)

    def call() -> object:
        torch.compiler.cudagraph_mark_step_begin()
        return first_output(compiled(inputs))

    for _ in range(CALLS_UNTIL_READY):
        call()
    return call


def _device_ms(call: Callable[[], object]) -> float:
    """The GPU waits while the runs are queued, so that Python's time is not counted."""
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    for _ in range(RUNS_IN_A_ROW):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / RUNS_IN_A_ROW


def _host_ms(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(RUNS_IN_A_ROW):
        call()
    return 1000 * (time.perf_counter() - start) / RUNS_IN_A_ROW


def _median_ms(time_row: Callable[[], float], runs: int) -> float:
    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        time_row()
    return statistics.median(time_row() for _ in range(0, runs, RUNS_IN_A_ROW))


def _main(recipe_name: str, model: str, size: str, batch: str, device: str) -> None:
    # Whatever the libraries print goes to standard error.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    recipe = RECIPES[recipe_name]
    # Freezing folds and merges the weights, which torchao has arranged already.
    os.environ["TORCHINDUCTOR_FREEZING"] = "0" if recipe.quantize else "1"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(recipe.compile_threads)

    import torch
    from torch._inductor.runtime.benchmarking import benchmarker

    turn = _Turn()
    # All of Inductor's tuning on the GPU goes through this method.
    benchmarker.benchmark_gpu = turn.taken()(benchmarker.benchmark_gpu)
    torch.set_grad_enabled(False)
    call = _compile(recipe, MODELS[model], SIZES[size], int(batch), device)
    time_row = _host_ms if device == "cpu" else _device_ms
    print("ready", file=answers)
    for runs in sys.stdin:
        with turn.taken():
            print(_median_ms(lambda: time_row(call), int(runs)), file=answers)


if __name__ == "__main__":
    _main(*sys.argv[1:])
