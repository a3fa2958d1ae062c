"""The compiled part of the package, built from python/bindings."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

_Path = str | os.PathLike[str]
_Arrays = dict[str, Any]
_Source = _Path | tuple[bytes, _Arrays]
_Progress = Callable[[str, float], object] | None
_T = TypeVar("_T")

version: str

class Dataset:
    @staticmethod
    def open(arguments: list[str], /) -> Dataset: ...
    @staticmethod
    def of(batches: list[_Arrays], /) -> Dataset: ...

class Trace:
    runs: int
    def profiles(self) -> list[dict[str, Any]]: ...
    def write(self, path: _Path, /) -> None: ...

class Model:
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    target: str
    quant: str
    ragged: str
    device: str
    machine: str
    notes: list[str]
    threads: int
    @staticmethod
    def load(path: _Path, device: str, threads: int, /) -> Model: ...
    def save(self, path: _Path, /) -> int: ...
    def export(self, path: _Path, matmul_nbits: bool, /) -> None: ...
    def steps(self, inputs: _Arrays | None, /) -> list[dict[str, Any]]: ...
    def benchmark(
        self, inputs: _Arrays | None, runs: int | None, sessions: int, /
    ) -> dict[str, Any]: ...
    def profile(
        self, inputs: _Arrays | None, runs: int | None, trace: Trace, /
    ) -> dict[str, Any]: ...
    def explain(self, name: str, /) -> list[dict[str, Any]]: ...
    def evaluate(
        self,
        reference: Model,
        data: Dataset,
        labels: list[int] | None,
        mask: str,
        layers: bool,
        progress: _Progress,
        /,
    ) -> dict[str, Any]: ...
    def run(self, inputs: list[Any], out: list[Any] | None, as_capsules: bool, /) -> list[Any]: ...
    def run_on_gpu(
        self, inputs: list[Any], stream: int, out: Callable[[list[Any]], _T], /
    ) -> _T: ...
    def wait(self) -> None: ...
    def with_threads(self, threads: int, /) -> Model: ...

class Generator:
    context: int | None
    notes: list[str]
    def __init__(self, model: Model, cache: str, /) -> None: ...
    def start(
        self,
        prompts: list[list[int]],
        max_new_tokens: int,
        temperature: float,
        top_k: int,
        top_p: float,
        seed: int,
        stop: list[int],
        /,
    ) -> None: ...
    def step(self) -> list[tuple[int, int]]: ...

def compile(
    source: _Source, options: dict[str, Any], progress: _Progress, /
) -> tuple[Model, dict[str, Any]]: ...
def inputs_of(source: _Source, options: dict[str, Any], /) -> list[dict[str, Any]]: ...
def external_data_of(source: _Source, options: dict[str, Any], /) -> list[str]: ...
def save_statistics(source: _Source, options: dict[str, Any], /) -> None: ...
def record_in(trace: Trace | None, /) -> None: ...
def is_compiled_file(path: _Path, /) -> bool: ...
def write_npz(path: _Path, arrays: _Arrays, /) -> None: ...
def read_labels(path: _Path, /) -> list[int]: ...
