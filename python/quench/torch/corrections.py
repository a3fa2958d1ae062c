"""What PyTorch's exporter fails on, or translates wrongly."""

from typing import Any

import numpy as np
import torch


def without_batch_norms(program: Any) -> Any:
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


def zero_hidden_rows(graph: Any) -> None:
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
