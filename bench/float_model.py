"""What the float comparison knows about a model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from environment import cache_folder, progress
from samples import Tensors, save_tensors

# Each model is checked on two inputs, of different shapes where it allows. The first is timed.
CASES = (0, 1)


@dataclass(frozen=True)
class FloatModel:
    name: str
    # Both take the data folder. `make_inputs` also takes one of CASES.
    onnx_file: Callable[[Path], Path]
    make_inputs: Callable[[Path, int], Tensors]
    # The outputs are boxes, scores and labels, in an order that rounding may change.
    detects: bool = False
    # Whether OpenVINO is timed too: on convolutional networks, where it may be the faster peer.
    openvino: bool = False
    # The `model_type` for ONNX Runtime's transformer optimizer, if it has one that fits.
    optimizer_type: str | None = None


@dataclass(frozen=True)
class RefusedModel:
    name: str
    onnx_file: Callable[[Path], Path]
    operator: str  # which the error must name


def input_files(model: FloatModel, data: Path) -> list[Path]:
    """The model's cached inputs, prepared from the folder `data` if they are missing."""
    files = [cache_folder("data") / f"{model.name}.in{case}.npz" for case in CASES]
    for case, file in zip(CASES, files, strict=True):
        if not file.exists():
            progress(f"making {file}")
            save_tensors(file, model.make_inputs(data, case))
    return files
