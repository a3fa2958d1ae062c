"""Compiled models, and running them."""

import functools
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from quench import _core
from quench.errors import InputError, QuenchWarning
from quench.frameworks import is_tensor, on_host, shown_in_torch_profiler
from quench.generation import Generators, count_of, integers_in, prompts_in, sampling_of
from quench.ragged import is_ragged, run_ragged
from quench.reports import Explanation, Report, Search, Step, TensorInfo
from quench.signature import Signature, made_up_for_decoder

StrPath = str | os.PathLike[str]


class Model:
    """What quench.compile() and quench.load() give.

    Any number of threads may run one at once. It survives fork and pickle. Given torch tensors it
    returns torch tensors, on their device; given other arrays, numpy arrays.
    """

    def __init__(
        self, core: _core.Model, signature: Signature | None = None, report: Report | None = None
    ) -> None:
        self._core = core
        self.inputs = tuple(TensorInfo(**info) for info in core.inputs)
        self.outputs = tuple(TensorInfo(**info) for info in core.outputs)
        self.report = report
        """None for a model that was loaded from a file."""
        names = [info.name for info in self.inputs]
        self._signature = signature or Signature(names, names)
        self._signature.may_lack = made_up_for_decoder(names)
        self._mask = core.ragged
        self._generators = Generators(core)
        self._output_names = [info.name for info in self.outputs]
        # The keywords with which compile() exported its module.
        self._call: dict[str, Any] | None = None

    @property
    def target(self) -> str:
        return self._core.target

    @property
    def quant(self) -> str:
        return self._core.quant

    @property
    def device(self) -> str:
        """Where it runs: "cpu" or "cuda:N"."""
        return self._core.device

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The outputs by name. Those that `out` names are written to its arrays, which must fit."""
        if not isinstance(inputs, Mapping):
            raise InputError("run() takes a dict of arrays by name; call the model for positions")
        if out and (unknown := out.keys() - self._output_names):
            raise InputError(
                f'the model has no output "{unknown.pop()}"; it has {", ".join(self._output_names)}'
            )
        if self._mask and any(is_ragged(inputs.get(info.name)) for info in self.inputs):
            if out:
                raise InputError("out= takes padded arrays, and so needs padded inputs")
            return dict(zip(self._output_names, self._run_ragged(dict(inputs)), strict=True))
        targets = [out.get(name) for name in self._output_names] if out else None
        results = self._run(self._signature.select(inputs), targets)
        return dict(zip(self._output_names, results, strict=True))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As the module that it came from. From a file, it gives its output or a tuple of them."""
        if self._mask and any(map(is_ragged, (*args, *kwargs.values()))):
            given = self._signature.named(args, kwargs)
            self._signature.check_constants(given)
            if any(is_ragged(given.get(info.name)) for info in self.inputs):
                return self._signature.pack(self._run_ragged(given))
        return self._signature.pack(self._run(self._signature.arrays(args, kwargs), None))

    def generate(
        self,
        prompts: Any,
        max_new_tokens: int = 64,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Any = (),
        stream: bool = False,
        cache: str | None = None,
    ) -> Any:
        """The tokens that follow a prompt, as a list; for a batch, a list for each prompt.

        Args:
            prompts: Token ids, a batch of them with any lengths, or a tokenizer's output.
            temperature: By default 0, for the likeliest token; or 1 with `top_k` or `top_p`.
            seed: By default a new one for each call.
            stop: One token or several. A sequence ends with the first of them, which it includes.
            stream: Gives an iterator of tokens; for a batch, of (the prompt's index, token).
            cache: How keys and values are kept: "f32", "f16", "bf16" or "fp8". By default as the
                model has them.
        """
        batch, is_batch = prompts_in(prompts)
        count = count_of(max_new_tokens, "max_new_tokens")
        stops = integers_in(() if stop is None else stop, "stop")
        may_end_early = stream or stops
        tokens = self._generators.tokens(
            cache or "",
            0 if may_end_early else max(map(len, batch)) + count - 1,
            batch,
            count,
            *sampling_of(temperature, top_k, top_p, seed),
            stops,
        )
        if stream:
            return tokens if is_batch else (token for _, token in tokens)
        results: list[list[int]] = [[] for _ in batch]
        for index, token in tokens:
            results[index].append(token)
        return results if is_batch else results[0]

    def _run_ragged(self, given: dict[str, Any]) -> list[Any]:
        def run(padded: dict[str, Any]) -> list[Any]:
            return self._run(self._signature.select(padded), None)

        return run_ragged(given, self._mask, self.inputs, self.outputs, run)

    def _run(self, arrays: list[Any], out: list[Any] | None) -> list[Any]:
        if is_tensor(arrays[0]) if arrays else self._signature.result is not None:
            return _tensor_runner()(self._core, self.inputs, self.outputs, arrays, out)
        results = shown_in_torch_profiler(self._core.run)(arrays, out, False)
        if out is None:
            return results
        return [new if given is None else given for new, given in zip(results, out, strict=True)]

    @property
    def deadline(self) -> float | None:
        """The seconds after which a call raises CancelledError; by default None."""
        return self._core.deadline

    @deadline.setter
    def deadline(self, seconds: float | None) -> None:
        self._core.set_deadline(seconds)

    def cancel(self) -> None:
        """Makes long calls that are in progress on other threads raise CancelledError."""
        self._core.cancel()

    def wait(self) -> None:
        """Waits for the calls on a GPU's tensors, and raises if one met an index out of range.

        Without this, a later call raises.
        """
        self._core.wait()

    def save(self, path: StrPath) -> None:
        """Writes a .qnch file. `path` is replaced only once the new file is whole."""
        self._core.save(path)

    def export(self, path: StrPath, *, matmul_nbits: bool = False) -> None:
        """Writes standard ONNX, with QuantizeLinear and DequantizeLinear.

        With `matmul_nbits`, products with 4-bit weights are ONNX Runtime's MatMulNBits instead.
        """
        self._core.export(path, matmul_nbits)

    def steps(self, inputs: Mapping[str, Any] | None = None) -> list[Step]:
        """The kernel launches of one call on these inputs, or on small generated ones."""
        arrays = {name: on_host(array) for name, array in (inputs or {}).items()}
        return [Step(**step) for step in self._core.steps(arrays or None)]

    def why(self, name: str) -> list[Explanation]:
        """Why the nodes of that name, module or shell pattern were not fused or not quantized."""
        return [Explanation(**node) for node in self._core.explain(name)]

    def summary(self) -> str:
        """The inputs and outputs, the precisions of the multiply-adds, and what stayed float."""
        steps = self.steps()
        macs: Counter[str] = Counter()
        for step in steps:
            macs[step.precision] += step.macs
        shares = [
            f"{count / macs.total():.1%} {kind}" for kind, count in macs.most_common() if count
        ]
        scheme = "float" if self.quant == "none" else self.quant
        lines = [("model", f"{scheme} for {self.target}, here on {self._core.machine}")]
        lines += [("input", str(info)) for info in self.inputs]
        lines += [("output", str(info)) for info in self.outputs]
        lines.append(("steps", str(len(steps))))
        if shares:
            lines.append(("products", ", ".join(shares)))
        if search := self.report and self.report.search:
            lines.append(("search", _verdict(search)))
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.report.float_layers if self.report else []:
            by_reason.setdefault(reason, []).append(name)
        for reason, (first, *others) in by_reason.items():
            more = f" and {len(others)} like it" if others else ""
            lines.append(("left float", f"{first}{more}: {reason}"))
        return "\n".join(f"{label:<12}{text}" for label, text in lines)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, infos)) for infos in (self.inputs, self.outputs))
        return f"<quench.Model {self.quant} on {self.device}: ({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.qnch")
            self.save(path)
            contents = path.read_bytes()
        return _unpickle, (contents, self.device, self._core.threads, self._signature, self.report)


