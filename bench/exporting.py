"""Writes a PyTorch computation as an ONNX file in the cache."""

# mypy: disallow-subclassing-any=False

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from environment import cache_folder, progress, staged

LEGACY_OPSET = 17


@dataclass(frozen=True)
class Export:
    module: Any
    # From the inputs, as keywords, to the outputs in the order of `outputs`.
    forward: Callable[..., Any]
    # By input name. No open size may be 1 or equal to another, or tracing would take it as a rule.
    examples: dict[str, Any]
    open_axes: dict[str, dict[int, str]]  # by input name
    outputs: tuple[str, ...]


def exported_file(name: str, exporter: str, describe: Callable[[], Export]) -> Path:
    """The cached file, made first if it is missing. Any `exporter` but "dynamo" is legacy."""
    path = cache_folder("models") / f"{name}.{exporter}.onnx"
    if not path.exists():
        progress(f"making {path}")
        # The exporters report on standard output, which belongs to the tables.
        with staged(path) as target, redirect_stdout(sys.stderr):
            write_onnx(describe(), exporter, target)
    return path


def write_onnx(export: Export, exporter: str, target: Path) -> None:
    import torch

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = export.module

        def forward(self, *inputs: Any) -> Any:
            return export.forward(**dict(zip(export.examples, inputs, strict=True)))

    options: dict[str, Any]
    if exporter == "dynamo":
        shapes = tuple(export.open_axes.get(name, {}) for name in export.examples)
        options = {"dynamo": True, "dynamic_shapes": {"inputs": shapes}}
    else:
        options = {"dynamo": False, "dynamic_axes": export.open_axes, "opset_version": LEGACY_OPSET}

    with torch.no_grad():
        torch.onnx.export(
            Positional().eval(),
            tuple(export.examples.values()),
            target,
            input_names=list(export.examples),
            output_names=list(export.outputs),
            **options,
        )
