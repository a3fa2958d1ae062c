"""Makes a model that shows a fault as small as it can."""

import onnx
from onnx import helper


def names_read_by(node):
    inner = [x for attribute in node.attribute for x in attribute.g.node]
    return {*node.input, *(name for x in inner for name in names_read_by(x))}


def pruned(model, output):
    """With only that output, and what it needs."""
    needed, nodes = {output}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed |= names_read_by(node)
            nodes.insert(0, node)
    constants = [x for x in model.graph.initializer if x.name in needed]
    outputs = [helper.make_empty_tensor_value_info(output)]
    graph = helper.make_graph(nodes, model.graph.name, model.graph.input, outputs, constants)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def smaller_than(model):
    """Each value as the only output, earliest first, and then each node replaced by an operand."""
    for node in model.graph.node:
        yield pruned(model, node.output[0])
    for index, node in enumerate(model.graph.node):
        for operand in sorted(names_read_by(node)):
            changed = onnx.ModelProto()
            changed.CopyFrom(model)
            changed.graph.node[index].CopyFrom(
                helper.make_node("Identity", [operand], node.output[:1])
            )
            yield changed
            yield from (pruned(changed, output.name) for output in model.graph.output)


def size_of(model):
    return sum(node.op_type != "Identity" for node in model.graph.node), len(model.graph.node)


def shrunk(model, fails):
    """`fails` must be false for a model that is not valid."""
    while True:
        candidates = (x for x in smaller_than(model) if size_of(x) < size_of(model))
        smaller = next(filter(fails, candidates), None)
        if smaller is None:
            return model
        model = smaller
