"""ONNX Runtime and OpenVINO as contenders. Their files, build costs and outputs are cached."""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import recipes
import runtimes
from contender import Timer, Timing, Workload
from environment import cache_folder, package_versions, progress, staged
from fresh_process import Command, Cost, cost_of
from models import onnx_file
from samples import Tensor, load_tensors, one_by_one


class Peer:
    is_peer = True

    def __init__(self, recipe_name: str, workload: Workload) -> None:
        recipe = recipes.RECIPES[recipe_name]
        model = workload.model
        self.title = recipe.title
        self.precision = recipe.precision
        self._workload = workload

        versions = "-".join(f"{x}-{y}" for x, y in package_versions(recipe.packages).items())
        folder = cache_folder(f"peers/{versions}")
        stem = f"{model.name}.{model.peer_exporter}.{recipe_name}"
        if recipe.calibrates:
            stem += f"-{workload.calibration_samples}"
        self._outputs_file = folder / f"{stem}.outputs.npy"

        source = onnx_file(model, model.peer_exporter)
        self.file = source
        self.build_cost: Cost | None = None
        if recipe.build:
            self.file = folder / f"{stem}{recipe.suffix}"
            self.build_cost = self._build(recipe_name, source, folder / f"{stem}.cost.json")

    def _build(self, recipe_name: str, source: Path, cost_file: Path) -> Cost:
        if not (self.file.exists() and cost_file.exists()):
            progress(f"making {self.file}")
            self._outputs_file.unlink(missing_ok=True)
            job = (self._workload.model.name, source, self._workload.calibration, self.file)
            cost = cost_of([sys.executable, recipes.__file__, recipe_name, *job])
            with staged(cost_file) as target:
                target.write_text(json.dumps(cost._asdict()))
        return Cost(**json.loads(cost_file.read_text()))

    def outputs(self) -> Tensor:
        """Every run evaluates a prefix of the same samples, so the cache only ever grows."""
        count = self._workload.evaluation_samples
        parts = [np.load(self._outputs_file)] if self._outputs_file.exists() else []
        cached = sum(len(part) for part in parts)
        if cached < count:
            progress(f"running {count - cached} samples: {self.title}, {self.precision}")
            infer = runtimes.load(self.file, self._workload.threads)
            samples = one_by_one(load_tensors(self._workload.evaluation))
            parts += [infer(sample).copy() for sample in samples[cached:]]
            with staged(self._outputs_file) as target:
                np.save(target, np.concatenate(parts))
        outputs: Tensor = np.concatenate(parts)
        return outputs[:count]

    def timer(self, threads: int) -> Timer:
        infer = runtimes.load(self.file, threads)
        sample = load_tensors(self._workload.one)

        def time_runs(runs: int) -> Timing:
            infer(sample)
            seconds = []
            for _ in range(runs):
                start = time.perf_counter()
                infer(sample)
                seconds.append(time.perf_counter() - start)
            return Timing(1000 * statistics.median(seconds))

        return time_runs

    def first_result_command(self) -> Command:
        arguments = (self.file, self._workload.one, str(self._workload.threads))
        return [sys.executable, runtimes.__file__, *arguments]
