"""Tells whose object something is, without importing anyone."""

import sys
from collections.abc import Callable
from typing import Any


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_module(value: Any) -> bool:
    """A torch.nn.Module or an ExportedProgram."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    return isinstance(value, torch.nn.Module) or type(value).__name__ == "ExportedProgram"


def is_ray_dataset(value: Any) -> bool:
    data = sys.modules.get("ray.data")
    return data is not None and isinstance(value, data.Dataset)


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array_interface__")


def shown_in_torch_profiler(run: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """`run` itself, unless torch.profiler is recording."""
    profiler = sys.modules.get("torch.autograd.profiler")
    if profiler is None or not getattr(profiler, "_is_profiler_enabled", False):
        return run

    def recorded(*args: Any) -> list[Any]:
        with profiler.record_function("quench::run"):
            return run(*args)

    return recorded


def on_host(value: Any) -> Any:
    """What the compiled part can borrow on the CPU."""
    return value.detach().cpu() if is_tensor(value) else value
