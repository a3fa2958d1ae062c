"""How a call's arguments become a model's inputs, and its outputs the call's result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from quench.errors import InputError
from quench.frameworks import is_array


def leaves(value: Any, name: str) -> list[tuple[str, Any]]:
    """What nested lists, tuples and dicts hold, named as in "images.0"."""
    if isinstance(value, Mapping):
        return [leaf for key, item in value.items() for leaf in leaves(item, f"{name}.{key}")]
    if isinstance(value, (list, tuple)):
        return [leaf for i, item in enumerate(value) for leaf in leaves(item, f"{name}.{i}")]
    return [(name, value)]


def made_up_for_decoder(inputs: Sequence[str]) -> frozenset[str]:
    """The inputs that a first call to a language model with a cache may leave out."""
    pasts = {name for name in inputs if name.startswith("past")}
    usual = {"attention_mask", "position_ids", "use_cache_branch"}
    return frozenset(pasts | usual.intersection(inputs) if pasts else ())


@dataclass
class Signature:
    """By default the arguments are the inputs, and the result is the output or a tuple of them."""

    inputs: list[str]
    # The names that positional arguments take.
    parameters: list[str]
    # Arguments that are no arrays, and were compiled in. Defaults are among the optional ones.
    constants: dict[str, Any] = field(default_factory=dict)
    optional: dict[str, Any] = field(default_factory=dict)
    # For a model from PyTorch, a quench.torch.structure.Structure.
    result: Any = None
    # Inputs that are None where a call leaves them out.
    may_lack: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self._is_plain = not self.constants and self.inputs == self.parameters[: len(self.inputs)]

    def arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """One for each input."""
        if self._is_plain and not kwargs and len(args) == len(self.inputs):
            return list(args)
        given = self.named(args, kwargs)
        self.check_constants(given)
        return self.select(given)

    def check_constants(self, given: Mapping[str, Any]) -> None:
        for name, value in {**self.constants, **given}.items():
            if name not in self.inputs:
                self._check_constant(name, value, name in given)

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if len(args) > len(self.parameters):
            raise InputError(f"the call has {len(args)} positional arguments, but {self._takes()}")
        if len(args) == 1 and isinstance(args[0], Mapping) and self.parameters[0] in self.inputs:
            raise InputError("a dict of inputs goes in as model(**inputs), or model.run(inputs)")
        if twice := set(self.parameters[: len(args)]) & set(kwargs):
            raise InputError(f'the call gives "{twice.pop()}" twice')
        arguments = {**dict(zip(self.parameters, args, strict=False)), **kwargs}
        return {
            name: leaf
            for parameter, value in arguments.items()
            for name, leaf in (
                [(parameter, value)] if parameter in self.inputs else leaves(value, parameter)
            )
        }

    def select(self, arrays: Mapping[str, Any]) -> list[Any]:
        """Those that the inputs name; others are ignored."""
        try:
            return [
                arrays.get(name) if name in self.may_lack else arrays[name] for name in self.inputs
            ]
        except KeyError as missing:
            raise InputError(f'input "{missing.args[0]}" is missing; {self._takes()}') from None

    def pack(self, outputs: list[Any]) -> Any:
        if self.result is not None:
            return self.result.fill(outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _check_constant(self, name: str, value: Any, is_given: bool) -> None:
        known = {**self.optional, **self.constants}
        if name not in known:
            raise InputError(f'the model has no input "{name}"; {self._takes()}')
        if not is_given:
            value = self.optional.get(name, value)
        if is_array(value) or value != known[name]:
            shown = "an array" if is_array(value) else repr(value)
            raise InputError(
                f"the model was compiled with {name}={known[name]!r}, but the call has {shown}"
            )

    def _takes(self) -> str:
        return "the model takes " + (", ".join(f'"{name}"' for name in self.inputs) or "nothing")
