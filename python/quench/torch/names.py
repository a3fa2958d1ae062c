"""The names in an exported graph."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from quench.torch.sizes import UNBOUNDED

# The attribute under which the exporters meet the user's module.
ROOT = "root"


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


def named(model: Any, names: Names) -> bytes:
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
        node.name = node.name.replace(f"/{ROOT}/", "/", 1)
        for entry in node.metadata_props:
            if entry.key == "namespace":
                entry.value = re.sub(rf"/{ROOT}\.?", "/", entry.value)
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
