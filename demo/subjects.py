"""What the demo runs: a model, and the inputs that calibrate, check and time it."""

import os
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = Path(__file__).with_name("sentences.txt")
TOKENS = 64
MASK = "attention_mask"

# Keyed by input name. The one array of an .npy file has no name.
Tensors = dict[str | None, NDArray[Any]]


class DemoError(Exception):
    """A failure that its message explains without a traceback."""


@dataclass(frozen=True)
class Subject:
    title: str
    model: Path
    note: str
    # Without `evaluation` or `timing`, quench generates inputs.
    calibration: Path | None = None
    evaluation: Path | None = None
    timing: Path | None = None


def minilm(folder: Path) -> Subject:
    from tokenizers import Tokenizer

    print(f"fetching {REPOSITORY}", file=sys.stderr)
    model = folder / "minilm.onnx"  # a short name for the commands that are shown
    model.unlink(missing_ok=True)
    model.symlink_to(_download("onnx/model.onnx").resolve())
    tokenizer = Tokenizer.from_file(str(_download("tokenizer.json")))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    encodings = tokenizer.encode_batch(SENTENCES.read_text(encoding="utf-8").splitlines())
    tensors: Tensors = {
        "input_ids": np.array([x.ids for x in encodings], dtype=np.int64),
        MASK: np.array([x.attention_mask for x in encodings], dtype=np.int64),
        "token_type_ids": np.array([x.type_ids for x in encodings], dtype=np.int64),
    }
    return _with_held_out_samples(REPOSITORY, model, tensors, "sentence", folder)


def users_model(model: Path, data: Path | None, folder: Path) -> Subject:
    for path in (model, data):
        if path and not path.exists():
            raise DemoError(f"{path} does not exist")
    if data is None:
        note = (
            "The inputs are generated, and accuracy on random inputs is only a rough guide.\n"
            "For a figure to rely on, give real inputs: make demo MODEL=... DATA=inputs.npz"
        )
        return Subject(str(model), model, note)

    tensors = _read(data) if data.suffix in (".npz", ".npy") else {}
    counts = {len(tensor) if tensor.ndim else 0 for tensor in tensors.values()}
    if len(counts) == 1 and min(counts) > 1:
        return _with_held_out_samples(str(model), model, tensors, "sample", folder)

    # One sample, or a form that only quench reads: nothing can be set aside for calibration.
    timing = None if data.is_dir() else data
    note = f"Not calibrated. Checked on {data}, timed on {'it' if timing else 'generated inputs'}."
    return Subject(str(model), model, note, evaluation=data, timing=timing)


def _with_held_out_samples(
    title: str, model: Path, tensors: Tensors, noun: str, folder: Path
) -> Subject:
    """Calibrates on every fourth sample, so that sorted data is covered, and checks on the rest."""
    indices = np.arange(len(next(iter(tensors.values()))))
    calibrating, evaluating = indices[indices % 4 == 0], indices[indices % 4 != 0]
    return Subject(
        title,
        model,
        note=f"Of {len(indices)} {noun}s, {len(calibrating)} calibrated int8 and the other "
        f"{len(evaluating)} checked it. The time is for one call.",
        calibration=_write(folder / "calibration", tensors, calibrating),
        evaluation=_write(folder / "evaluation", tensors, evaluating),
        timing=_write(folder / "timing", tensors, evaluating[:1]),
    )


def _download(file: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, file))
    except Exception as error:  # the client's HTTP library, and so its errors, vary by version
        raise DemoError(
            f"cannot download {file} from {REPOSITORY}: {error}\n"
            "       to use a model of your own instead: make demo MODEL=model.onnx"
        ) from error


def _read(data: Path) -> Tensors:
    try:
        loaded = np.load(data)
        if isinstance(loaded, np.ndarray):
            return {None: loaded}
        tensors: Tensors = {}
        for name in loaded:
            with suppress(ValueError):  # pickled objects, which quench passes over too
                tensors[name] = loaded[name]
        return tensors
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DemoError(f"{data} is not a NumPy file of numeric arrays") from error


def _write(stem: Path, tensors: Tensors, indices: NDArray[Any]) -> Path:
    if None in tensors:
        path = stem.with_suffix(".npy")
        np.save(path, tensors[None][indices])
    else:
        path = stem.with_suffix(".npz")
        named: dict[str, Any] = {str(name): tensor[indices] for name, tensor in tensors.items()}
        np.savez(path, **named)
    return path
