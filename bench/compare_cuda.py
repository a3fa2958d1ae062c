"""Times quench on a GPU beside torch.compile and torchao, and prints Markdown tables.

Contenders compile side by side, and take turns to time anything on the GPU. Each is timed and
reported on standard error as soon as it is ready, and again in rounds when all are. One that fails
or is late is reported as such. The exit status is 1 if that happens to quench.
"""

import argparse
import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cuda_models
import cuda_report
import environment
from child_process import ChildError, output_of
from command_line import parse_with_paths, positive, run_command
from cuda_contenders import QUENCH, SCHEMES, Contender, Quench, Result, Setup, Torch
from cuda_models import MODELS, SIZES
from torch_peer import LOCK_VARIABLE, RECIPES

# Of the time limit. The rest is for the rounds.
SHARE_FOR_COMPILING = 0.85
# The scheme that takes longest to compile.
COLD_SCHEME = "fp8-static"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="default: all")
    add("--batches", nargs="+", type=positive, default=[1, 64], metavar="N", help="default 1 64")
    add("--schemes", nargs="*", choices=SCHEMES, default=list(SCHEMES), help="default: all")
    add("--peers", nargs="*", choices=RECIPES, default=list(RECIPES), help="default: all")
    add("--rounds", type=positive, default=2, metavar="N", help="default 2")
    add("--seconds", type=positive, default=1800, metavar="N", help="time limit; default 1800")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is to try this script")
    add("--size", choices=SIZES, default="full", help="of the models; tiny is to try this script")
    arguments = parse_with_paths(parser)
    for name in ("models", "batches", "schemes", "peers"):
        setattr(arguments, name, list(dict.fromkeys(getattr(arguments, name))))
    return arguments


def describe_machine(device: str) -> dict[str, Any]:
    hardware = environment.hardware_name()
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0"]
        try:
            gpu = subprocess.run(query, capture_output=True, text=True, check=True).stdout
        except (FileNotFoundError, subprocess.CalledProcessError):
            sys.exit("error: nvidia-smi finds no GPU")
        hardware = f"{gpu.strip().replace(', ', ', driver ')}; {hardware}"
    packages = ("torch", "torchao", "triton", "torchvision", "transformers")
    return {"hardware": hardware, "versions": environment.package_versions(packages)}


def start_export(model: str, setup: Setup) -> "asyncio.Task[str]":
    folder = setup.files(model).folder
    folder.mkdir()
    command = [sys.executable, cuda_models.__file__, model, setup.size, str(folder)]
    return asyncio.create_task(output_of(command))


def make_contenders(arguments: argparse.Namespace, setup: Setup) -> list[Contender]:
    """Also starts the exports that quench waits for."""
    contenders: list[Contender] = []
    places = asyncio.Semaphore(0)
    for model in arguments.models:
        if arguments.schemes:
            exported = start_export(model, setup)
            for scheme in arguments.schemes:
                # Convolutions are quantized with static scales only.
                if MODELS[model].is_convolutional and scheme in ("fp8", "int8"):
                    continue
                results = [Result(model, batch, QUENCH, scheme) for batch in arguments.batches]
                contenders += [Quench(setup, result, exported, places) for result in results]
        for recipe in arguments.peers:
            if RECIPES[recipe].suits(MODELS[model]):
                contenders += [Torch(setup, model, batch, recipe) for batch in arguments.batches]
    if ours := [x.result for x in contenders if x.result.title == QUENCH]:
        next((x for x in ours if x.scheme == COLD_SCHEME), ours[0]).is_cold = True
    return contenders


async def attempt(contender: Contender, work: Awaitable[None]) -> None:
    """A failure is recorded in the result."""
    try:
        await work
    except Exception as error:  # whatever it is, the others' results must not be lost
        if isinstance(error, ChildError):
            environment.progress(error.log[-1500:])
        contender.result.error = str(error) if isinstance(error, ChildError) else repr(error)
        await contender.stop()


async def take_turn(contender: Contender) -> None:
    contender.result.turn_ms.append(await contender.time_ms())


async def enter(contender: Contender, seconds: float, report: Callable[[Result], None]) -> None:
    async def prepare_and_time() -> None:
        await contender.prepare()
        await take_turn(contender)

    try:
        await asyncio.wait_for(attempt(contender, prepare_and_time()), seconds)
    except asyncio.TimeoutError:
        contender.result.error = f"not ready within {seconds:.0f} s"
        await contender.stop()
    report(contender.result)


async def time_in_rounds(contenders: Sequence[Contender], rounds: int) -> None:
    """One at a time, with nothing else running."""
    in_order = sorted(contenders, key=lambda x: (x.result.batch, x.result.model))
    for index in range(rounds):
        environment.progress(f"round {index + 1} of {rounds}")
        for contender in in_order:
            if not contender.result.error:
                await attempt(contender, take_turn(contender))


async def compete(arguments: argparse.Namespace, setup: Setup, results: list[Result]) -> None:
    start = time.monotonic()
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    contenders = make_contenders(arguments, setup)
    results += [contender.result for contender in contenders]

    def report(result: Result) -> None:
        environment.progress(f"{time.monotonic() - start:4.0f} s  {cuda_report.line(result)}")

    try:
        seconds = SHARE_FOR_COMPILING * arguments.seconds
        await asyncio.gather(*(enter(x, seconds, report) for x in contenders))
        seconds = arguments.seconds - (time.monotonic() - start)
        await asyncio.wait_for(time_in_rounds(contenders, arguments.rounds), seconds)
    except asyncio.TimeoutError:
        environment.progress("the time limit cuts the rounds short")
    finally:
        await asyncio.gather(*(contender.stop() for contender in contenders))


def run(arguments: argparse.Namespace) -> None:
    environment.disable_telemetry()
    machine = describe_machine(arguments.device)
    versions = ", ".join(f"{package} {x}" for package, x in machine["versions"].items())
    print(f"Hardware: {machine['hardware']}.\nVersions: {versions}.\n", flush=True)
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="quench-bench-") as folder:
        os.environ[LOCK_VARIABLE] = f"{folder}/lock"
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        os.environ["OMP_NUM_THREADS"] = "2"  # PyTorch's idle workers would take others' CPU time
        setup = Setup(arguments.quench.absolute(), arguments.device, arguments.size, Path(folder))
        # An interrupted run still prints what it has.
        with suppress(asyncio.CancelledError, KeyboardInterrupt):
            asyncio.run(compete(arguments, setup, results))
        print(cuda_report.markdown(results), flush=True)
        if arguments.json:
            arguments.json.write_text(cuda_report.as_json(results, machine))
    if any(x.title == QUENCH and (x.error or x.ms is None) for x in results):
        sys.exit(1)


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
