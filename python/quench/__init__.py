"""Compiles a trained model into one file that runs faster.

    model = quench.compile("vit.onnx", quant="int8", calib=batches)
    model.save("vit.qnch")
    outputs = quench.load("vit.qnch").run({"pixel_values": x})

Importing this does not import PyTorch.
"""

import importlib
from types import ModuleType

from quench._core import version as __version__
from quench.compiler import compile
from quench.errors import (
    CancelledError,
    Error,
    FileError,
    InputError,
    ModelError,
    QuenchWarning,
    UnsupportedError,
    UsageError,
)
from quench.measure import benchmark, evaluate
from quench.model import Model, load
from quench.profiler import Profile, Profiler, StepGroup, StepProfile, profile
from quench.ragged import Ragged
from quench.reports import (
    Estimate,
    Evaluation,
    Explanation,
    LayerAgreement,
    OutputAgreement,
    Perplexity,
    Report,
    Search,
    Step,
    TensorInfo,
    Timing,
    Trial,
)

__all__ = [
    "CancelledError",
    "Error",
    "Estimate",
    "Evaluation",
    "Explanation",
    "FileError",
    "InputError",
    "LayerAgreement",
    "Model",
    "ModelError",
    "OutputAgreement",
    "Perplexity",
    "Profile",
    "Profiler",
    "QuenchWarning",
    "Ragged",
    "Report",
    "Search",
    "Step",
    "StepGroup",
    "StepProfile",
    "TensorInfo",
    "Timing",
    "Trial",
    "UnsupportedError",
    "UsageError",
    "__version__",
    "benchmark",
    "compile",
    "evaluate",
    "load",
    "profile",
]


def __getattr__(name: str) -> ModuleType:
    """These two import their packages, so they are loaded on first use."""
    if name in ("onnx_backend", "ray"):
        return importlib.import_module(f"quench.{name}")
    raise AttributeError(f"module 'quench' has no attribute {name!r}")
