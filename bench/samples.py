"""Calibration and evaluation samples, preprocessed into .npz files keyed by input name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from environment import cache_folder, progress, staged
from models import IMAGE_SIZE, TOKENS, Model

Tensor = NDArray[Any]
Tensors = dict[str, Tensor]

CALIBRATION_SAMPLES = 128

LAYOUT = f"""\
DIR holds the data, in files that split on tabs with no quoting:
  photos/labels.tsv     no header; a photograph's file name, its ImageNet class (0-999).
                        The first {CALIBRATION_SAMPLES} rows calibrate and the others evaluate.
  photos/*.jpg          the photographs, square
  sst2/train_1000.tsv   a header, then a sentence and its label (1 is positive); calibrates
  sst2/dev.tsv          the same columns; evaluates
The published figures use the development set of the NIPS 2017 adversarial competition and the
GLUE version of the Stanford Sentiment Treebank."""


@dataclass(frozen=True)
class SampleFiles:
    calibration: Path
    evaluation: Path
    one: Path  # the first evaluation sample, for timing
    labels: Path | None  # of the evaluation samples


def sample_files(model: Model, data: Path) -> SampleFiles:
    """The model's cached samples, prepared from the folder `data` if they are missing."""
    folder = cache_folder("data")
    files = SampleFiles(
        calibration=folder / f"{model.name}.calib.npz",
        evaluation=folder / f"{model.name}.eval.npz",
        one=folder / f"{model.name}.one.npz",
        labels=folder / f"{model.name}.labels.npy" if model.is_classifier else None,
    )
    if all(path is None or path.exists() for path in vars(files).values()):
        return files

    progress(f"preparing samples for {model.title}")
    read = _read_sentences if model.reads_text else _read_photos
    calibration, evaluation, labels = read(model, data)
    save_tensors(files.calibration, calibration)
    save_tensors(files.evaluation, evaluation)
    save_tensors(files.one, {name: tensor[:1] for name, tensor in evaluation.items()})
    if files.labels:
        with staged(files.labels) as target:
            np.save(target, np.array(labels, dtype=np.int64))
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


def read_table(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines() if line]


def _read_photos(model: Model, data: Path) -> tuple[Tensors, Tensors, list[int]]:
    from huggingface_hub import hf_hub_download
    from PIL import Image

    rows = read_table(data / "photos" / "labels.tsv")
    config_file = Path(hf_hub_download(model.repository, "preprocessor_config.json"))
    config = json.loads(config_file.read_text())
    mean = np.array(config["image_mean"], dtype=np.float32)
    deviation = np.array(config["image_std"], dtype=np.float32)

    pixels = np.empty((len(rows), 3, IMAGE_SIZE, IMAGE_SIZE), dtype=np.float32)
    for index, (file, _) in enumerate(rows):
        with Image.open(data / "photos" / file) as photo:
            small = photo.convert("RGB").resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)
        scaled = np.asarray(small, dtype=np.float32) / 255
        pixels[index] = ((scaled - mean) / deviation).transpose(2, 0, 1)

    (name,) = model.inputs
    labels = [int(label) for _, label in rows[CALIBRATION_SAMPLES:]]
    return {name: pixels[:CALIBRATION_SAMPLES]}, {name: pixels[CALIBRATION_SAMPLES:]}, labels


def _read_sentences(model: Model, data: Path) -> tuple[Tensors, Tensors, list[int]]:
    from transformers import AutoTokenizer

    training = read_table(data / "sst2" / "train_1000.tsv")[1:][:CALIBRATION_SAMPLES]
    development = read_table(data / "sst2" / "dev.tsv")[1:]
    tokenizer = AutoTokenizer.from_pretrained(model.repository)

    def tokenize(rows: list[list[str]]) -> Tensors:
        sentences = [sentence for sentence, _ in rows]
        encoded = tokenizer(sentences, padding="max_length", truncation=True, max_length=TOKENS)
        return {name: np.array(encoded[name], dtype=np.int64) for name in model.inputs}

    return tokenize(training), tokenize(development), [int(label) for _, label in development]
