"""Running a model on torch tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack, to_dlpack

from quench import _core
from quench.errors import InputError
from quench.frameworks import shown_in_torch_profiler
from quench.reports import TensorInfo

_TYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
    "bool": torch.bool,
}


def _capsule(value: Any) -> Any:
    """Asking a tensor for its own capsule takes ten times as long."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided or value.is_nested or value.is_meta:
        raise InputError("sparse, nested and meta tensors cannot be run")
    return to_dlpack(value.resolve_neg() if value.is_neg() else value)


def run(
    core: _core.Model,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
    arrays: list[Any],
    out: list[Any] | None,
) -> list[Any]:
    if arrays and arrays[0].is_cuda:
        return _run_on_gpu(core, inputs, outputs, arrays, out or [None] * len(outputs))
    run_on_host = shown_in_torch_profiler(core.run)
    results = run_on_host([_capsule(x) for x in arrays], out and [_capsule(x) for x in out], True)
    if out is None:
        return [from_dlpack(capsule) for capsule in results]
    return [
        from_dlpack(new) if given is None else given
        for new, given in zip(results, out, strict=True)
    ]


def _run_on_gpu(
    core: _core.Model,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
    arrays: list[Any],
    out: list[Any],
) -> list[Any]:
    device = arrays[0].device
    if core.device != str(device):
        raise InputError(
            f'input "{inputs[0].name}" is on {device}, but the model runs on {core.device}'
        )

    def keep(capsules: list[Any]) -> list[Any]:
        results = [from_dlpack(capsule) for capsule in capsules]
        for info, result, given in zip(outputs, results, out, strict=True):
            if given is not None and (given.shape, given.dtype) != (result.shape, result.dtype):
                raise InputError(
                    f'output "{info.name}" is {result.dtype}{list(result.shape)}, but the array '
                    f"for it is {given.dtype}{list(given.shape)}"
                )
        return [
            x.clone() if given is None else given.copy_(x)
            for x, given in zip(results, out, strict=True)
        ]

    # They must live until the work is in the stream; from then on, the allocator keeps its order.
    ready = [
        _ready(torch.as_tensor(x, device=device), info)
        for x, info in zip(arrays, inputs, strict=True)
    ]
    return shown_in_torch_profiler(core.run_on_gpu)(
        [_capsule(x) for x in ready], torch.cuda.current_stream(device).cuda_stream, keep
    )


def _ready(x: torch.Tensor, info: TensorInfo) -> torch.Tensor:
    """Dense, and in the model's type if that is a float of another width or a wider integer."""
    dtype = _TYPES.get(info.dtype, x.dtype)
    if x.dtype != dtype and x.is_floating_point() == dtype.is_floating_point:
        fits = dtype.is_floating_point or torch.promote_types(x.dtype, dtype) == dtype
        x = x.to(dtype) if fits else x
    return x.contiguous()
