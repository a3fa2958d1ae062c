"""The fused operators that torch.compile meets inside nn.Transformer's layers, spelled out."""

from typing import Any

import torch
from torch.nn import functional

_KEY_PADDING = 1


def spell_out(graph: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """A copy in which the exporter finds only what it knows."""
    definitions = {
        torch._transformer_encoder_layer_fwd: _encoder_layer,
        torch._native_multi_head_attention: _attention,
    }
    copy = torch.fx.Graph()
    copy.output(copy.graph_copy(graph.graph, {}))
    for node in copy.nodes:
        if node.op == "call_function":
            node.target = definitions.get(node.target, node.target)
    return torch.fx.GraphModule(graph, copy)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    weight: Any,
    bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*x).unflatten(-1, (heads, -1)).transpose(1, 2) for x in parts)
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), float("-inf"))
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), weight, bias)
    return result, (weights.mean(1) if average else weights) if need_weights else None


def _encoder_layer(
    x: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    weight: Any,
    bias: Any,
    is_gelu: bool,
    is_norm_first: bool,
    epsilon: float,
    *rest: Any,
) -> Any:
    first_norm, second_norm, up, down = rest[0:2], rest[2:4], rest[4:6], rest[6:8]
    mask, mask_type = (*rest[8:], None, None)[:2]

    def attend(y: Any) -> Any:
        projections = qkv_weight, qkv_bias, weight, bias
        return _attention(y, y, y, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(y: Any) -> Any:
        activation = functional.gelu if is_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *up)), *down)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, (width,), *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm, epsilon)
    return x
