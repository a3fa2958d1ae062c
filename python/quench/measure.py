"""The speed won and the accuracy lost."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from quench import _core
from quench.budgets import classes_of
from quench.compiler import compile
from quench.errors import UsageError
from quench.frameworks import is_module
from quench.model import Model, load
from quench.reports import Estimate, Evaluation, LayerAgreement, OutputAgreement, Perplexity, Timing
from quench.samples import Record, dataset_of, record_of


def benchmark(
    model: Model, inputs: Any = None, *, runs: int | None = None, sessions: int = 1
) -> Timing:
    """Times single calls after warming up: by default on generated inputs, for two seconds.

    Args:
        sessions: How many run at once, each with the model's `threads`, or else with its share of
            those available. On a GPU, several are timed from and to the host's memory.
    """
    record = None if inputs is None else record_of(inputs, model.inputs)
    return Timing(**model._core.benchmark(record, runs, sessions))


def evaluate(
    model: Model,
    against: Any,
    data: Any,
    *,
    labels: Any = None,
    mask: str | None = None,
    layers: bool = False,
    progress: Callable[[str, float], object] | None = None,
) -> Evaluation:
    """Streams `data` through a model and its reference, and compares their outputs.

    Args:
        against: The float model: a Model, a file, or what `model` was compiled from.
        data: As the `calib` of compile(), but for a function that calls the model.
        labels: A class for each sample, or a file of them.
        mask: The input that is 0 at padded positions, which are then left out.
        layers: Also measure each quantized layer, the worst first.
    """

    def watch(_: Record) -> contextlib.AbstractContextManager[None]:
        raise UsageError("evaluate() needs the data itself, not a function")

    with dataset_of(data, model.inputs, model._signature, watch) as dataset:
        reference = _reference(model, against)
        found = model._core.evaluate(
            reference._core, dataset, classes_of(labels), mask or "", layers, progress
        )
    return Evaluation(
        samples=found.pop("samples"),
        outputs={output["name"]: OutputAgreement(**output) for output in found.pop("outputs")},
        layers=[LayerAgreement(**layer) for layer in found.pop("layers")],
        warnings=found.pop("warnings"),
        perplexity=Perplexity(**found.pop("perplexity")) if "perplexity" in found else None,
        **{name: Estimate(*estimate) for name, estimate in found.items()},
    )


def _reference(model: Model, against: Any) -> Model:
    if isinstance(against, Model):
        return against
    if isinstance(against, (str, os.PathLike)) and _core.is_compiled_file(against):
        return load(against, model.device)
    options: dict[str, Any] = {
        "tune": "off",
        "precision": "f32",
        "target": model.device.partition(":")[0],
        "device": model.device,
    }
    if not is_module(against):
        return compile(against, **options)
    if model._call is None:
        raise UsageError(
            "the model was not compiled from a module here; compare it with that module compiled "
            "in float"
        )
    return compile(against, **model._call, **options)
