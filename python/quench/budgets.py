"""What quant="auto" takes and gives, in the forms of the compiled part."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from quench import _core
from quench.errors import UsageError
from quench.frameworks import on_host
from quench.reports import Estimate, Search, Trial

Arrays = dict[str, Any]
Metric = Callable[[Arrays, Arrays, Any], float]


def classes_of(labels: Any) -> list[int] | None:
    if labels is None:
        return None
    if isinstance(labels, (str, os.PathLike)):
        return _core.read_labels(labels)
    classes = np.asarray(on_host(labels))
    if classes.dtype.kind == "f" and np.all(
        (classes == np.round(classes)) & (abs(classes) < 2**31)
    ):
        classes = classes.astype(np.int64)
    if classes.dtype.kind not in "iub" or classes.ndim == 0 or classes.size != len(classes):
        raise UsageError(
            "labels must be one class number for each sample, but are "
            f"{classes.dtype}{list(classes.shape)}"
        )
    return [int(label) for label in classes.flat]


def on_samples(metric: Metric) -> Callable[[list[Arrays], list[Arrays], list[int]], float]:
    """The compiled part has a dict for each sample."""
    if not callable(metric):
        raise UsageError(f"metric must be a function, but is a {type(metric).__name__}")

    def score(outputs: list[Arrays], reference: list[Arrays], samples: list[int]) -> float:
        result = metric(_joined(outputs), _joined(reference), np.array(samples))
        try:
            return float(result)
        except (TypeError, ValueError):
            kind = type(result).__name__
            raise UsageError(f"metric must return one number, but gave a {kind}") from None

    return score


def _joined(samples: list[Arrays]) -> Arrays:
    def join(parts: list[Any]) -> Any:
        if any(part.shape != parts[0].shape for part in parts):
            return parts
        return np.concatenate(parts) if parts[0].shape[:1] == (1,) else np.stack(parts)

    return {name: join([sample[name] for sample in samples]) for name in samples[0]}


def search_of(found: dict[str, Any] | None) -> Search | None:
    if found is None:
        return None
    trials = [Trial(**trial | {"figure": Estimate(*trial["figure"])}) for trial in found["trials"]]
    held_out = found["held_out"] and Estimate(*found["held_out"])
    found.update(trials=trials, held_out=held_out)
    return Search(**found)
