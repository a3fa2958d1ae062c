"""The backend of torch.compile(module, backend="quench", options={...})."""

import ctypes
import inspect
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from quench.compiler import compile, compile_source, options_of
from quench.errors import Error, QuenchWarning, UnsupportedError, UsageError
from quench.model import Model
from quench.sources import Source
from quench.torch import export, fused, jagged, tensors, views
from quench.torch.modules import options_for
from quench.torch.names import Names

# One graph serves every module of a class, so it may meet many sets of weights.
_MOST_MODELS = 64
# A few changes are checkpoints being loaded; more are weights that are no constants.
_MOST_CHANGES = 4
_OPTIONS = {"strict", *inspect.signature(compile).parameters} - {
    "model",
    "example_inputs",
    "example_kwargs",
    "dynamic",
    "dim",
    "shape",
    "ragged",
}

# torch.compile imports this before it traces.
jagged.allow_tracing()


def compile_graph(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The options are keywords of quench.compile(), and `strict`."""
    export.check_installation()
    options = dict(options or {})
    if unknown := options.keys() - _OPTIONS:
        raise UsageError(
            f'there is no option "{unknown.pop()}"; there are {", ".join(sorted(_OPTIONS))}'
        )
    if mode is not None and mode.startswith("max-autotune"):
        options.setdefault("tune", "max")
    head, take_views = views.split_off_views(graph)
    run = _Graph(head, example_inputs, options).run
    whole = run if take_views is None else lambda *args: take_views(*args, *run(*args))
    return torch.compiler.disable(whole)  # type: ignore[no-any-return]


class _Graph:
    """Compiles on the first call with each set of weights, which become constants."""

    def __init__(
        self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]
    ) -> None:
        self._graph = graph
        self._is_strict = options.pop("strict", False)
        self._calib = options.pop("calib", None)
        self._progress = options.pop("progress", None)
        self._options = options_of(**options)
        nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
        fakes = [node.meta.get("example_value", x) for node, x in zip(nodes, examples, strict=True)]
        arrays = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor)]
        self._weights = [i for i in arrays if _is_weight(nodes[i], examples[i])]
        self._inputs = [i for i in arrays if i not in self._weights]
        self._names = [re.sub(r"^[lL]_|_$", "", nodes[i].target) for i in self._inputs]
        self._open_axes = [
            [axis for axis, size in enumerate(fakes[i].shape) if isinstance(size, torch.SymInt)]
            for i in self._inputs
        ]
        # An argument that is a size is read from an input; any other number is compiled in.
        axes = {
            str(fakes[i].shape[axis]): (i, axis)
            for i, open_axes in zip(self._inputs, self._open_axes, strict=True)
            for axis in open_axes
        }
        others = [i for i in range(len(nodes)) if i not in arrays]
        self._sizes = {i: axes[str(fakes[i])] for i in others if str(fakes[i]) in axes}
        self._numbers = [i for i in others if i not in self._sizes]
        results = next(node for node in graph.graph.nodes if node.op == "output").args[0]
        self._results = [node.meta["example_value"] for node in results]
        self._models: dict[Any, tuple[Any, list[Model], list[torch.Tensor]]] = {}
        self._orders = [views.axis_order(y) for y in self._results]
        self._changes = 0
        self._obstacle = _obstacle(self._results, [fakes[i] for i in arrays])
        self._has_warned = False
        self._has_effects = not views.only_takes_views(graph)

    def run(self, *args: Any) -> Any:
        if not self._results and not self._has_effects:
            return []
        if self._obstacle is None:
            try:
                return list(map(_as_eager, self._run(args), self._results, self._orders))
            except UnsupportedError as error:
                self._obstacle = str(error)
        if self._is_strict:
            raise UnsupportedError(f"quench cannot compile a graph: {self._obstacle}")
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"quench leaves a graph to PyTorch: {self._obstacle}", QuenchWarning, stacklevel=1
            )
        return self._graph(*args)

    def _run(self, args: Sequence[Any]) -> list[Any]:
        weights = [args[i] for i in self._weights]
        key = (*map(id, weights), *(args[i] for i in self._numbers))
        state = list(map(_state_of, weights))
        if key not in self._models or self._models[key][0] != state:
            self._changes += key in self._models
            if self._changes > _MOST_CHANGES or len(self._models) == _MOST_MODELS:
                raise UnsupportedError("its weights or other constants keep changing")
            # Keeping the weights keeps their ids from being given to others.
            self._models[key] = state, [], weights
        models = self._models[key][1]
        inputs = [args[i] for i in self._inputs]
        # The exporter may fix a size that torch.compile left open.
        model = next((model for model in models if _fits(model, inputs)), None)
        if model is None:
            models.append(model := self._compile(args))
        return tensors.run(model._core, model.inputs, model.outputs, inputs, None)

    def _compile(self, args: Sequence[Any]) -> Model:
        inputs = [args[i] for i in self._inputs]
        names = Names(self._names, [f"output {i}" for i in range(len(self._results))])

        def call(graph: Any, values: Sequence[Any]) -> list[Any]:
            given = dict(enumerate(args)) | dict(zip(self._inputs, values, strict=True))
            given |= {i: given[tensor].shape[axis] for i, (tensor, axis) in self._sizes.items()}
            return [
                _as_tensor(y, like)
                for y, like in zip(graph(*given.values()), self._results, strict=True)
            ]

        defaults = options_for(self._names, inputs)
        try:
            with export.exporting():
                flat = export.Flat(fused.spell_out(self._graph), call)
                if jagged.has_nested_values(self._graph):
                    dense = jagged.made_dense(flat, inputs)
                    flat = export.Flat(dense, lambda graph, values: graph(*values))
                    # Then another number of tokens or of sequences needs no new model.
                    self._open_axes = [
                        sorted({0, *axes}) if x.ndim else []
                        for x, axes in zip(inputs, self._open_axes, strict=True)
                    ]
                onnx = export.translate(export.capture(flat, inputs, self._open_axes), names)
        except Error:
            raise
        except Exception as error:  # PyTorch's exporter has no one type for what it cannot do
            raise UnsupportedError(export.reason_of(error)) from error
        return compile_source(
            Source(onnx, defaults=defaults), self._options, self._calib, progress=self._progress
        )


def _is_weight(node: torch.fx.Node, example: torch.Tensor) -> bool:
    return isinstance(example, torch.nn.Parameter) or "_buffers_" in node.target


def _state_of(weight: torch.Tensor) -> tuple[Any, ...]:
    """A change through .data, or in inference mode, is not counted; so a few bytes are read too."""
    address, size = weight.data_ptr(), weight.nbytes
    is_readable = weight.is_cpu and size > 0 and weight.untyped_storage().nbytes() == size
    sample = is_readable and ctypes.string_at(address + size // 2, min(size - size // 2, 64))
    return address, weight.is_inference() or weight._version, sample


def _as_eager(result: torch.Tensor, like: Any, order: list[int] | None) -> Any:
    if not isinstance(like, torch.Tensor):
        return result.item()
    return result if order is None else views.in_order(result, order)


def _obstacle(results: Sequence[Any], arguments: Sequence[torch.Tensor]) -> str | None:
    if any(isinstance(y, torch.Tensor) and y.requires_grad for y in results):
        return "it records gradients; for inference, call the model under torch.no_grad()"
    if (
        not all(
            isinstance(y, (torch.Tensor, torch.SymInt, torch.SymBool, torch.SymFloat))
            for y in results
        )
        or not results
    ):
        return "it does more than compute tensors"
    for x in [*arguments, *(y for y in results if isinstance(y, torch.Tensor))]:
        if x.is_complex() or x.is_nested or x.layout != torch.strided:
            return "it has complex, nested or sparse tensors"
    return None


def _as_tensor(value: Any, like: Any) -> Any:
    if isinstance(like, torch.Tensor):
        return value.to(like.dtype)
    dtype = {torch.SymInt: torch.int64, torch.SymBool: torch.bool}.get(type(like), torch.float64)
    return torch.scalar_tensor(value, dtype=dtype)


def _fits(model: Model, inputs: Sequence[torch.Tensor]) -> bool:
    return all(
        isinstance(size, str) or size == given
        for info, x in zip(model.inputs, inputs, strict=True)
        for size, given in zip(info.shape, x.shape, strict=True)
    )
