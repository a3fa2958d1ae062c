"""quench.compile()."""

import contextlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from quench import _core
from quench.budgets import Metric, classes_of, on_samples, search_of
from quench.errors import QuenchWarning, UsageError
from quench.frameworks import is_module, is_ray_dataset
from quench.model import Model, StrPath
from quench.reports import Report, TensorInfo
from quench.samples import dataset_of, record_of
from quench.signature import Signature
from quench.sources import Source, onnx_source, watch_float_model


def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    quant: str | None = None,
    group: int | None = None,
    calib: Any = None,
    min_snr: float | None = None,
    min_agreement: float | None = None,
    max_drop: float | None = None,
    labels: Any = None,
    metric: Metric | None = None,
    time_limit: float | None = None,
    recipe: StrPath | None = None,
    save_recipe: StrPath | None = None,
    target: str | None = None,
    precision: str | None = None,
    dim: Mapping[str, int | tuple[int, int]] | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    tune: str = "fast",
    effort: str = "normal",
    ranges: str = "auto",
    keep_float: str | Sequence[str] = (),
    mask: str | None = None,
    ragged: str | None = None,
    stats: StrPath | Sequence[StrPath] = (),
    save_stats: StrPath | None = None,
    dump: StrPath | None = None,
    log: StrPath | None = None,
    report: StrPath | None = None,
    device: Any = None,
    threads: int | None = None,
    progress: Callable[[str, float], object] | None = None,
) -> Model:
    """Freezes, quantizes, fuses and tunes a model.

    Args:
        model: ONNX as a path, bytes or a ModelProto; a torch.nn.Module; or an ExportedProgram.
        example_inputs: A typical call, at whose sizes the model is tuned: an array, a tuple of
            positional arguments, or a dict of keyword arguments. A module needs it, unless it is
            a Hugging Face causal language model.
        example_kwargs: Keyword arguments beside positional ones.
        dynamic: Which of a module's sizes may change where it allows that. By default batches and
            sequences; True adds those of images, and False fixes all.
        quant: "none", "int8", "int8-static", "int8-weight", "fp8", "fp8-static" or "int4"; or
            "auto", the fastest mixture within `min_snr`, `min_agreement` or `max_drop`.
        calib: Samples along axis 0: an array, a dict of arrays, a path, a DataLoader or any other
            iterable of arrays, tuples or dicts; a function that is given the float model and
            calls it in a loop; or a Ray Dataset, whose blocks the cluster's workers share.
        labels: For `max_drop`, a class for each sample of `calib`, in its order; or a file of them.
        metric: For `max_drop` in its own units: metric(outputs, reference, samples), the higher
            the better. It gets dicts of this model's and the float model's outputs for some
            samples, and an array of their places in `calib`.
        target: "cpu", "cpu:avx2", "cpu:dot", "cuda" or "cuda:sm_90". By default "cuda" for
            examples that are on a GPU, and otherwise "cpu".
        dim: A size, or the least and the greatest, for each open size that it names.
        ragged: The mask input whose padded positions are not to be computed.
        progress: Called with a stage's name and the share of it that is done.

    The other keywords mirror the flags of `quench compile`.
    """
    if is_module(model):
        from quench.torch.decoders import decoder_source
        from quench.torch.modules import module_source

        call = (model, example_inputs, example_kwargs or {}, dynamic)
        source = (None if ragged else decoder_source(*call)) or module_source(*call)
    elif example_kwargs is not None or dynamic is not None:
        raise UsageError(
            "example_kwargs and dynamic are for PyTorch modules; for ONNX, use dim and shape"
        )
    else:
        source = onnx_source(model)
    options = options_of(
        quant=quant,
        min_snr=min_snr,
        min_agreement=min_agreement,
        max_drop=max_drop,
        labels=labels,
        metric=metric,
        time_limit=time_limit,
        recipe=recipe,
        save_recipe=save_recipe,
        target=target,
        precision=precision,
        dim=dim,
        shape=shape,
        tune=tune,
        effort=effort,
        ranges=ranges,
        keep_float=keep_float,
        mask=mask,
        ragged=ragged,
        group=group,
        stats=stats,
        save_stats=save_stats,
        dump=dump,
        log=log,
        report=report,
        device=device,
        threads=threads,
    )
    if not is_module(model):
        return compile_source(source, options, calib, example_inputs, progress)
    compiled = compile_source(source, options, calib, None, progress)
    compiled._call = {
        "example_inputs": example_inputs,
        "example_kwargs": example_kwargs,
        "dynamic": dynamic,
    }
    return compiled


def options_of(**given: Any) -> dict[str, Any]:
    """Keywords of compile() in the forms that the compiled part takes."""
    options = {name: value for name, value in given.items() if value is not None}
    for name in ("keep_float", "stats"):
        if isinstance(options.get(name), (str, os.PathLike)):
            options[name] = [options[name]]
    if "dim" in options:
        options["dim"] = {
            name: size if isinstance(size, Sequence) else (size, size)
            for name, size in options["dim"].items()
        }
    if "labels" in options:
        options["labels"] = classes_of(options["labels"])
    if "metric" in options:
        options["metric"] = on_samples(options["metric"])
    if "device" in options:
        options["device"] = str(options["device"])
    return options


def compile_source(
    source: Source,
    options: dict[str, Any],
    calib: Any = None,
    example: Any = None,
    progress: Callable[[str, float], object] | None = None,
) -> Model:
    defaults = dict(source.defaults)
    if "target" in options:
        defaults.pop("device", None)
    options = defaults | options
    options["dim"] = _common_ranges(defaults.get("dim", {}), options.get("dim", {}))
    with contextlib.ExitStack() as stack:
        if calib is not None or example is not None:
            inputs = [TensorInfo(**info) for info in _core.inputs_of(source.onnx, options)]
        if example is not None:
            options["example_shapes"] = {
                name: list(x.shape) for name, x in record_of(example, inputs).items()
            }
        # GPTQ and the search read the samples again, so they have to come here.
        if (
            is_ray_dataset(calib)
            and options.get("effort") != "max"
            and options.get("quant") != "auto"
        ):
            from quench.ray import statistics_of

            merged = stack.enter_context(statistics_of(calib, source.onnx, options, inputs))
            options["stats"] = [*options.get("stats", []), merged]
        elif calib is not None:
            names = [info.name for info in inputs]
            watch = source.watch or watch_float_model(source, options)
            options["calib"] = stack.enter_context(
                dataset_of(calib, inputs, source.signature or Signature(names, names), watch)
            )
        core, report = _core.compile(source.onnx, options, progress)
    for warning in report["warnings"]:
        warnings.warn(warning, QuenchWarning, stacklevel=3)
    report["search"] = search_of(report["search"])
    return Model(core, source.signature, Report(**report))


def _common_ranges(allowed: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    for name in allowed.keys() & asked.keys():
        low, high = allowed[name]
        if asked[name][0] < low or asked[name][-1] > high:
            raise UsageError(
                f"dim has {name}={asked[name]}, but the module's code allows only {low}..{high}"
            )
    return {**allowed, **asked}
