"""A torch.nn.Module or an ExportedProgram as something to compile."""

import contextlib
import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from quench.errors import QuenchWarning, UnsupportedError, UsageError
from quench.samples import Record
from quench.signature import Signature, leaves
from quench.sources import Source
from quench.torch import export, sizes
from quench.torch.names import Names
from quench.torch.structure import Structure, leaves_in

# A limit from here on is likely that of a table of positions, and no surprise.
_LARGE = 64


def module_source(
    module: Any, example: Any, example_kwargs: Mapping[str, Any], dynamic: bool | None
) -> Source:
    export.check_installation()
    is_program = not isinstance(module, torch.nn.Module)
    if is_program and example is None and not example_kwargs and module.example_inputs:
        example, example_kwargs = module.example_inputs
    args, kwargs = arguments_of(example, example_kwargs)
    program, module = (
        (module, module.module()) if is_program else (None, getattr(module, "_orig_mod", module))
    )
    signature = _signature_of(module, args, kwargs)
    call = Structure((args, kwargs))
    tensors = [x.contiguous() for x in leaves_in((args, kwargs))]
    if len(tensors) != len(signature.inputs):
        raise UsageError(
            "the example inputs hold tensors in something other than lists, tuples and dicts"
        )

    with in_eval_mode(module):
        with torch.no_grad():
            result = _call(module, call, [x.clone() for x in tensors])
        signature.result = Structure(result, keep_objects=False)
        for name in signature.result.opaque:
            warnings.warn(
                f"the result {name} is no tensor, and will be None", QuenchWarning, stacklevel=3
            )
        types = [x.dtype for x in leaves_in(result)]
        if not types:
            raise UnsupportedError("the module returns no tensor")
        # Under autocast the graph is exported in full precision, and the outputs get eager's types.
        flat = export.Flat(module, functools.partial(_flat_call, call, types))
        names = Names(signature.inputs, _output_names(signature))
        open_axes = (
            _axes_open_in(program)
            if is_program and dynamic is None
            else [_axes_to_open(x, dynamic) for x in tensors]
        )
        with export.exporting():
            onnx, why_traced = _export(flat, tensors, open_axes, names)
    _warn_of_ranges(names.ranges)
    if why_traced:
        warnings.warn(
            f"torch.export failed ({why_traced}), so the module was traced: its input sizes are "
            "fixed, and so are Python branches on a tensor's values",
            QuenchWarning,
            stacklevel=3,
        )
    if isinstance(result, Mapping) and dataclasses.is_dataclass(result):
        signature.optional["return_dict"] = True  # Hugging Face's, among a model's other keywords
    defaults = options_for(signature.inputs, tensors) | {"dim": names.ranges}
    return Source(onnx, signature, functools.partial(watch_module, module), defaults)


def _warn_of_ranges(ranges: Mapping[str, tuple[int, int]]) -> None:
    if narrow := [f"{name}={low}..{high}" for name, (low, high) in ranges.items() if high < _LARGE]:
        warnings.warn(
            f"the module's code depends on its sizes, so the model takes only {', '.join(narrow)}",
            QuenchWarning,
            stacklevel=4,
        )


