"""Small transformers with seeded weights, spelled the way that each exporter spells them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS = 2
HEADS = 3
HEAD_SIZE = 32
WIDTH = HEADS * HEAD_SIZE
# No multiple of a tile's width.
MLP_WIDTH = 200
VOCABULARY = 100
POSITIONS = 80
PATCH = 4
PATCHES = 9
IMAGE = (3, 3 * PATCH, 3 * PATCH)
CLASSES = 10

LOWEST = float(np.finfo(np.float32).min)
INT64 = np.iinfo(np.int64)


@dataclass(frozen=True)
class Encoder:
    model: onnx.ModelProto
    # The names of the nodes that multiply by a layer's weight matrix.
    weight_products: list[str]


class Spelling:
    """A graph in the making. Subclasses hold what differs between exporters."""

    opset: int

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.weight_products: list[str] = []

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs that are not names become constants. A node is named like its output."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = f"{kind}_{len(self.nodes):03}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"constant_{len(self.initializers)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int, mean: float = 0, spread: float = 0.1) -> str:
        return self.constant(self.random.normal(mean, spread, shape))

    def unsqueeze(self, x: str, *axes: int) -> str:
        if self.opset < 13:
            return self.op("Unsqueeze", x, axes=axes)
        return self.op("Unsqueeze", x, axes)

    def size(self, x: str, axis: int) -> str:
        """As a list of one."""
        return self.unsqueeze(self.op("Gather", self.op("Shape", x), axis), 0)

    def leading_sizes_and(self, x: str, *sizes: int) -> str:
        return self.op("Concat", self.size(x, 0), self.size(x, 1), sizes, axis=0)

    def positions(self, x: str, axis: int) -> str:
        return self.op("Range", 0, self.op("Squeeze", self.size(x, axis)), 1)

    def linear(self, x: str, rows: int, columns: int) -> str:
        product = self.op("MatMul", x, self.weight(rows, columns, spread=rows**-0.5))
        self.weight_products.append(product)
        return self.add_bias(product, self.weight(columns))

    def add_bias(self, x: str, bias: str) -> str:
        return self.op("Add", bias, x)

    def norm(self, x: str) -> str:
        gain, bias = self.weight(WIDTH, mean=1), self.weight(WIDTH)
        return self.op("LayerNormalization", x, gain, bias, axis=-1, epsilon=1e-12)

    def gelu(self, x: str) -> str:
        curve = self.op("Add", self.op("Erf", self.op("Div", x, math.sqrt(2))), 1.0)
        return self.op("Mul", self.op("Mul", x, curve), 0.5)

    def mask(self, attention_mask: str) -> str:
        """What is added to the scores."""
        raise NotImplementedError

    def attend(self, q: str, k: str, v: str, mask: str | None) -> str:
        """From three of [batch, tokens, heads, head size] to [batch, heads, tokens, head size]."""
        raise NotImplementedError

    def by_head(self, x: str) -> str:
        return self.op("Transpose", x, perm=[0, 2, 1, 3])

    def guarded_attention(self, q: str, keys: str, v: str, mask: str | None) -> str:
        """PyTorch's scaled_dot_product_attention: the scale is split, and NaN becomes zero."""
        root = HEAD_SIZE**-0.25
        scores = self.op("MatMul", self.op("Mul", q, root), self.op("Mul", keys, root))
        weights = self.op("Softmax", self.op("Add", scores, mask) if mask else scores, axis=-1)
        if mask:
            weights = self.op("Where", self.op("IsNaN", weights), 0.0, weights)
        return self.op("MatMul", weights, v)

    def attention(self, x: str, mask: str | None) -> str:
        split = self.leading_sizes_and(x, -1, HEAD_SIZE)
        q, k, v = (self.op("Reshape", self.linear(x, WIDTH, WIDTH), split) for _ in range(3))
        mixed = self.by_head(self.attend(q, k, v, mask))
        return self.linear(self.op("Reshape", mixed, self.leading_sizes_and(x, -1)), WIDTH, WIDTH)

    def mlp(self, x: str) -> str:
        return self.linear(self.gelu(self.linear(x, WIDTH, MLP_WIDTH)), MLP_WIDTH, WIDTH)

    def finish(self, inputs: list[onnx.ValueInfoProto], shape: list[int | str]) -> Encoder:
        """The last node gives the output."""
        self.nodes[-1].output[0] = "output"
        output = helper.make_tensor_value_info("output", TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "encoder", inputs, [output], self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return Encoder(model, self.weight_products)


class Ready(Spelling):
    """The files that model hubs offer: an old opset, so norms are spelled out too."""

    opset = 11

    def norm(self, x: str) -> str:
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centred, 2.0), axes=[-1])
        normal = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, 1e-12)))
        scaled = self.op("Mul", normal, self.weight(WIDTH, mean=1))
        return self.op("Add", scaled, self.weight(WIDTH))

    def mask(self, attention_mask: str) -> str:
        kept = self.unsqueeze(self.unsqueeze(attention_mask, 1), 2)
        return self.op(
            "Mul", self.op("Sub", 1.0, self.op("Cast", kept, to=TensorProto.FLOAT)), LOWEST
        )

    def attend(self, q: str, k: str, v: str, mask: str | None) -> str:
        scores = self.op("MatMul", self.by_head(q), self.op("Transpose", k, perm=[0, 2, 3, 1]))
        scores = self.op("Div", scores, math.sqrt(HEAD_SIZE))
        weights = self.op("Softmax", self.op("Add", scores, mask) if mask else scores, axis=3)
        return self.op("MatMul", weights, self.by_head(v))


