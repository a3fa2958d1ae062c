"""Inference and calibration over a Ray Dataset, whose columns are named as the model's inputs.

predictions = quench.ray.predict(dataset, model, keep=["id"])
model = quench.compile("vit.onnx", quant="int8-static", calib=dataset)
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from quench import _core
from quench.errors import InputError, UnsupportedError, UsageError
from quench.model import Model, StrPath, load
from quench.reports import TensorInfo
from quench.samples import record_of

try:
    import ray.data
except ImportError as error:
    raise ImportError(f'quench.ray needs Ray ({error})\npip install "quench-ml[ray]"') from error

__all__ = ["Predictor", "predict"]

Batch = dict[str, Any]

# Each merge reads the model again, and each file of statistics may be as large as the model.
_FILES_TO_MERGE = 8
# The options of compile() that bear on the statistics.
_CALIBRATION_OPTIONS = ("quant", "dim", "shape", "mask")


class Predictor:
    """A class for Dataset.map_batches. Each actor holds the model and one session.

    Args:
        model: A Model, or the path of a .qnch file that every worker can read.
        keep: Columns to pass on beside the model's outputs.
        threads: By default, as many as Ray has given the actor CPUs.
    """

    def __init__(
        self, model: Model | StrPath, keep: Sequence[str] = (), threads: int | None = None
    ) -> None:
        threads = threads or _own_cpus()
        self._model = (
            Model(model._core.with_threads(threads))
            if isinstance(model, Model)
            else load(model, threads=threads)
        )
        self._keep = [keep] if isinstance(keep, str) else keep

    def __call__(self, batch: Batch) -> Batch:
        results = [self._run(record) for record in records_in(batch, self._model.inputs)]
        outputs = {name: _column([part[name] for part in results]) for name in results[0]}
        return {name: batch[name] for name in self._keep} | outputs

    def _run(self, record: Batch) -> Batch:
        """A model with a fixed batch size gets the rows in turn, the last ones repeated."""
        count = len(next(iter(record.values())))
        fixed = self._model.inputs[0].shape[0]
        size = fixed if isinstance(fixed, int) else count
        parts = []
        for first in range(0, count, size):
            rows = np.minimum(np.arange(first, first + size), count - 1)
            parts.append(self._model.run(record if size == count else _rows_of(record, rows)))
        for name, output in parts[0].items():
            if output.shape[:1] != (size,):
                raise UnsupportedError(
                    f'output "{name}" has shape {list(output.shape)}, '
                    f"which is not a row for each of {size} samples"
                )
        return {name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]}


def predict(
    dataset: Any,
    model: Model | StrPath,
    *,
    keep: Sequence[str] = (),
    batch_size: int = 32,
    actors: int | None = None,
    **options: Any,
) -> Any:
    """A Dataset with a column for each of the model's outputs, and those that `keep` names.

    The model is sent to the workers, which need no file. `actors` is their number; by default Ray
    scales it. The other options are those of map_batches, such as `num_cpus` for each actor.
    """
    model = model if isinstance(model, Model) else load(model)
    _check_columns(dataset, model.inputs, [keep] if isinstance(keep, str) else keep)
    resources = {"num_cpus": 1} | ({} if model.device == "cpu" else {"num_gpus": 1})
    return dataset.map_batches(
        Predictor,
        # Without a module's signature, which would make the workers import PyTorch.
        fn_constructor_args=(Model(model._core), keep),
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=actors),
        **resources | options,
    )


def records_in(batch: Batch, inputs: Sequence[TensorInfo]) -> list[Batch]:
    """One, unless the samples differ in shape."""
    if len(inputs) == len(batch) == 1:
        batch = {inputs[0].name: next(iter(batch.values()))}
    columns = {info.name: batch[info.name] for info in inputs if info.name in batch}
    if all(column.dtype != object for column in columns.values()):
        return [record_of(columns, inputs)]
    samples = zip(*columns.values(), strict=True)
    return [
        record_of({name: np.asarray(x)[None] for name, x in zip(columns, row, strict=True)}, inputs)
        for row in samples
    ]


@contextlib.contextmanager
def statistics_of(
    dataset: Any, onnx: Any, options: Mapping[str, Any], inputs: Sequence[TensorInfo]
) -> Iterator[Path]:
    """A file of the merged statistics of all blocks.

    A block's statistics are a row of its task's result. Ray gives each result once, so a block
    counts once even if its worker dies and the task runs again.
    """
    _check_columns(dataset, inputs)
    if options.get("quant", "none") == "none":
        raise UsageError('calib has no effect on a float model; add quant="int8"')
    options = {name: options[name] for name in _CALIBRATION_OPTIONS if name in options}
    blocks = dataset.map_batches(
        _block_statistics,
        fn_args=(ray.put(_portable(onnx, options)), options, inputs),
        batch_size=None,
    )
    with tempfile.TemporaryDirectory(prefix="quench-") as folder:
        merged = Path(folder, "merged")
        files: list[Path] = []

        def merge() -> None:
            _core.save_statistics(onnx, options | {"stats": files, "save_stats": merged})
            files[:] = [merged]

        for row in blocks.iter_rows():
            files.append(Path(folder, str(len(files))))
            files[-1].write_bytes(row["statistics"])
            if len(files) == _FILES_TO_MERGE:
                merge()
        if not files:
            raise InputError("the data has no batches")
        merge()
        yield merged


def _block_statistics(
    block: Batch, onnx: Any, options: dict[str, Any], inputs: Sequence[TensorInfo]
) -> Batch:
    with tempfile.TemporaryDirectory(prefix="quench-") as folder:
        file = Path(folder, "statistics")
        data = _core.Dataset.of(records_in(block, inputs))
        own = {"calib": data, "save_stats": file, "threads": _own_cpus()}
        _core.save_statistics(ray.get(onnx), options | own)
        return {"statistics": np.array([file.read_bytes()], dtype=object)}


def _portable(onnx: Any, options: dict[str, Any]) -> tuple[bytes, Batch]:
    """The model in numpy's arrays: a worker has neither this machine's files nor PyTorch."""
    if not isinstance(onnx, (str, os.PathLike)):
        return onnx[0], {location: np.asarray(data) for location, data in onnx[1].items()}
    path, locations = Path(onnx), _core.external_data_of(onnx, options)
    return path.read_bytes(), {x: np.fromfile(path.parent / x, np.uint8) for x in locations}


def _check_columns(dataset: Any, inputs: Sequence[TensorInfo], keep: Sequence[str] = ()) -> None:
    """Here, since a worker's error comes wrapped in pages of Ray's."""
    columns = dataset.columns()
    if columns is None:
        return
    names = [] if len(inputs) == len(columns) == 1 else [info.name for info in inputs]
    for name in (*names, *keep):
        if name not in columns:
            raise InputError(f'the dataset has no column "{name}"; it has {", ".join(columns)}')


def _own_cpus() -> int:
    context = ray.get_runtime_context()
    if context.get_task_id() is None:
        return 0
    return max(1, int(context.get_assigned_resources().get("CPU", 1)))


def _rows_of(record: Batch, rows: Any) -> Batch:
    return {name: column[rows] for name, column in record.items()}


def _column(parts: Sequence[Any]) -> Any:
    """Ray takes rows of different shapes as a list."""
    if all(part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.concatenate(parts)
    return [row for part in parts for row in part]
