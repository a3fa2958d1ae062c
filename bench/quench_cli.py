"""quench as a contender, driven through its command line. Nothing here is cached."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from contender import Timer, Timing, Workload
from environment import progress
from fresh_process import Command, Cost, cost_and_output_of, cost_of
from samples import Tensors, load_tensors


class Quench:
    title = "quench"
    is_peer = False

    def __init__(
        self,
        program: Path,
        source: Path,
        scheme: str,
        workload: Workload,
        scratch: Path,
        *flags: str | Path,
    ) -> None:
        self.scheme = scheme
        self.file = Path(tempfile.mkdtemp(dir=scratch), f"{scheme}.qnch")
        self._program = program
        self._workload = workload
        self._outputs_file = self.file.with_suffix(".npz")

        progress(f"compiling {source.name}: quench, {scheme}")
        command: list[str | Path] = [program, "compile", source, "-o", self.file]
        if scheme != "float":
            command += ["--quant", scheme, "--calib", workload.calibration]
        command += ["--threads", str(workload.threads), "--json", "--quiet", *flags]
        cost, report = cost_and_output_of(command)
        self.build_cost: Cost | None = cost
        self.report = json.loads(report)
        self.weighted_share = None if scheme == "float" else self.report["weighted_share"]

    def outputs(self) -> Tensors:
        progress(f"running {self._workload.evaluation_samples} samples: quench, {self.scheme}")
        cost_of([*self._run_command(self._workload.evaluation), "--batch", "1"])
        return load_tensors(self._outputs_file)

    def timer(self, threads: int) -> Timer:
        return bench_timer(self._program, self.file, self._workload.one, threads)

    def profile(self, threads: int, runs: int) -> Any:
        options = ("--input", self._workload.one, "--threads", str(threads), "--runs", str(runs))
        return json_of([self._program, "profile", self.file, *options, "--json", "--quiet"])

    def first_result_command(self) -> Command:
        return self._run_command(self._workload.one)

    def _run_command(self, inputs: Path) -> Command:
        files = (self.file, "--input", inputs, "-o", self._outputs_file)
        return [self._program, "run", *files, "--threads", str(self._workload.threads), "--quiet"]


def bench_timer(program: Path, file: Path, inputs: Path, threads: int) -> Timer:
    command: Command = [program, "bench", file, "--input", inputs, "--threads", str(threads)]

    def time_runs(runs: int) -> Timing:
        report = json_of([*command, "--runs", str(runs), "--json", "--quiet"])
        return Timing(report["median_ms"], report["macs"])

    return time_runs


def measure_ceilings(kernel_bench: Path) -> dict[str, float]:
    """One core's highest rate in float and int8, in billions of multiply-adds a second."""
    report = json_of([kernel_bench, "--benchmark_filter=^ceiling/", "--benchmark_format=json"])
    # Google Benchmark appends options to a name, as in ceiling/int8/real_time.
    rates = {entry["name"].split("/")[1]: entry["GMAC/s"] for entry in report["benchmarks"]}
    return {"float": rates["f32"], "int8": rates["int8"], "int8-static": rates["int8"]}


def json_of(command: Command) -> Any:
    """If the command fails, the exception's `stderr` has its message."""
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    return json.loads(result.stdout)
