"""How each peer turns an ONNX file into the file that it runs.

As a script, `recipes.py RECIPE MODEL SOURCE.onnx CALIBRATION.npz TARGET` follows one recipe, so
that its time and memory are measured as quench's are: those of a whole process.
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnxruntime_recipes as onnxruntime
import openvino_recipes as openvino
from contender import Job
from environment import disable_telemetry, staged
from models import MODELS, Model


@dataclass(frozen=True)
class Runtime:
    packages: tuple[str, ...]  # a new version of any of them starts a new cache
    suffix: str


@dataclass(frozen=True)
class Recipe:
    title: str
    scheme: str  # quench's name for this kind of quantizing
    runtime: Runtime
    build: Callable[[Job], None] | None  # None runs the ONNX file as it is
    suits: Callable[[Model], bool] = lambda _: True


def _is_encoder(model: Model) -> bool:
    return model.encoder is not None


def _is_convolutional(model: Model) -> bool:
    return model.encoder is None


_ONNXRUNTIME = Runtime(("onnxruntime",), ".onnx")
_OPENVINO = Runtime(("openvino", "nncf"), ".xml")

# The recipe whose outputs all others are compared with.
REFERENCE = "float"

RECIPES = {
    REFERENCE: Recipe("ONNX Runtime", "float", _ONNXRUNTIME, None),
    "float-optimized": Recipe(
        "ONNX Runtime, optimizer", "float", _ONNXRUNTIME, onnxruntime.optimized, _is_encoder
    ),
    "float-openvino": Recipe("OpenVINO", "float", _OPENVINO, openvino.converted),
    "int8-defaults": Recipe(
        "ONNX Runtime, defaults", "int8", _ONNXRUNTIME, onnxruntime.dynamic_defaults, _is_encoder
    ),
    "int8-tuned": Recipe("ONNX Runtime, tuned", "int8", _ONNXRUNTIME, onnxruntime.dynamic_tuned),
    "int8-static-fast": Recipe(
        "ONNX Runtime, for speed",
        "int8-static",
        _ONNXRUNTIME,
        onnxruntime.static_for_speed,
        _is_convolutional,
    ),
    "int8-static-accurate": Recipe(
        "ONNX Runtime, for accuracy", "int8-static", _ONNXRUNTIME, onnxruntime.static_for_accuracy
    ),
    "int8-openvino": Recipe("OpenVINO with NNCF", "int8-static", _OPENVINO, openvino.int8),
    "int8-weight-openvino": Recipe(
        "OpenVINO with NNCF", "int8-weight", _OPENVINO, openvino.int8_weights
    ),
    "auto-openvino": Recipe("NNCF, accuracy-aware", "auto", _OPENVINO, openvino.accuracy_aware),
    "fp8-openvino": Recipe("OpenVINO with NNCF", "fp8-static", _OPENVINO, openvino.fp8),
}


def _main(recipe: str, model: str, source: str, calibration: str, target: str) -> None:
    disable_telemetry()
    logging.disable(logging.WARNING)
    build = RECIPES[recipe].build
    assert build is not None
    with staged(Path(target)) as staging:
        build(Job(MODELS[model], Path(source), Path(calibration), staging))


if __name__ == "__main__":
    _main(*sys.argv[1:])
