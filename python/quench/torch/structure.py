"""Nested values, apart from the tensors in them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch


class Structure:
    """Lists, tuples, dicts and dataclasses, in any nesting, with a place for each tensor.

    Hugging Face's output classes are dataclasses. Other objects are kept as they are, unless they
    are `opaque`: then None takes their place.
    """

    def __init__(self, value: Any, name: str = "", *, keep_objects: bool = True) -> None:
        self.names: list[str] = []
        self.opaque: list[str] = []
        self._keep_objects = keep_objects
        self._form = self._form_of(value, name)

    def fill(self, tensors: Sequence[Any]) -> Any:
        return tensors[0] if self._form is _Place else _filled(self._form, iter(tensors))

    def _form_of(self, value: Any, name: str) -> Any:
        if isinstance(value, torch.Tensor):
            self.names.append(name)
            return _Place
        parts = _parts_of(value)
        if parts is None:
            if (
                self._keep_objects
                or value is None
                or isinstance(value, (int, float, str, torch.dtype, torch.device))
            ):
                return value
            self.opaque.append(f"{name} ({type(value).__name__})")
            return None
        forms = {
            key: self._form_of(part, f"{name}.{key}" if name else str(key))
            for key, part in parts.items()
        }
        return _Container(type(value), forms)


def leaves_in(value: Any, kind: type = torch.Tensor) -> list[Any]:
    """Tensors come in the order of a Structure's places."""
    if isinstance(value, kind):
        return [value]
    return [leaf for part in (_parts_of(value) or {}).values() for leaf in leaves_in(part, kind)]


class _Place:
    """Stands for a tensor. Being a class, it stays itself through pickle."""


@dataclasses.dataclass
class _Container:
    kind: type
    parts: dict[Any, Any]


def _parts_of(value: Any) -> dict[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: getattr(value, field.name)
            for field in dataclasses.fields(value)
            if field.init
        }
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return dict(enumerate(value)) if isinstance(value, (list, tuple)) else None


def _filled(form: Any, tensors: Iterator[Any]) -> Any:
    if form is _Place:
        return next(tensors)
    if not isinstance(form, _Container):
        return form
    parts = {key: _filled(part, tensors) for key, part in form.parts.items()}
    if dataclasses.is_dataclass(form.kind) or (
        issubclass(form.kind, tuple) and hasattr(form.kind, "_fields")
    ):
        return form.kind(**parts)
    return form.kind(parts if issubclass(form.kind, Mapping) else list(parts.values()))