def options_for(names: Sequence[str], tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
    """Those that follow from the example inputs, and from autocast."""
    options: dict[str, Any] = {
        "example_shapes": {name: list(x.shape) for name, x in zip(names, tensors, strict=True)}
    }
    device = tensors[0].device if tensors else torch.device("cpu")
    if device.type == "cuda":
        options |= {"target": "cuda", "device": str(device)}
    if precision := export.autocast_precision(device):
        options["precision"] = precision
    return options


def arguments_of(example: Any, kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if example is None and not kwargs:
        raise UsageError("a module needs example inputs: quench.compile(module, (x,))")
    if isinstance(example, Mapping):
        return (), {**example, **kwargs}
    if isinstance(example, (tuple, list)):
        return tuple(example), dict(kwargs)
    return () if example is None else (example,), dict(kwargs)


def _call(module: Any, call: Structure, tensors: Sequence[Any]) -> Any:
    args, kwargs = call.fill(tensors)
    return module(*args, **kwargs)


def _flat_call(
    call: Structure, types: Sequence[Any], module: Any, tensors: Sequence[Any]
) -> list[Any]:
    result = _call(module, call, tensors)
    # A number among the results is compiled in, so one that is a size must fix that size.
    for size in leaves_in(result, torch.SymInt):
        int(size)
    return [y.to(dtype) for y, dtype in zip(leaves_in(result), types, strict=True)]


def _signature_of(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Signature:
    try:
        declared = list(inspect.signature(module.forward).parameters.values())
    except ValueError:
        declared = []
    parameters = [
        p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    parameters += [f"input_{i}" for i in range(len(parameters), len(args))]
    arguments = {**dict(zip(parameters, args, strict=False)), **kwargs}
    named = dict(leaf for name, value in arguments.items() for leaf in leaves(value, name))
    return Signature(
        inputs=[name for name, value in named.items() if isinstance(value, torch.Tensor)],
        parameters=parameters,
        constants={name: x for name, x in named.items() if not isinstance(x, torch.Tensor)},
        optional={
            p.name: p.default
            for p in declared
            if p.default is None or isinstance(p.default, (int, float, str))
        },
    )


def _output_names(signature: Signature) -> list[str]:
    names = [
        name if name[:1].isalpha() else f"output_{name}".rstrip("_")
        for name in signature.result.names
    ]
    return [f"output_{name}" if name in signature.inputs else name for name in names]


@contextlib.contextmanager
def in_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextlib.contextmanager
def watch_module(module: torch.nn.Module, record: Record) -> Iterator[torch.nn.Module]:
    hook = module.register_forward_pre_hook(
        lambda _, args, kwargs: record(args, kwargs), with_kwargs=True
    )
    with hook, in_eval_mode(module), torch.no_grad():
        yield module


def _axes_to_open(tensor: torch.Tensor, dynamic: bool | None) -> list[int]:
    if dynamic is False:
        return []
    is_image = tensor.ndim >= 4 and tensor.is_floating_point()
    return [0] if is_image and not dynamic else list(range(tensor.ndim))


def _axes_open_in(program: Any) -> list[list[int]]:
    return [
        [axis for axis, size in enumerate(x.shape) if sizes.is_open(size)]
        for x in sizes.inputs_of(program)
    ]


def _export(
    flat: export.Flat, tensors: list[torch.Tensor], open_axes: list[list[int]], names: Names
) -> tuple[Any, str | None]:
    """Tries what keeps the most sizes open first. Also says why, if it had to trace."""
    attempts = [(examples, open_axes) for examples in _without_ones(tensors, open_axes)]
    attempts.append((tensors, open_axes))
    if any(open_axes):
        attempts.append((tensors, [[] for _ in tensors]))
    for examples, axes in attempts:
        try:
            program = export.capture(flat, examples, axes)
            agrees = functools.partial(_agrees, flat, program)
            found = sizes.open_sizes(program, examples)
            if examples is not tensors and not _takes(program, found, tensors, agrees):
                continue
            sizes.check_ones([x for x in found if _size_in(tensors, x) > 1], tensors, agrees)
            names.limits = {size.places[0]: (size.low, size.high) for size in found}
            names.equal = [size.places for size in found]
            return export.translate(program, names), None
        except UnsupportedError as error:
            raise UnsupportedError(f"the module cannot be compiled: {error}") from None
        except Exception as error:  # the module's own code runs here, and may raise anything
            failure = error
    names.limits, names.equal = {}, []
    try:
        onnx = export.trace(flat, tensors, names)
    except Exception as error:
        raise UnsupportedError(
            f"PyTorch cannot export the module: {export.reason_of(failure)}\n"
            f"nor can its older exporter: {export.reason_of(error)}"
        ) from failure
    return onnx, export.reason_of(failure)


def _without_ones(
    tensors: list[torch.Tensor], open_axes: list[list[int]]
) -> Iterator[list[torch.Tensor]]:
    """The exporter fixes each size that is 1, so these have two samples, along axis 0 or 1."""
    tried: list[list[int | None]] = [[None] * len(tensors)]
    for candidates in ([0], [0, 1]):
        chosen = [
            next((axis for axis in candidates if axis in axes and x.shape[axis] == 1), None)
            for x, axes in zip(tensors, open_axes, strict=True)
        ]
        if chosen not in tried:
            tried.append(chosen)
            yield [
                x if axis is None else torch.cat([x, x], axis)
                for x, axis in zip(tensors, chosen, strict=True)
            ]


def _size_in(tensors: Sequence[torch.Tensor], size: sizes.OpenSize) -> int:
    index, axis = size.places[0]
    return int(tensors[index].shape[axis])


def _takes(
    program: Any,
    found: Sequence[sizes.OpenSize],
    tensors: Sequence[torch.Tensor],
    agrees: Callable[[Sequence[torch.Tensor]], bool],
) -> bool:
    """Whether a program that was exported at other sizes serves these too."""
    fits = all(
        sizes.is_open(size) or int(size) == given
        for fake, x in zip(sizes.inputs_of(program), tensors, strict=True)
        for size, given in zip(fake.shape, x.shape, strict=True)
    )
    return fits and all(x.low <= _size_in(tensors, x) <= x.high for x in found) and agrees(tensors)


def _agrees(flat: export.Flat, program: Any, tensors: Sequence[torch.Tensor]) -> bool:
    """Unless the module takes these inputs, and the program gives something else for them."""

    def results_of(module: Any) -> Any:
        with torch.random.fork_rng(devices=[]):
            return module(*(x.clone(memory_format=torch.contiguous_format) for x in tensors))

    try:
        expected = results_of(flat)
    except Exception:
        return True
    try:
        torch.testing.assert_close(
            results_of(program.module()), expected, rtol=0.02, atol=1e-3, equal_nan=True
        )
    except Exception:
        return False
    # The program's own ranks are those of the sizes that it was exported at, as after a squeeze().
    exported = list(program.graph.nodes)[-1].args[0][-len(expected) :]
    return [node.meta["val"].ndim for node in exported] == [y.ndim for y in expected]
