"""Calibration and evaluation samples, preprocessed into .npz files keyed by input name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from environment import cache_folder, progress, staged

Tensor = NDArray[Any]
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Split:
    calibration: Tensors
    evaluation: Tensors
    labels: list[int] = field(default_factory=list)  # of the evaluation samples, if they have any


@dataclass(frozen=True)
class SampleFiles:
    calibration: Path
    evaluation: Path
    one: Path  # the first evaluation sample, for timing
    labels: Path


def sample_files(name: str, read: Callable[[], Split]) -> SampleFiles:
    """A model's cached samples, read first if they are missing."""
    folder = cache_folder("data")
    files = SampleFiles(
        calibration=folder / f"{name}.calib.npz",
        evaluation=folder / f"{name}.eval.npz",
        one=folder / f"{name}.one.npz",
        labels=folder / f"{name}.labels.npy",
    )
    if all(path.exists() for path in vars(files).values()):
        return files

    progress(f"preparing samples for {name}")
    split = read()
    save_tensors(files.calibration, split.calibration)
    save_tensors(files.evaluation, split.evaluation)
    save_tensors(files.one, {x: tensor[:1] for x, tensor in split.evaluation.items()})
    with staged(files.labels) as target:
        np.save(target, np.array(split.labels, dtype=np.int64))
    return files


def load_tensors(path: Path, count: int | None = None) -> Tensors:
    """The first `count` samples of an .npz file, or all of them."""
    with np.load(path) as archive:
        if count is None:
            return dict(archive)  # some may have no axis to slice
        return {name: archive[name][:count].copy() for name in archive.files}


def save_tensors(path: Path, tensors: Tensors) -> None:
    with staged(path) as target:
        np.savez(target, allow_pickle=False, **tensors)


def sample_count(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def one_by_one(tensors: Tensors) -> list[Tensors]:
    """Batches of one. ONNX Runtime's dynamic int8 gives other results in larger batches."""
    return [
        {name: tensor[index : index + 1] for name, tensor in tensors.items()}
        for index in range(sample_count(tensors))
    ]


def joined(batches: list[Tensors]) -> Tensors:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def read_table(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines() if line]