class Legacy(Spelling):
    """torch.onnx.export(dynamo=False)."""

    opset = 17

    def mask(self, attention_mask: str) -> str:
        kept = self.op("Cast", attention_mask, to=TensorProto.BOOL)
        batch, tokens = self.size(kept, 0), self.size(kept, 1)
        starts = self.op("Mul", self.unsqueeze(self.positions(kept, 0), 1, 2, 3), tokens)
        index = self.op("Add", self.unsqueeze(self.positions(kept, 1), 0, 1, 2), starts)
        picked = self.op("Gather", self.op("Flatten", kept, axis=2), index)
        picked = self.op("Reshape", self.op("Reshape", picked, [-1]), self.op("Shape", index))
        queries = self.op("GreaterOrEqual", self.unsqueeze(self.positions(kept, 1), 0, 1, 3), 0)
        # Tensor.expand, where -1 keeps a size.
        shape = self.op("Concat", batch, [-1], tokens, tokens, axis=0)
        one = numpy_helper.from_array(np.ones(1, np.int64))
        ones = self.op("ConstantOfShape", self.op("Shape", shape), value=one)
        shape = self.op("Where", self.op("Equal", shape, self.op("Mul", ones, -1)), ones, shape)
        allowed = self.op("Expand", self.op("And", queries, picked), shape)
        return self.op("Where", allowed, [0.0], [-math.inf])

    def attend(self, q: str, k: str, v: str, mask: str | None) -> str:
        q, v = self.by_head(q), self.by_head(v)
        mixed = self.guarded_attention(q, self.op("Transpose", k, perm=[0, 2, 3, 1]), v, mask)
        shape = self.op(
            "Concat", self.size(mixed, 0), [-1], self.size(q, 2), self.size(v, 3), axis=0
        )
        return self.op("Reshape", mixed, shape)


