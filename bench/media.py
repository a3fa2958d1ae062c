"""Model inputs from the data folder's photographs, speech and text."""

# mypy: disable-error-code="import-not-found"

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from samples import Tensor, read_table

SAMPLE_RATE = 16000


@dataclass(frozen=True)
class Scaling:
    """A model reads (pixel - mean) / deviation, for pixels from 0 to 255."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


BYTES = Scaling((0,), (1,))
UNIT = Scaling((0,), (255,))
SIGNED_UNIT = Scaling((127.5,), (127.5,))
IMAGENET = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))

# A count, a height and a width.
ImageBatch = tuple[int, int, int]


def images(folder: Path, first: int, batch: ImageBatch, scaling: Scaling) -> Tensor:
    """The folder's photographs from the `first` on, channels first."""
    from PIL import Image

    count, height, width = batch
    pixels = []
    for file in _files(folder, "*.jpg", first, count):
        with Image.open(file) as photo:
            pixels.append(photo.convert("RGB").resize((width, height), Image.Resampling.BILINEAR))
    return channels_first(pixels, scaling)


def channels_first(photos: list[Any], scaling: Scaling) -> Tensor:
    scaled = (np.array(photos) - np.array(scaling.mean)) / np.array(scaling.deviation)
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), dtype=np.float32)


def speech(data: Path, first: int, count: int, length: int) -> Tensor:
    """`length` samples of each of `count` clips. A clip that is too short is repeated."""
    import soundfile

    files = _files(data / "speech", "*.flac", first, count)
    return np.stack([np.resize(soundfile.read(x, dtype="float32")[0], length) for x in files])


def transcripts(data: Path, first: int, count: int) -> list[str]:
    """What is said in the same clips of `speech`."""
    texts = {row[0]: row[-1] for row in read_table(data / "speech" / "transcripts.tsv")}
    return [texts[file.name] for file in _files(data / "speech", "*.flac", first, count)]


def sentences(data: Path, first: int, count: int) -> list[str]:
    return [row[0] for row in read_table(data / "sst2" / "dev.tsv")[1:][first : first + count]]


def noise(seed: int, shape: tuple[int, ...], deviation: float = 1) -> Tensor:
    return np.random.default_rng(seed).normal(0, deviation, shape).astype(np.float32)


def _files(folder: Path, pattern: str, first: int, count: int) -> list[Path]:
    files = sorted(folder.glob(pattern))
    if len(files) < first + count:
        raise FileNotFoundError(f"{folder} has {len(files)} {pattern} files of {first + count}")
    return files[first : first + count]
