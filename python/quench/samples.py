"""The many forms of calibration and evaluation data, as a Dataset."""

import contextlib
import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from quench import _core
from quench.errors import InputError, UsageError
from quench.frameworks import is_array, is_ray_dataset, on_host
from quench.reports import TensorInfo
from quench.signature import Signature, leaves, made_up_for_decoder

Record = Callable[[Sequence[Any], Mapping[str, Any]], None]
# Gives a model to call, which tells its argument of each call.
Watch = Callable[[Record], contextlib.AbstractContextManager[Any]]


def record_of(batch: Any, inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    """The model's inputs in a batch. What follows them in a tuple, such as labels, is left out."""
    if isinstance(batch, (list, tuple)) and batch and isinstance(batch[0], Mapping):
        batch = batch[0]
    # Its other arrays may be pickled, and are not to be read.
    if isinstance(batch, np.lib.npyio.NpzFile) and (
        held := [x.name for x in inputs if x.name in batch.files]
    ):
        batch = {name: batch[name] for name in held}
    optional = made_up_for_decoder([info.name for info in inputs])
    if isinstance(batch, Mapping):
        inputs = [x for x in inputs if x.name not in optional or batch.get(x.name) is not None]
    elif optional and len(leaves(batch, "")) < len(inputs):
        inputs = [x for x in inputs if x.name not in optional]
    names = [info.name for info in inputs]
    if isinstance(batch, Mapping):
        named = dict(leaf for key, value in batch.items() for leaf in leaves(value, key))
        arrays = Signature(names, names).select({**named, **batch})
    else:
        arrays = [leaf for _, leaf in leaves(batch, "")][: len(names)]
        if len(arrays) < len(names) or not all(map(is_array, arrays)):
            raise InputError(
                f"a batch is a {type(batch).__name__} without an array for each of the inputs "
                f"{', '.join(names)}"
            )
    arrays = [on_host(array) if is_array(array) else np.asarray(array) for array in arrays]
    # A torch Dataset gives samples without a batch axis.
    return {
        info.name: array[None] if array.ndim == len(info.shape) - 1 else array
        for info, array in zip(inputs, arrays, strict=True)
    }


def _paths_in(data: Any) -> list[str] | None:
    def is_path(item: Any) -> bool:
        return isinstance(item, (str, os.PathLike))

    if is_path(data):
        return [os.fspath(data)]
    if isinstance(data, (list, tuple)) and data and all(map(is_path, data)):
        return [os.fspath(item) for item in data]
    if isinstance(data, Mapping) and data and all(map(is_path, data.values())):
        return [f"{name}={os.fspath(path)}" for name, path in data.items()]
    return None


def _is_one_batch(data: Any, inputs: Sequence[TensorInfo]) -> bool:
    is_one_each = isinstance(data, tuple) and len(data) == len(inputs) and all(map(is_array, data))
    return is_array(data) or isinstance(data, Mapping) or is_one_each


def _takes_an_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


@contextlib.contextmanager
def dataset_of(
    data: Any, inputs: Sequence[TensorInfo], signature: Signature, watch: Watch
) -> Iterator[_core.Dataset]:
    """Batches go through temporary files: memory stays bounded, and they can be read again."""
    if paths := _paths_in(data):
        yield _core.Dataset.open(paths)
        return
    if is_ray_dataset(data):
        from quench.ray import records_in

        data = (
            x for block in data.iter_batches(batch_size=None) for x in records_in(block, inputs)
        )
    if _is_one_batch(data, inputs):
        yield _core.Dataset.of([record_of(data, inputs)])
        return
    with tempfile.TemporaryDirectory(prefix="quench-") as folder:
        count = 0

        def keep(batch: Any) -> None:
            nonlocal count
            _core.write_npz(Path(folder, f"{count}.npz"), record_of(batch, inputs))
            count += 1

        if callable(data) and not isinstance(data, Iterable):
            with watch(lambda args, kwargs: keep(signature.named(args, kwargs))) as model:
                returned = data(model) if _takes_an_argument(data) else data()
            data = returned if count == 0 and isinstance(returned, Iterable) else ()
        elif not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
            raise UsageError(
                f"data cannot be a {type(data).__name__}; give arrays, a path, batches, or a "
                "function that calls the model"
            )
        for batch in data:
            keep(batch)
        if count == 0:
            raise InputError("the data has no batches")
        yield _core.Dataset.open([folder])
