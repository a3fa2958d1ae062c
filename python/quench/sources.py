"""What can be compiled."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from quench import _core
from quench.errors import UsageError
from quench.model import Model
from quench.samples import Record, Watch
from quench.signature import Signature


@dataclass
class Source:
    """ONNX, as a path or as bytes with their external data, and what is known beyond it."""

    onnx: Any
    signature: Signature | None = None
    watch: Watch | None = None
    # Options that hold unless the caller gives others.
    defaults: dict[str, Any] = field(default_factory=dict)


def onnx_source(model: Any) -> Source:
    if isinstance(model, (str, os.PathLike)):
        return Source(model)
    if isinstance(model, (bytes, bytearray, memoryview)):
        return Source((bytes(model), {}))
    if hasattr(model, "SerializeToString"):
        return Source((model.SerializeToString(), {}))
    raise UsageError(
        f"a {type(model).__name__} cannot be compiled; give a path, bytes, an onnx.ModelProto, a "
        "torch.nn.Module or an ExportedProgram"
    )


class _Watched(Model):
    """The float model, which tells of each call."""

    record: Record

    def _run(self, arrays: list[Any], out: list[Any] | None) -> list[Any]:
        self.record(arrays, {})
        return super()._run(arrays, out)


def watch_float_model(source: Source, options: Mapping[str, Any]) -> Watch:
    @contextlib.contextmanager
    def watch(record: Record) -> Iterator[Model]:
        kept = {name: options[name] for name in ("dim", "shape", "threads") if name in options}
        model = _Watched(_core.compile(source.onnx, {**kept, "tune": "off"}, None)[0])
        model.record = record
        yield model

    return watch
