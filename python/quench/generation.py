"""Model.generate()."""

import numbers
import operator
import os
import secrets
import warnings
from collections.abc import Iterator
from typing import Any

from quench import _core
from quench.errors import InputError, QuenchWarning, UsageError


class Generators:
    """Those of one model that are idle. Each has threads, and a cache that it keeps."""

    def __init__(self, core: _core.Model) -> None:
        self._core = core
        # A child process can neither run nor destroy its parent's.
        self._idle: dict[tuple[int, str], list[_core.Generator]] = {}

    def tokens(self, cache: str, needed: int, *arguments: Any) -> Iterator[tuple[int, int]]:
        """Raises at once for wrong arguments, and computes as it is read.

        The context must have room for `needed` tokens.
        """
        if not isinstance(cache, str):
            raise UsageError(f'cache is {cache!r}, but must be "f32", "f16", "bf16" or "fp8"')
        idle = self._idle.setdefault((os.getpid(), cache), [])
        try:
            generator = idle.pop()
        except IndexError:
            generator = _core.Generator(self._core, cache)
            for note in generator.notes:
                warnings.warn(note, QuenchWarning, stacklevel=3)
        try:
            if generator.context is not None and needed > generator.context:
                raise InputError(
                    f"the context is full: the model takes {generator.context} tokens, and this "
                    f"needs {needed}\nshorten the prompt, or ask for fewer new tokens"
                )
            generator.start(*arguments)
        except BaseException:
            idle.append(generator)
            raise

        def steps() -> Iterator[tuple[int, int]]:
            try:
                while tokens := generator.step():
                    yield from tokens
            finally:
                idle.append(generator)

        return steps()


def integers_in(tokens: Any, what: str) -> list[int]:
    tokens = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    try:
        found = [operator.index(x) for x in ([tokens] if isinstance(tokens, int) else tokens)]
    except TypeError:
        raise InputError(f"{what} must be token ids, as a tokenizer gives them") from None
    if any(abs(token) >= 2**63 for token in found):
        raise InputError(f"{what} has a number that is too large for a token")
    return found


def prompts_in(prompts: Any) -> tuple[list[list[int]], bool]:
    """Also says whether it is a batch. A tokenizer's padded output loses its padding."""
    if hasattr(prompts, "keys") and "input_ids" in prompts:
        found, is_batch = prompts_in(prompts["input_ids"])
        if prompts.get("attention_mask") is None:
            return found, is_batch
        masks = prompts_in(prompts["attention_mask"])[0]
        if list(map(len, masks)) != list(map(len, found)):
            raise InputError("attention_mask and input_ids differ in their shapes")
        return [
            [token for token, is_real in zip(*pair, strict=True) if is_real]
            for pair in zip(found, masks, strict=True)
        ], is_batch
    prompts = prompts.tolist() if hasattr(prompts, "tolist") else prompts
    is_batch = (
        isinstance(prompts, (list, tuple))
        and len(prompts) > 0
        and not isinstance(prompts[0], numbers.Number)
    )
    return [integers_in(x, "a prompt") for x in (prompts if is_batch else [prompts])], is_batch


def count_of(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise UsageError(f"{name} is {value!r}, but must be a whole number") from None


def sampling_of(
    temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
) -> tuple[float, int, float, int]:
    if temperature is None:
        temperature = 0.0 if top_k is None and top_p is None else 1.0
    if seed is not None and not 0 <= seed < 2**64:
        raise UsageError("seed must be from 0 to 2**64 - 1")
    return (
        temperature,
        count_of(top_k or 0, "top_k"),
        1.0 if top_p is None else top_p,
        secrets.randbits(64) if seed is None else seed,
    )
