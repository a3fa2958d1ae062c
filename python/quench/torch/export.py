"""From a function of tensors to ONNX in memory, through PyTorch's own exporters."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from quench.errors import UnsupportedError
from quench.torch.sizes import UNBOUNDED, inputs_of, is_open

# The first whose torch.onnx.export takes an ExportedProgram and gives the model in memory.
OLDEST_TORCH = (2, 6)
# The attribute under which the exporters meet the user's module.
_ROOT = "root"
_SMALLEST_LENT_BYTES = 1024


@dataclass
class Names:
    inputs: list[str]
    outputs: list[str]
    # The least and the greatest of open sizes: by an input's index and an axis, and then by name.
    limits: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The places of each open size.
    equal: list[list[tuple[int, int]]] = field(default_factory=list)
    # Names for open sizes, by an input's index and an axis.
    sizes: dict[tuple[int, int], str] = field(default_factory=dict)


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives a tuple of tensors, which is what both exporters are best at."""

    def __init__(self, module: Any, call: Callable[[Any, Sequence[Any]], Sequence[Any]]) -> None:
        super().__init__()
        setattr(self, _ROOT, module)
        self.call = call
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.call(getattr(self, _ROOT), tensors))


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
        program = _without_batch_norms(program)
    translated = torch.onnx.export(program, (), dynamo=True, optimize=False, verbose=False)
    signature = translated.exported_program.graph_signature
    if changed := [
        *signature.user_inputs_to_mutate.values(),
        *signature.buffers_to_mutate.values(),
    ]:
        raise UnsupportedError(
            f"it changes an input or a buffer in place ({changed[0].removeprefix(_ROOT + '.')})"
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
    _zero_hidden_rows(model.graph)
    # A size that the module has fixed may still be written as a symbol.
    for value, fake in zip(model.graph.input, inputs_of(program), strict=True):
        for written, size in zip(value.type.tensor_type.shape.dim, fake.shape, strict=True):
            if not is_open(size):
                written.dim_value = int(size)
    return _named(model, names), weights


def _without_batch_norms(program: Any) -> Any:
    """Older exporters fail on them with today's onnxscript."""
    if not any("batch_norm" in str(node.target) for node in program.graph.nodes):
        return program

    def normalize(
        x: Any, gain: Any, bias: Any, mean: Any, variance: Any, _: float, epsilon: float
    ) -> tuple[Any, ...]:
        scale = (variance + epsilon).rsqrt() * (1 if gain is None else gain)
        shift = (0 if bias is None else bias) - mean * scale
        shape = (-1, *[1] * (x.ndim - 2))
        return (
            (x * scale.view(shape) + shift.view(shape)).to(x.dtype),
            x.new_zeros(0),
            x.new_zeros(0),
        )

    return program.run_decompositions(
        {torch.ops.aten._native_batch_norm_legit_no_training.default: normalize}
    )


def _zero_hidden_rows(graph: Any) -> None:
    """PyTorch's attention gives zeros for a query whose keys are all masked.

    The exporter's gives NaN for a mask of floats, and the mean of the values for one of booleans.
    """
    import onnx

    make = onnx.helper.make_node
    makers = {name: node for node in graph.node for name in node.output}
    guarded = {node.input[0] for node in graph.node if node.op_type == "IsNaN"}
    nodes = []
    for node in graph.node:
        nodes.append(node)
        origin = "".join(x.value for x in node.metadata_props if x.key == "namespace")
        if node.op_type != "Softmax" or "scaled_dot_product_attention" not in origin:
            continue
        scores, weights = makers[node.input[0]], node.output[0]
        if scores.op_type != "Add":
            continue
        if weights not in guarded:
            node.output[0] = raw = f"{weights} raw"
            nodes += [
                make("Constant", [], [f"{raw} 0"], value_float=0.0),
                make("CastLike", [f"{raw} 0", raw], [f"{raw} zero"]),
                make("IsNaN", [raw], [f"{raw} is NaN"]),
                make("Where", [f"{raw} is NaN", f"{raw} zero", raw], [weights]),
            ]
        elif (mask := makers.get(scores.input[1])) and mask.op_type == "Where":
            lowest = makers[mask.input[2]].attribute[0].t
            value = onnx.numpy_helper.to_array(lowest)
            lowest.CopyFrom(onnx.numpy_helper.from_array(np.full_like(value, -np.inf)))
    ordered = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(ordered.node)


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
    return _named(model, names), {}


def _unused_input(name: str, tensor: torch.Tensor) -> Any:
    import onnx

    dtype = (
        onnx.TensorProto.BFLOAT16
        if tensor.dtype == torch.bfloat16
        else onnx.helper.np_dtype_to_tensor_dtype(tensor.new_empty(0, device="cpu").numpy().dtype)
    )
    return onnx.helper.make_tensor_value_info(name, dtype, tensor.shape)


def _named(model: Any, names: Names) -> bytes:
    """Gives inputs, outputs, open sizes and layers the names that the user knows them by."""
    import onnx

    graph = model.graph
    # No name in an exported graph starts with a space.
    renamed = {value.name: name for value, name in zip(graph.input, names.inputs, strict=True)}
    _rename_values(graph, lambda old: renamed.get(old, old and f" {old}"))
    for output, name in zip(graph.output, names.outputs, strict=True):
        graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
        output.name = name
        output.ClearField("type")
    del graph.value_info[:]
    for places in names.equal:
        first, *others = (graph.input[i].type.tensor_type.shape.dim[axis] for i, axis in places)
        for size in others:
            size.CopyFrom(first)
    _name_sizes(graph.input, names.sizes)
    for (index, axis), (low, high) in names.limits.items():
        name = graph.input[index].type.tensor_type.shape.dim[axis].dim_param
        if name and (low, high) != (0, UNBOUNDED):
            names.ranges[name] = low, high
    for node in graph.node:
        node.name = node.name.replace(f"/{_ROOT}/", "/", 1)
        for entry in node.metadata_props:
            if entry.key == "namespace":
                entry.value = re.sub(rf"/{_ROOT}\.?", "/", entry.value)
    serialized: bytes = model.SerializeToString()
    return serialized


def _rename_values(graph: Any, rename: Callable[[str], str]) -> None:
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = rename(value.name)
    for node in graph.node:
        node.input[:] = map(rename, list(node.input))
        node.output[:] = map(rename, list(node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_values(attribute.g, rename)


def _name_sizes(inputs: Sequence[Any], given: dict[tuple[int, int], str]) -> None:
    """The first open size along axis 0 is "batch", and the first along axis 1 "tokens"."""
    names: dict[str, str] = {}
    for index, value in enumerate(inputs):
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if not size.dim_param:
                continue
            usual = given.get((index, axis)) or {0: "batch", 1: "tokens"}.get(axis)
            own = re.sub(r"\W", "_", f"{value.name}_{axis}")
            size.dim_param = names.setdefault(
                size.dim_param, usual if usual and usual not in names.values() else own
            )
