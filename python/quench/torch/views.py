"""A graph's outputs may be views of each other, and what runs next relies on that."""

from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef


def split_off_views(graph: torch.fx.GraphModule) -> tuple[Any, Callable[..., Any] | None]:
    """A graph that gives what the outputs are views of, and a function that takes those views.

    The function, if one is needed, takes the graph's arguments and then its results.
    """
    nodes = list(graph.graph.nodes)
    outputs = nodes[-1].args[0]
    views: set[Any] = set()
    needed: dict[Any, None] = {}

    def need(node: Any) -> None:
        if _is_view(node):
            views.add(node)
            for source in node.all_input_nodes:
                need(source)
        elif node.op != "placeholder":
            needed[node] = None

    for node in outputs:
        need(node)
    if list(needed) == list(outputs):
        return graph, None

    head, tail = torch.fx.Graph(), torch.fx.Graph()
    copies: dict[Any, Any] = {}
    head.graph_copy(graph.graph, copies)
    head.output(tuple(copies[node] for node in needed))
    arguments = [node for node in nodes if node.op == "placeholder"]
    copies = {node: tail.placeholder(node.name) for node in (*arguments, *needed)}
    for node in nodes:
        if node in views:
            copies[node] = tail.node_copy(node, copies.__getitem__)
    tail.output(tuple(copies[node] for node in outputs))
    return torch.fx.GraphModule(graph, head), torch.fx.GraphModule(graph, tail).forward


def only_takes_views(graph: torch.fx.GraphModule) -> bool:
    return all(node.op in ("placeholder", "output") or _is_view(node) for node in graph.graph.nodes)


def _is_view(node: Any) -> bool:
    """Or a tuple of views. An operation in place gives its operand itself, and is none."""
    made = _tensors_of(node)
    read = [x for source in node.all_input_nodes for x in _tensors_of(source)]
    is_item = any(
        not isinstance(x.meta.get("example_value"), torch.Tensor) and _is_view(x)
        for x in node.all_input_nodes
    )
    if is_item and made and any(made[0] is x for x in read):
        return True
    storages = {StorageWeakRef(x.untyped_storage()) for x in read}
    return bool(made) and all(
        StorageWeakRef(y.untyped_storage()) in storages and all(y is not x for x in read)
        for y in made
    )


def _tensors_of(node: Any) -> list[torch.Tensor]:
    value = node.meta.get("example_value")
    values = value if isinstance(value, (list, tuple)) else [value]
    return [x for x in values if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def axis_order(like: Any) -> list[int] | None:
    """Of a result that eager would not store row by row, outermost first."""
    if not isinstance(like, torch.Tensor):
        return None
    strides = [x.node.hint if isinstance(x, torch.SymInt) else x for x in like.stride()]
    if None in strides:
        return None
    order = sorted(range(like.ndim), key=lambda axis: -strides[axis])
    return None if order == sorted(order) else order


def in_order(result: torch.Tensor, order: list[int]) -> torch.Tensor:
    return torch.empty_permuted(
        result.shape, order, dtype=result.dtype, device=result.device
    ).copy_(result)
