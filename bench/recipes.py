"""How each peer turns an ONNX file into the file that it runs.

As a script, `recipes.py RECIPE MODEL SOURCE.onnx CALIBRATION.npz TARGET` follows one recipe, so
that its time and memory are measured as quench's are: those of a whole process.
"""

import logging
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from environment import disable_telemetry, staged
from models import MODELS, Model
from samples import load_tensors, one_by_one


@dataclass(frozen=True)
class Job:
    model: Model
    source: Path
    calibration: Path
    target: Path


@dataclass(frozen=True)
class Recipe:
    title: str
    precision: str
    packages: tuple[str, ...]  # a new version of any of them starts a new cache
    suffix: str
    build: Callable[[Job], None] | None  # None runs the ONNX file as it is
    calibrates: bool = False


def _optimize(job: Job, target: Path) -> None:
    from onnxruntime.transformers import optimizer

    # Level 0 leaves out only the rewrites that a session applies anyway when it loads the file.
    optimizer.optimize_model(
        str(job.source),
        model_type="bert" if job.model.reads_text else "vit",
        num_heads=job.model.heads,
        hidden_size=job.model.width,
        opt_level=0,
    ).save_model_to_file(str(target))


def _onnxruntime_optimized(job: Job) -> None:
    _optimize(job, job.target)


def _onnxruntime_int8_defaults(job: Job) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(job.source, job.target)


def _onnxruntime_int8_tuned(job: Job) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        optimized = Path(folder) / "optimized.onnx"
        _optimize(job, optimized)
        quantize_dynamic(
            optimized,
            job.target,
            per_channel=True,
            reduce_range=True,  # full-range weights saturate the 16-bit sums on AVX2
            # Type inference stops at the optimizer's fused operators.
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


def _read_with_static_shapes(job: Job) -> Any:
    import openvino

    model = openvino.Core().read_model(job.source)
    sample = load_tensors(job.calibration, 1)
    model.reshape({name: list(tensor.shape) for name, tensor in sample.items()})
    return model


def _openvino_float(job: Job) -> None:
    import openvino

    openvino.save_model(_read_with_static_shapes(job), job.target, compress_to_fp16=False)


def _openvino_int8(job: Job) -> None:
    import nncf
    import openvino

    samples = one_by_one(load_tensors(job.calibration))
    quantized = nncf.quantize(
        _read_with_static_shapes(job),
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER,
    )
    openvino.save_model(quantized, job.target, compress_to_fp16=False)


_ONNXRUNTIME = ("onnxruntime",)
_OPENVINO = ("openvino", "nncf")

# The recipe whose outputs all others are compared with.
REFERENCE = "float"

RECIPES = {
    REFERENCE: Recipe("ONNX Runtime", "float", _ONNXRUNTIME, ".onnx", None),
    "float-optimized": Recipe(
        "ONNX Runtime, optimizer", "float", _ONNXRUNTIME, ".onnx", _onnxruntime_optimized
    ),
    "float-openvino": Recipe("OpenVINO", "float", _OPENVINO, ".xml", _openvino_float),
    "int8-defaults": Recipe(
        "ONNX Runtime, defaults", "int8", _ONNXRUNTIME, ".onnx", _onnxruntime_int8_defaults
    ),
    "int8-tuned": Recipe(
        "ONNX Runtime, tuned", "int8", _ONNXRUNTIME, ".onnx", _onnxruntime_int8_tuned
    ),
    "int8-openvino": Recipe(
        "OpenVINO with NNCF", "int8", _OPENVINO, ".xml", _openvino_int8, calibrates=True
    ),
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
