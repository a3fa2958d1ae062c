"""Reads the data folder into calibration and evaluation samples, as each model wants them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from media import IMAGENET, UNIT, Scaling, channels_first
from samples import Split, Tensor, Tensors, read_table

CALIBRATION_SAMPLES = 128
TOKENS = 64
IMAGE_SIZE = 224
# The left, top, right and bottom of a photograph's crops, as shares of its sides.
CROPS = (
    (0, 0, 1, 1),
    (0, 0, 0.75, 0.75),
    (0.25, 0.25, 1, 1),
    (0.25, 0, 1, 0.75),
    (0, 0.25, 0.75, 1),
)

LAYOUT = f"""\
DIR holds the data, in files that split on tabs with no quoting:
  photos/labels.tsv     no header; a photograph's file name, its ImageNet class (0-999).
                        The first {CALIBRATION_SAMPLES} rows calibrate and the others evaluate.
  photos/*.jpg          the photographs, square
  sst2/train_1000.tsv   a header, then a sentence and its label (1 is positive); calibrates
  sst2/dev.tsv          the same columns; evaluates
  coco/*.jpg            for the detectors. In order of name, the first, third and so on calibrate
                        and the others evaluate. Each is used whole and as four crops, and each
                        of those also mirrored.
  onnx_wild/fastestdet/model.onnx   example/onnx-runtime/FastestDet.onnx of dog-qiuqiu/FastestDet
A model needs only its own files. The published figures use the development set of the NIPS 2017
adversarial competition, the GLUE version of the Stanford Sentiment Treebank, and 12 photographs
of COCO's val2017."""


def labelled_photos(repository: str, data: Path) -> Split:
    from huggingface_hub import hf_hub_download
    from PIL import Image

    rows = read_table(data / "photos" / "labels.tsv")
    config = json.loads(Path(hf_hub_download(repository, "preprocessor_config.json")).read_text())
    mean = np.array(config["image_mean"], dtype=np.float32)
    deviation = np.array(config["image_std"], dtype=np.float32)
    # Some models see only the middle of a photograph.
    side = round(IMAGE_SIZE / config.get("crop_pct", 1))
    middle = slice((side - IMAGE_SIZE) // 2, (side + IMAGE_SIZE) // 2)

    pixels = np.empty((len(rows), 3, IMAGE_SIZE, IMAGE_SIZE), dtype=np.float32)
    for index, (file, _) in enumerate(rows):
        with Image.open(data / "photos" / file) as photo:
            small = photo.convert("RGB").resize((side, side), Image.Resampling.BILINEAR)
        scaled = np.asarray(small, dtype=np.float32)[middle, middle] / 255
        pixels[index] = ((scaled - mean) / deviation).transpose(2, 0, 1)

    return Split(
        calibration={"pixel_values": pixels[:CALIBRATION_SAMPLES]},
        evaluation={"pixel_values": pixels[CALIBRATION_SAMPLES:]},
        labels=[int(label) for _, label in rows[CALIBRATION_SAMPLES:]],
    )


def labelled_sentences(repository: str, inputs: Sequence[str], data: Path) -> Split:
    from transformers import AutoTokenizer

    training = read_table(data / "sst2" / "train_1000.tsv")[1:][:CALIBRATION_SAMPLES]
    development = read_table(data / "sst2" / "dev.tsv")[1:]
    tokenizer = AutoTokenizer.from_pretrained(repository)

    def tokenize(rows: list[list[str]]) -> Tensors:
        sentences = [sentence for sentence, _ in rows]
        encoded = tokenizer(sentences, padding="max_length", truncation=True, max_length=TOKENS)
        return {name: np.array(encoded[name], dtype=np.int64) for name in inputs}

    return Split(tokenize(training), tokenize(development), [int(x) for _, x in development])


def detr_scenes(data: Path) -> Split:
    calibration, evaluation = (
        {"pixel_values": pixels, "pixel_mask": np.ones_like(pixels[:, 0], dtype=np.int64)}
        for pixels in _scenes(data, 320, 416, IMAGENET)
    )
    return Split(calibration, evaluation)


def fastestdet_scenes(data: Path) -> Split:
    """The model was trained on OpenCV's order of colours: blue, green, red."""
    calibration, evaluation = (
        {"input.1": np.ascontiguousarray(pixels[:, ::-1])}
        for pixels in _scenes(data, 352, 352, UNIT)
    )
    return Split(calibration, evaluation)


def _scenes(data: Path, height: int, width: int, scaling: Scaling) -> list[Tensor]:
    """Pixels to calibrate and to evaluate. Any run of samples goes through all the photographs."""
    files = sorted((data / "coco").glob("*.jpg"))
    if len(files) < 2:
        raise FileNotFoundError(f"{data / 'coco'} needs at least two *.jpg files")
    halves = []
    for half in (files[0::2], files[1::2]):
        views = zip(*(_views(file, height, width) for file in half), strict=True)
        halves.append(channels_first([image for view in views for image in view], scaling))
    return halves


def _views(file: Path, height: int, width: int) -> list[Any]:
    from PIL import Image

    with Image.open(file) as photo:
        whole = photo.convert("RGB")
    boxes = (np.array(CROPS) * (whole.size * 2)).tolist()
    crops = [whole.resize((width, height), Image.Resampling.BILINEAR, tuple(x)) for x in boxes]
    return crops + [crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for crop in crops]
