"""Sequences of different lengths, as the inputs and outputs of a model compiled with `ragged`."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from quench.errors import InputError
from quench.frameworks import is_tensor, on_host
from quench.reports import TensorInfo


class Ragged(NamedTuple):
    """Sequence i is values[offsets[i]:offsets[i + 1]]."""

    values: Any
    offsets: Any


def is_ragged(value: Any) -> bool:
    return isinstance(value, (Ragged, list)) or (is_tensor(value) and value.is_nested)


def _sequences(value: Any) -> list[Any]:
    if not isinstance(value, Ragged):
        return list(value.unbind() if is_tensor(value) else value)
    offsets = np.asarray(on_host(value.offsets))
    if (
        offsets.ndim != 1
        or offsets.dtype.kind not in "iu"
        or offsets[:1].tolist() != [0]
        or offsets[-1] != len(value.values)
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise InputError(
            "the offsets must be integers that rise from 0 to the number of values, "
            f"{len(value.values)}"
        )
    return [value.values[start:end] for start, end in pairwise(offsets.tolist())]


def _padded(sequences: Sequence[Any], longest: int, info: TensorInfo) -> Any:
    parts = [np.asarray(on_host(sequence)) for sequence in sequences if len(sequence) > 0]
    if len({part.shape[1:] for part in parts}) > 1:
        raise InputError(f'the sequences of "{info.name}" differ in more than their length')
    inner = [size if isinstance(size, int) else 1 for size in info.shape[2:]]
    like = np.concatenate(parts) if parts else np.zeros((0, *inner), _zero_type(info))
    padded = np.zeros((len(sequences), longest, *like.shape[1:]), like.dtype)
    padded[np.arange(longest) < np.array([len(x) for x in sequences], int)[:, None]] = like
    return padded


def _zero_type(info: TensorInfo) -> Any:
    return {"b": np.float32 if info.dtype == "bf16" else bool, "f": np.float32}.get(
        info.dtype[0], np.int64
    )


def run_ragged(
    given: dict[str, Any],
    mask_name: str,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
    run: Callable[[dict[str, Any]], list[Any]],
) -> list[Any]:
    """Outputs with a value for each token come back in the form of the first ragged input."""
    infos = {info.name: info for info in inputs}
    sequences = {name: _sequences(x) for name, x in given.items() if name in infos and is_ragged(x)}
    first = next(iter(sequences))
    if any(isinstance(x, str) for x in sequences[first]):
        raise InputError(f'"{first}" takes token ids, as a tokenizer gives them, and not text')
    try:
        lengths, *others = ([len(x) for x in each] for each in sequences.values())
    except TypeError:
        raise InputError("a list must hold sequences: [[1, 2, 3], [4, 5]]") from None
    if any(other != lengths for other in others):
        raise InputError(f"the sequences of {' and '.join(sequences)} differ in their lengths")
    mask = infos[mask_name]
    longest = max([1, *lengths])
    if isinstance(fixed := mask.shape[1], int):
        if longest > fixed:
            raise InputError(
                f"a sequence has {longest} tokens, but the model takes at most {fixed}"
            )
        longest = fixed
    is_real = np.arange(longest) < np.array(lengths, int)[:, None]
    padded = {mask_name: is_real.astype(_zero_type(mask))}
    if "token_type_ids" in infos:
        padded["token_type_ids"] = np.zeros(is_real.shape, np.int64)
    padded |= {name: on_host(x) for name, x in given.items() if name not in sequences}
    padded |= {name: _padded(each, longest, infos[name]) for name, each in sequences.items()}

    form = given[first]
    is_torch = is_tensor(form) or any(map(is_tensor, sequences[first]))
    if is_torch:
        import torch

        padded = {name: torch.as_tensor(x) if name in infos else x for name, x in padded.items()}
    offsets = np.cumsum([0, *lengths])

    def like_input(y: Any) -> Any:
        if isinstance(form, list):
            return [row[:length] for row, length in zip(y, lengths, strict=True)]
        if isinstance(form, Ragged):
            return Ragged(y[is_real], form.offsets)
        return torch.nested.nested_tensor_from_jagged(y[is_real], torch.as_tensor(offsets))

    by_token = {info.shape[:2] for name, info in infos.items() if name in sequences or info is mask}
    return [
        like_input(y) if info.shape[:2] in by_token else y
        for info, y in zip(outputs, run(padded), strict=True)
    ]