class Dynamo(Spelling):
    """torch.onnx.export(dynamo=True)."""

    opset = 20

    def size(self, x: str, axis: int) -> str:
        return self.op("Shape", x, start=axis, end=axis + 1)

    def add_bias(self, x: str, bias: str) -> str:
        return self.op("Add", x, bias)

    def gelu(self, x: str) -> str:
        return self.op("Gelu", x, approximate="none")

    def mask(self, attention_mask: str) -> str:
        kept = self.op("Cast", attention_mask, to=TensorProto.BOOL)
        samples = self.unsqueeze(self.positions(kept, 0), 1, 2, 3)
        keys = self.unsqueeze(self.positions(kept, 1), 0, 1, 2)
        shape = self.op("Shape", self.op("Max", samples, keys))
        pair = [self.unsqueeze(self.op("Expand", x, shape), -1) for x in (samples, keys)]
        picked = self.op("GatherND", kept, self.op("Concat", *pair, axis=-1))
        queries = self.op("GreaterOrEqual", self.unsqueeze(self.positions(kept, 1), 0, 1, 3), 0)
        return self.op("Where", self.op("And", self.op("And", True, queries), picked), 0.0, LOWEST)

    def attend(self, q: str, k: str, v: str, mask: str | None) -> str:
        # The keys are turned at rank 3.
        k = self.by_head(k)
        shape = self.op("Shape", k)
        outer, tokens, depth = (
            self.op("Slice", shape, [start], [end])
            for start, end in ((INT64.min, -2), (-2, -1), (-1, INT64.max))
        )
        flat = self.op("Reshape", k, self.op("Concat", [-1], tokens, depth, axis=0))
        turned = self.op("Transpose", flat, perm=[0, 2, 1])
        keys = self.op("Reshape", turned, self.op("Concat", outer, depth, tokens, axis=0))
        if not mask:
            # Even a model that masks nothing has a mask here.
            shape = self.op("Concat", self.size(q, 0), [1], tokens, tokens, axis=0)
            mask = self.op("Where", self.op("Expand", [[[[True]]]], shape), 0.0, LOWEST)
        return self.guarded_attention(self.by_head(q), keys, self.by_head(v), mask)


SPELLINGS = {"dynamo": Dynamo, "legacy": Legacy, "ready": Ready}


def text_encoder(s: Spelling) -> Encoder:
    """Like BERT: embeddings, a padding mask, and a norm after each sum."""
    words = s.op("Gather", s.weight(VOCABULARY, WIDTH), "input_ids")
    places = s.op("Slice", np.arange(POSITIONS)[None], [0], s.size("input_ids", 1), [1], [1])
    x = s.norm(s.op("Add", words, s.op("Gather", s.weight(POSITIONS, WIDTH), places)))
    mask = s.mask("attention_mask")
    for _ in range(LAYERS):
        x = s.norm(s.op("Add", s.attention(x, mask), x))
        x = s.norm(s.op("Add", s.mlp(x), x))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
        for name in ("input_ids", "attention_mask")
    ]
    return s.finish(inputs, ["batch", "tokens", WIDTH])


def image_classifier(s: Spelling) -> Encoder:
    """Like ViT: patches and a class token, a norm before each branch, and a head on that token."""
    filters, bias = s.weight(WIDTH, 3, PATCH, PATCH), s.weight(WIDTH)
    patches = s.op("Conv", "pixel_values", filters, bias, strides=[PATCH, PATCH])
    patches = s.op("Transpose", s.op("Reshape", patches, [-1, WIDTH, PATCHES]), perm=[0, 2, 1])
    per_sample = s.op("Concat", s.size("pixel_values", 0), [1, 1], axis=0)
    x = s.op("Concat", s.op("Expand", s.weight(1, 1, WIDTH), per_sample), patches, axis=1)
    x = s.op("Add", x, s.weight(1, PATCHES + 1, WIDTH))
    for _ in range(LAYERS):
        x = s.op("Add", s.attention(s.norm(x), None), x)
        x = s.op("Add", s.mlp(s.norm(x)), x)
    first = s.op("Gather", s.norm(x), 0, axis=1)
    s.op("Gemm", first, s.weight(CLASSES, WIDTH), s.weight(CLASSES), transB=1)
    pixels = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", *IMAGE])
    return s.finish([pixels], ["batch", CLASSES])