def _verdict(search: Search) -> str:
    if search.why_float or search.held_out is None:
        return f"nothing helps: {search.why_float}"
    value, low, high = search.held_out
    return (
        f"{search.speedup:.2f}x float; {search.measure} {value:.3g} ({low:.3g} to {high:.3g}) on "
        f"{search.held_out_samples} held-out samples, for a budget of {search.budget:g}"
    )


@functools.cache
def _tensor_runner() -> Callable[..., list[Any]]:
    """An import statement would cost a microsecond in every call."""
    from quench.torch import tensors

    return tensors.run


def _unpickle(
    contents: bytes, device: str, threads: int, signature: Signature, report: Report | None
) -> Model:
    # The mapping outlives the file's name.
    with tempfile.NamedTemporaryFile(suffix=".qnch") as file:
        file.write(contents)
        file.flush()
        return Model(_core.Model.load(file.name, device, threads), signature, report)


def load(path: StrPath, device: Any = None, threads: int | None = None) -> Model:
    """Maps a .qnch file, which must not be written to while the model lives. Replacing it is safe.

    `device` is "cpu", "cuda" or "cuda:N"; by default the kind that the file was compiled for.
    `threads` is for each call; by default all that are available.
    """
    core = _core.Model.load(path, str(device or ""), threads or 0)
    for note in core.notes:
        warnings.warn(f'"{os.fspath(path)}": {note}', QuenchWarning, stacklevel=2)
    return Model(core)
