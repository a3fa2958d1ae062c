"""Compiles one float model, checks it against ONNX Runtime, and times it beside the peers."""

import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from agreement import DisagreementError, check_agreement
from contender import Timer
from environment import progress
from float_model import FloatModel, RefusedModel, input_files
from float_peers import OnnxRuntime, OpenVino, Settings
from measure import interleaved_rounds
from quench_cli import bench_timer, json_of
from samples import Tensors, load_tensors

QUENCH = "quench"
# Short, because there are two dozen models.
TURN_MS = 100
MINIMUM_RUNS = 2


@dataclass(frozen=True)
class Job:
    program: Path
    data: Path
    tune: str
    threads: Sequence[int]
    rounds: int  # with none, nothing is timed


@dataclass
class FloatResult:
    """Holds what was measured before any error."""

    model: str
    error: str | None = None
    refusal: str | None = None  # the operator that quench named, in a model that it must refuse
    shapes: list[dict[str, list[int]]] = field(default_factory=list)  # by case, then input name
    snr_db: list[float] = field(default_factory=list)  # by case, of the worst float output
    steps: int | None = None
    reference_steps: int | None = None
    onnxruntime_settings: Settings | None = None
    # By thread count, then runtime.
    round_ms: dict[int, dict[str, list[float]]] = field(default_factory=dict)

    def median_ms(self, threads: int, runtime: str) -> float | None:
        rounds = self.round_ms.get(threads, {}).get(runtime)
        return statistics.median(rounds) if rounds else None

    def speedup(self, threads: int, peer: str) -> float | None:
        ours, theirs = self.median_ms(threads, QUENCH), self.median_ms(threads, peer)
        return theirs / ours if ours and theirs else None


def measure(model: FloatModel | RefusedModel, job: Job) -> FloatResult:
    """A failure, of quench or of anything else, is recorded in the result."""
    result = FloatResult(model.name)
    with tempfile.TemporaryDirectory(prefix="quench-bench-") as folder:
        file = Path(folder) / "model.qnch"
        try:
            if isinstance(model, RefusedModel):
                _check_refusal(model, job, file, result)
            else:
                _check_and_time(model, job, file, result)
        except subprocess.CalledProcessError as error:
            result.error = f"quench {error.cmd[1]}: {_message(error)}"
        except DisagreementError as error:
            result.error = f"on input {len(result.snr_db) + 1}, {error}"
        except Exception as error:  # the exporters and peers have no common type of error
            result.error = f"{type(error).__name__}: {error}"
    return result


def _message(error: subprocess.CalledProcessError) -> str:
    return " ".join(error.stderr.split()) or f"exit status {error.returncode}"


def _quench(job: Job, *arguments: str | Path) -> list[str | Path]:
    return [job.program, *arguments, "--threads", str(max(job.threads)), "--json", "--quiet"]


def _check_refusal(model: RefusedModel, job: Job, file: Path, result: FloatResult) -> None:
    try:
        json_of(_quench(job, "compile", model.onnx_file(job.data), "-o", file))
    except subprocess.CalledProcessError as error:
        if error.returncode != 1 or model.operator not in error.stderr:
            raise
        result.refusal = model.operator
    else:
        result.error = f"it compiles, though it uses {model.operator}"


def _check_and_time(model: FloatModel, job: Job, file: Path, result: FloatResult) -> None:
    source = model.onnx_file(job.data)
    inputs = input_files(model, job.data)
    result.shapes = [_shapes(load_tensors(x)) for x in inputs]

    progress(f"compiling {model.name}")
    json_of(_quench(job, "compile", source, "-o", file, "--tune", job.tune))
    onnxruntime = OnnxRuntime(model, source, inputs)
    outputs = file.with_name("outputs.npz")
    for case, reference in zip(inputs, onnxruntime.outputs(), strict=True):
        json_of(_quench(job, "run", file, "--input", case, "-o", outputs))
        result.snr_db.append(
            check_agreement(reference, load_tensors(outputs), detects=model.detects)
        )

    steps = json_of(_quench(job, "inspect", file, *_shape_options(result.shapes[0])))["steps"]
    result.steps = len(steps)
    result.reference_steps = sum(step["kernel"] == "reference" for step in steps)
    if not job.rounds:
        return

    result.onnxruntime_settings = onnxruntime.best_settings()
    runtimes: dict[str, Callable[[int], Timer]] = {
        QUENCH: partial(bench_timer, job.program, file, inputs[0]),
        OnnxRuntime.title: onnxruntime.timer,
    }
    if model.openvino:
        runtimes[OpenVino.title] = OpenVino(source, inputs).timer
    for threads in job.threads:
        progress(f"timing {job.rounds} rounds with --threads {threads}")
        timers = [make_timer(threads) for make_timer in runtimes.values()]
        rounds = list(interleaved_rounds(timers, job.rounds, TURN_MS, MINIMUM_RUNS))
        result.round_ms[threads] = {
            title: [timings[index].median_ms for timings in rounds]
            for index, title in enumerate(runtimes)
        }


def _shapes(tensors: Tensors) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in tensors.items()}


def _shape_options(shapes: dict[str, list[int]]) -> list[str]:
    return [f"--shape={name}={'x'.join(map(str, x))}" for name, x in shapes.items() if x]
