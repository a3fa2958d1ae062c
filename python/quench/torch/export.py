"""From a function of tensors to ONNX in memory, through PyTorch's own exporters."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from quench.errors import UnsupportedError
from quench.torch.corrections import without_batch_norms, zero_hidden_rows
from quench.torch.names import ROOT, Names, named
from quench.torch.sizes import inputs_of, is_open

# The first whose torch.onnx.export takes an ExportedProgram and gives the model in memory.
OLDEST_TORCH = (2, 6)
_SMALLEST_LENT_BYTES = 1024


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives a tuple of tensors, which is what both exporters are best at."""

    def __init__(self, module: Any, call: Callable[[Any, Sequence[Any]], Sequence[Any]]) -> None:
        super().__init__()
        setattr(self, ROOT, module)
        self.call = call
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.call(getattr(self, ROOT), tensors))


def _torch_version() -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])


def check_installation() -> None:
    if _torch_version() < OLDEST_TORCH:
        raise UnsupportedError(
            f"compiling a module needs PyTorch {'.'.join(map(str, OLDEST_TORCH))} or later, and "
            f"this is {torch.__version__}\nupgrade it, or export the model to ONNX and compile that"
        )
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise UnsupportedError(
            f"compiling a module needs onnx and onnxscript ({error})\n"
            'pip install "quench-ml[torch]"'
        ) from error


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Without gradients, autocast, fused attention modules or the exporters' chatter."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    logs_disabled = logging.root.manager.disable
    torch.backends.mha.set_fastpath_enabled(False)
    logging.disable(logging.CRITICAL)
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
            warnings.catch_warnings(),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logs_disabled)
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def autocast_precision(device: torch.device) -> str | None:
    if not torch.is_autocast_enabled(device.type):
        return None
    return "bf16" if torch.get_autocast_dtype(device.type) == torch.bfloat16 else "f16"


def reason_of(error: BaseException) -> str:
    """The exporters wrap the cause in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return (
        re.sub(r"\x1b\[\d+m", "", str(error)).strip().partition("\n")[0][:300]
        or type(error).__name__
    )


def capture(flat: Flat, tensors: Sequence[torch.Tensor], open_axes: Sequence[Sequence[int]]) -> Any:
    """An ExportedProgram, in which each open axis stays open if the model allows."""
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in open_axes)
    # The exporter takes one tensor in two places for one input.
    examples = tuple(x.detach().clone() for x in tensors)
    return torch.export.export(
        flat, examples, dynamic_shapes=(shapes,) if shapes else None, strict=False
    )


def translate(program: Any, names: Names) -> tuple[bytes, dict[str, Any]]:
    """The serialized model, and the weights that it refers to, which stay where they are."""
    from onnxscript import ir

    if _torch_version() < (2, 8):
        program = without_batch_norms(program)
    translated = torch.onnx.export(program, (), dynamo=True, optimize=False, verbose=False)
    signature = translated.exported_program.graph_signature
    if changed := [
        *signature.user_inputs_to_mutate.values(),
        *signature.buffers_to_mutate.values(),
    ]:
        raise UnsupportedError(
            f"it changes an input or a buffer in place ({changed[0].removeprefix(ROOT + '.')})"
        )
    graph = translated.model.graph
    weights: dict[str, Any] = {}
    for value in graph.initializers.values():
        tensor = value.const_value
        if isinstance(tensor.raw, torch.Tensor) and tensor.nbytes >= _SMALLEST_LENT_BYTES:
            location = str(len(weights))
            weights[location] = tensor.raw.detach().cpu().contiguous().view(-1).view(torch.uint8)
            value.const_value = ir.ExternalTensor(
                location, 0, tensor.nbytes, tensor.dtype, shape=tensor.shape, name=value.name
            )
    model = ir.serde.serialize_model(translated.model)
    zero_hidden_rows(model.graph)
    # A size that the module has fixed may still be written as a symbol.
    for value, fake in zip(model.graph.input, inputs_of(program), strict=True):
        for written, size in zip(value.type.tensor_type.shape.dim, fake.shape, strict=True):
            if not is_open(size):
                written.dim_value = int(size)
    return named(model, names), weights


def trace(
    flat: Flat, tensors: Sequence[torch.Tensor], names: Names
) -> tuple[bytes, dict[str, Any]]:
    """By the older exporter. It would fix a size without saying so, so all are fixed."""
    import onnx

    file = io.BytesIO()
    inputs = [f"input {i}" for i in range(len(tensors))]
    torch.onnx.export(
        flat, tuple(tensors), file, input_names=inputs, opset_version=17, dynamo=False
    )
    model = onnx.load_from_string(file.getvalue())
    # It drops the inputs that nothing reads.
    kept = {value.name: value for value in model.graph.input}
    ordered = [
        kept.get(name) or _unused_input(name, x) for name, x in zip(inputs, tensors, strict=True)
    ]
    del model.graph.input[:]
    model.graph.input.extend(ordered)
    return named(model, names), {}


def _unused_input(name: str, tensor: torch.Tensor) -> Any:
    import onnx

    dtype = (
        onnx.TensorProto.BFLOAT16
        if tensor.dtype == torch.bfloat16
        else onnx.helper.np_dtype_to_tensor_dtype(tensor.new_empty(0, device="cpu").numpy().dtype)
    )
    return onnx.helper.make_tensor_value_info(name, dtype, tensor.shape)
