"""ONNX Runtime and OpenVINO as contenders. Their files, build costs and outputs are cached."""

import json
import sys
from pathlib import Path

import recipes
import runtimes
from contender import Job, Timer, Workload, timer_of
from environment import cache_folder, package_versions, progress, staged
from fresh_process import Command, Cost, cost_of
from models import Model
from samples import Tensors, joined, load_tensors, one_by_one, sample_count, save_tensors

# A run that is interrupted loses no more samples than these.
SAMPLES_BETWEEN_SAVES = 128


def cache_stem(recipe_name: str, model: Model, calibration_samples: int) -> Path:
    """Where a peer's files for one model are kept, less their suffixes."""
    recipe = recipes.RECIPES[recipe_name]
    versions = package_versions(recipe.runtime.packages)
    folder = cache_folder("peers/" + "-".join(f"{x}-{y}" for x, y in versions.items()))
    samples = f"-{calibration_samples}" if recipe.scheme.endswith("-static") else ""
    return folder / f"{model.name}.{model.peer_exporter}.{recipe_name}{samples}"


def build(recipe_name: str, job: Job) -> Cost:
    """Makes the job's target if it is missing. The cost is from whenever it was made."""
    cost_file = job.target.with_suffix(".build.json")
    if not (job.target.exists() and cost_file.exists()):
        progress(f"making {job.target}")
        job.target.with_suffix(".outputs.npz").unlink(missing_ok=True)
        arguments = (recipe_name, job.model.name, job.source, job.calibration, job.target)
        cost = cost_of([sys.executable, recipes.__file__, *arguments])
        with staged(cost_file) as target:
            target.write_text(json.dumps(cost._asdict()))
    return Cost(**json.loads(cost_file.read_text()))


class Peer:
    is_peer = True
    weighted_share: float | None = None

    def __init__(self, recipe_name: str, workload: Workload) -> None:
        recipe = recipes.RECIPES[recipe_name]
        model = workload.model
        self.title = recipe.title
        self.scheme = recipe.scheme
        self._workload = workload

        self.file = source = model.files[model.peer_exporter](workload.data)
        self.build_cost: Cost | None = None
        stem = cache_stem(recipe_name, model, workload.calibration_samples)
        self._outputs_file = Path(f"{stem}.outputs.npz")
        if recipe.build:
            self.file = Path(f"{stem}{recipe.runtime.suffix}")
            self.build_cost = build(
                recipe_name, Job(model, source, workload.calibration, self.file)
            )

    def outputs(self) -> Tensors:
        """Every run evaluates a prefix of the same samples, so the cache only ever grows."""
        count = self._workload.evaluation_samples
        parts = [load_tensors(self._outputs_file)] if self._outputs_file.exists() else []
        cached = sum(map(sample_count, parts))
        if cached < count:
            progress(f"running {count - cached} samples: {self.title}, {self.scheme}")
            infer = runtimes.load(self.file, self._workload.threads)
            samples = one_by_one(load_tensors(self._workload.evaluation))
            for first in range(cached, count, SAMPLES_BETWEEN_SAVES):
                for sample in samples[first : first + SAMPLES_BETWEEN_SAVES]:
                    parts.append({name: x.copy() for name, x in infer(sample).items()})
                save_tensors(self._outputs_file, joined(parts))
        return load_tensors(self._outputs_file, count)

    def timer(self, threads: int) -> Timer:
        infer = runtimes.load(self.file, threads)
        sample = load_tensors(self._workload.one)
        return timer_of(lambda: infer(sample))

    def first_result_command(self) -> Command:
        arguments = (self.file, self._workload.one, str(self._workload.threads))
        return [sys.executable, runtimes.__file__, *arguments]
