"""Seeded random models with open sizes.

Nodes are proposed blindly, and kept if ONNX Runtime runs them at every size.
"""

import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper

SIZES = [{"n": 1, "h": 6, "w": 10}, {"n": 2, "h": 9, "w": 4}, {"n": 3, "h": 17, "w": 17}]
LARGEST = 60_000


def model_of(nodes, inputs, outputs, constants):
    untyped = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "g", inputs, untyped, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def session_for(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


class Growing:
    def __init__(self, seed):
        self.choose, self.numbers = random.Random(seed), np.random.default_rng(seed)
        shape = ["n", self.choose.choice([1, 3, 8, 20]), "h", "w"]
        self.inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
        self.feeds = [{"x": self.floats(*(sizes.get(s, s) for s in shape))} for sizes in SIZES]
        self.nodes, self.constants = [], []
        # Each kept value, at each of the sizes.
        self.values = {"x": [feed["x"] for feed in self.feeds]}

    def floats(self, *shape):
        return self.numbers.uniform(-1, 1, shape).astype(np.float32)

    def op(self, operator, *operands, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        results = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def shape(self, x):
        return self.values[x][0].shape

    def axis(self, x):
        return self.choose.randrange(len(self.shape(x)))

    def any(self):
        return self.choose.choice(list(self.values))

    def model(self, outputs):
        return model_of(self.nodes, self.inputs, outputs, self.constants)

    def grow(self):
        x = self.choose.choice(list(self.values)[-3:])
        before = len(self.nodes)
        try:
            y = self.choose.choice(PROPOSALS)(self, x)
            session = session_for(self.model([y]))
            results = [session.run(None, feed)[0] for feed in self.feeds]
        except Exception:  # ONNX Runtime's errors share no narrower base.
            results = []
        ranks = {result.ndim for result in results}
        if len(ranks) == 1 and 0 not in ranks and all(0 < r.size < LARGEST for r in results):
            self.values[y] = results
        else:
            del self.nodes[before:]


def unary(g, x):
    return g.op(g.choose.choice(["Relu", "Tanh", "Neg", "HardSwish", "Sin", "LeakyRelu"]), x)


def binary(g, x):
    return g.op(g.choose.choice(["Add", "Mul", "Max", "Sub"]), x, g.any())


def with_constant(g, x):
    axis = g.axis(x)
    other = g.floats(g.shape(x)[axis], *[1] * (len(g.shape(x)) - axis - 1))
    return g.op(g.choose.choice(["Add", "Mul", "PRelu"]), x, other)


def transpose(g, x):
    rank = len(g.shape(x))
    return g.op("Transpose", x, perm=g.choose.sample(range(rank), rank))


def reshape(g, x):
    tail = g.choose.choice([[-1], [2, -1], [-1, 2], [1, -1], [-1, 1]])
    return g.op("Reshape", x, [0] * g.axis(x) + tail)


def reshape_back(g, x):
    return g.op("Reshape", x, g.op("Shape", g.any()))


def cut(g, x):
    bounds = [(1, 99, 1), (0, -1, 1), (0, 99, 2), (-1, -99, -1), (1, 3, 1), (-2, 99, 1)]
    start, end, step = g.choose.choice(bounds)
    return g.op("Slice", x, [start], [end], [g.axis(x)], [step])


def join(g, x):
    pieces = [x, g.any(), unary(g, x)][: g.choose.choice([2, 3])]
    return g.op("Concat", *g.choose.sample(pieces, len(pieces)), axis=g.axis(x))


def pad(g, x):
    pads = [g.choose.choice([0, 1, 2]) for _ in range(2)]
    mode = g.choose.choice(["constant", "constant", "edge"])
    return g.op("Pad", x, pads, np.float32(g.choose.choice([0, 0, 1])), [g.axis(x)], mode=mode)


def convolve(g, x):
    channels, spatial = g.shape(x)[1], len(g.shape(x)) - 2
    groups = g.choose.choice([1, 1, 2, channels])
    each, kernel = g.choose.choice([1, 2, 5, 16]), g.choose.choice([1, 2, 3, 3])
    weights = g.floats(groups * each, channels // groups, *[kernel] * spatial) / channels**0.5
    attributes = {"group": groups, "strides": [g.choose.choice([1, 1, 2])] * spatial}
    if g.choose.random() < 0.2:
        weights = weights.reshape(channels, each, *weights.shape[2:])
        return g.op("ConvTranspose", x, weights, **attributes)
    pads = [g.choose.choice([0, 1, 1])] * 2 * spatial
    return g.op("Conv", x, weights, g.floats(groups * each), pads=pads, **attributes)


def pool(g, x):
    spatial = len(g.shape(x)) - 2
    attributes = {"kernel_shape": [3] * spatial, "pads": [1] * 2 * spatial}
    strides = [g.choose.choice([1, 2])] * spatial
    return g.op(g.choose.choice(["MaxPool", "AveragePool"]), x, strides=strides, **attributes)


def resize(g, x):
    scales = np.array([1, 1] + [2] * (len(g.shape(x)) - 2), np.float32)
    return g.op("Resize", x, "", scales, mode=g.choose.choice(["nearest", "linear"]))


def reduce(g, x):
    operator = g.choose.choice(["ReduceMean", "ReduceMax"])
    return g.op(operator, x, sorted({g.axis(x), g.axis(x)}), keepdims=g.choose.choice([0, 1, 1]))


def softmax(g, x):
    return g.op("Softmax", x, axis=g.axis(x))


def multiply(g, x):
    weights = g.floats(g.shape(x)[-1], g.choose.choice([1, 7, 32])) / g.shape(x)[-1] ** 0.5
    return g.op("Tanh", g.op("MatMul", x, g.choose.choice([weights, g.any()])))


def gather(g, x):
    return g.op("Gather", x, g.choose.choice([0, -1, [1, 0], [0, 2], [[0, -1]]]), axis=g.axis(x))


def keep_positive(g, x):
    flat = g.op("Reshape", "x", [-1])
    found = g.op("Reshape", g.op("NonZero", g.op("Greater", flat, np.float32(0.5))), [-1])
    return g.op("Gather", x, g.op("Mod", found, np.int64(g.shape(x)[0])))


def best(g, x):
    return g.op("TopK", x, [2], axis=g.axis(x), outputs=2)[0]


def branch(g, x):
    first = g.op("Gather", g.op("Reshape", "x", [-1]), 0)
    condition = g.op("Less", first, np.float32(0))
    bodies = {}
    for name in ("then_branch", "else_branch"):
        start = len(g.nodes)
        y = g.choose.choice([unary, cut, pad, with_constant, convolve])(g, x)
        nodes, g.nodes[start:] = g.nodes[start:], []
        nodes[-1].output[0] = f"{y}_{name}"
        outputs = [helper.make_empty_tensor_value_info(nodes[-1].output[0])]
        bodies[name] = helper.make_graph(nodes, name, [], outputs)
    return g.op("If", condition, **bodies)


PROPOSALS = [unary, binary, with_constant, transpose, reshape, reshape_back, cut, join, pad]
PROPOSALS += [convolve, pool, resize, reduce, softmax, multiply, gather, keep_positive, best]
PROPOSALS += [branch, convolve, convolve, binary, join]


def grown(seed):
    g = Growing(seed)
    while len(g.values) < 12:
        g.grow()
    return g
