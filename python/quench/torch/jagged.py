"""Graphs that view values and offsets as jagged nested tensors, as graphs of dense ones.

PyTorch cannot trace attention on jagged tensors on a CPU, and its ONNX exporter takes no nested
tensor. So that attention is traced as an operator on values and offsets. The operator has an eager
definition too, which keeps it right under any other backend.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nested._internal import ops as nested_ops
from torch.nested._internal.nested_tensor import NestedTensor

_own_attention = nested_ops.jagged_scaled_dot_product_attention
# Whether it also stands in for PyTorch's on a GPU, and where gradients may be wanted.
_is_making_dense = False


@torch.library.custom_op("quench::ragged_attention", mutates_args=())  # type: ignore[untyped-decorator]
def _attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    offsets: torch.Tensor,
    scale: float,
    is_causal: bool,
) -> torch.Tensor:
    """Of [tokens, heads, width]."""
    result = q.new_zeros(*q.shape[:2], v.shape[2])
    for start, end in pairwise(offsets.tolist()):
        result[start:end] = torch.nn.functional.scaled_dot_product_attention(
            *(x[start:end].transpose(0, 1) for x in (q, k, v)), scale=scale, is_causal=is_causal
        ).transpose(0, 1)
    return result


_attention.register_fake(lambda q, k, v, *_: q.new_empty(*q.shape[:2], v.shape[2]))


def _traced_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    **others: Any,
) -> Any:
    operands = (query, key, value)
    stands_in = (
        all(
            isinstance(x, NestedTensor)
            and x.ndim == 4
            and x._ragged_idx == 2
            and x.lengths() is None
            and x.shape[1:3] == query.shape[1:3]
            for x in operands
        )
        and attn_mask is None
        and dropout_p == 0
        and (
            _is_making_dense
            or (is_fake(query) and query.is_cpu and not any(x.requires_grad for x in operands))
        )
    )
    if not stands_in:
        return _own_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, **others)
    like = query.transpose(1, 2)
    values = _attention(
        *(x.transpose(1, 2).values() for x in operands),
        like.offsets(),
        1 / math.sqrt(query.shape[3]) if scale is None else scale,
        is_causal,
    )
    return NestedTensor(values, like.offsets(), _metadata_cache=like._metadata_cache).transpose(
        1, 2
    )


def allow_tracing() -> None:
    nested_ops.jagged_scaled_dot_product_attention = _traced_attention


@contextlib.contextmanager
def _making_dense() -> Iterator[None]:
    global _is_making_dense
    _is_making_dense = True
    try:
        yield
    finally:
        _is_making_dense = False


def _as_onnx(q: Any, k: Any, v: Any, offsets: Any, scale: float, is_causal: bool) -> Any:
    # Its result is on the CPU, wherever its operands are.
    return torch.onnx.ops.symbolic(
        "quench::RaggedAttention",
        (q, k, v, offsets),
        {"scale": scale, "is_causal": int(is_causal)},
        dtype=q.dtype,
        shape=(*q.shape[:2], v.shape[2]),
        version=1,
    ).to(q.device)


def has_nested_values(graph: torch.fx.GraphModule) -> bool:
    return any(
        isinstance(node.meta.get("example_value"), NestedTensor) for node in graph.graph.nodes
    )


def made_dense(call: Any, inputs: Sequence[torch.Tensor]) -> torch.fx.GraphModule:
    """What `call` does to the dense tensors within its nested ones, at any sizes."""
    with _making_dense():
        graph = make_fx(call, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*inputs)
    graph.graph.eliminate_dead_code()
    for node in graph.graph.nodes:
        if node.target is torch.ops.quench.ragged_attention.default:
            node.target = _as_onnx
    graph.recompile()
    return graph
