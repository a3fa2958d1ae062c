"""A Hugging Face causal language model, with its keys and values as inputs and outputs."""

import dataclasses
import functools
import inspect
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from quench.errors import QuenchWarning, UnsupportedError
from quench.signature import Signature
from quench.sources import Source
from quench.torch import export, sizes
from quench.torch.modules import arguments_of, in_eval_mode, options_for, watch_module
from quench.torch.names import Names
from quench.torch.structure import Structure

_INPUTS = ["input_ids", "attention_mask", "position_ids"]
# Sizes that differ from each other, and that the exporter does not take for constants.
_BATCH, _TOKENS, _PAST = 2, 3, 5


def decoder_source(
    module: Any, example: Any, example_kwargs: Mapping[str, Any], dynamic: bool | None
) -> Source | None:
    """None for other modules, and for example calls that ask for more than logits."""
    module = getattr(module, "_orig_mod", module)
    if not _is_causal(module) or dynamic is False:
        return None
    has_example = example is not None or bool(example_kwargs)
    given: dict[str, Any] = {}
    if has_example:
        args, kwargs = arguments_of(example, example_kwargs)
        given = dict(zip(_parameters(module), args, strict=False)) | kwargs
        if "input_ids" not in given or given.keys() - _INPUTS or given["input_ids"].is_cuda:
            return None
    export.check_installation()
    try:
        with in_eval_mode(module), export.exporting():
            source = _export(module)
    except Exception as error:  # the module's own code runs here, and may raise anything
        reason = f"the model's cache cannot be exported ({export.reason_of(error)})"
        if not has_example:
            raise UnsupportedError(
                f"{reason}\ngive example inputs to compile it without"
            ) from error
        warnings.warn(f"{reason}, so it is compiled without", QuenchWarning, stacklevel=3)
        return None
    if has_example:
        source.defaults["example_shapes"] = {"input_ids": list(given["input_ids"].shape)}
    return source


def _parameters(module: Any) -> list[str]:
    declared = inspect.signature(module.forward).parameters.values()
    return [p.name for p in declared if p.kind is p.POSITIONAL_OR_KEYWORD]


def _cache_keyword(module: Any) -> str:
    """It depends on the version of transformers."""
    return "cache" if "cache" in _parameters(module) else "past_key_values"


def _is_causal(module: Any) -> bool:
    transformers = sys.modules.get("transformers")
    return (
        transformers is not None
        and isinstance(module, transformers.PreTrainedModel)
        and module.can_generate()
        and not getattr(module.config, "is_encoder_decoder", False)
        and {"input_ids", "attention_mask", _cache_keyword(module)} <= {*_parameters(module)}
    )


def _call(names: Sequence[str], module: Any, tensors: Sequence[Any]) -> Any:
    """The module's result, and the keys and values of each layer."""
    from transformers import DynamicCache

    # Without a configuration, no layer drops what has left its window; the masks hide that.
    cache = DynamicCache()
    past = tensors[len(names) :]
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    given = dict(zip(names, tensors, strict=False)) | {_cache_keyword(module): cache}
    result = module(**given, use_cache=True, return_dict=True)
    return result, [x for layer in cache for x in layer[:2]]


def _export(module: Any) -> Source:
    names = [name for name in _INPUTS if name in _parameters(module)]

    def inputs_after(past: int, tokens: int) -> list[Any]:
        positions = torch.arange(past, past + tokens, device=module.device).repeat(_BATCH, 1)
        return [positions + 1, positions.new_ones(_BATCH, past + tokens), positions][: len(names)]

    result, past = _call(names, module, inputs_after(0, _PAST))
    if not past or any(x.ndim != 4 or x.shape[2] != _PAST for x in past):
        raise UnsupportedError("it is not one of keys and values")
    tensors = inputs_after(_PAST, _TOKENS) + [x.contiguous() for x in past]

    def flat_call(module: Any, tensors: Sequence[Any]) -> list[Any]:
        result, present = _call(names, module, tensors)
        return [result.logits, *present]

    open_axes = [[0, 1]] * len(names) + [[0, 2]] * len(past)
    program = export.capture(export.Flat(module, flat_call), tensors, open_axes)
    for fake, axes in zip(sizes.inputs_of(program), open_axes, strict=True):
        if not all(sizes.is_open(fake.shape[axis]) for axis in axes):
            raise UnsupportedError("its code fixes a length")
    layers = [f"{i // 2}.{('key', 'value')[i % 2]}" for i in range(len(past))]
    inputs = names + [f"past_key_values.{layer}" for layer in layers]
    outputs = ["logits"] + [f"present.{layer}" for layer in layers]
    onnx = export.translate(program, Names(inputs, outputs, sizes={(len(names), 2): "past"}))

    only_logits = type(result)(
        **{f.name: None for f in dataclasses.fields(result)} | {"logits": result.logits}
    )
    signature = Signature(
        inputs,
        _parameters(module),
        optional={"return_dict": True, "use_cache": False, _cache_keyword(module): None},
        result=Structure(only_logits),
    )
    defaults: dict[str, Any] = options_for([], []) | {"dim": {}}
    if module.device.type == "cuda":
        defaults |= {"target": "cuda", "device": str(module.device)}
    if context := getattr(module.config, "max_position_embeddings", None):
        defaults["dim"]["past"] = (0, context - 1)
    return Source(onnx, signature, functools.partial(watch_module, module), defaults)
