"""One small Llama with seeded weights: in numpy, and in each form that ONNX decoders come in."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

LAYERS, HEADS, KEY_HEADS, HEAD, VOCABULARY, CONTEXT = 2, 4, 2, 16, 150, 600
WIDTH = HEADS * HEAD

_random = np.random.default_rng(0)


def _weights(rows, columns):
    return _random.standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)


TABLE = _weights(WIDTH, VOCABULARY).T.copy()
BLOCKS = [
    {
        "q": 2 * _weights(WIDTH, WIDTH),
        "k": _weights(WIDTH, KEY_HEADS * HEAD),
        "v": _weights(WIDTH, KEY_HEADS * HEAD),
        "o": _weights(WIDTH, WIDTH),
        "gate": _weights(WIDTH, 96),
        "up": _weights(WIDTH, 96),
        "down": _weights(96, WIDTH),
    }
    for _ in range(LAYERS)
]
_ANGLES = np.outer(np.arange(CONTEXT), 100 ** -np.linspace(0, 1, HEAD // 2)).astype(np.float32)
COSINES, SINES = np.cos(_ANGLES), np.sin(_ANGLES)


def logits_of(tokens):
    """For each position of one sequence, in double."""
    count = len(tokens)

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def by_head(x):
        heads = x.reshape(count, -1, HEAD).transpose(1, 0, 2)
        return heads.repeat(HEADS // len(heads), 0)

    def rotated(x):
        (a, b), c, s = np.split(x, 2, -1), COSINES[:count], SINES[:count]
        return np.concatenate([a * c - b * s, a * s + b * c], -1)

    x = TABLE[tokens].astype(np.float64)
    for w in BLOCKS:
        q, k, v = (by_head(norm(x) @ w[name]) for name in "qkv")
        scores = rotated(q) @ rotated(k).transpose(0, 2, 1) / HEAD**0.5
        shares = np.tril(np.exp(scores))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        x = x + mixed.transpose(1, 0, 2).reshape(count, WIDTH) @ w["o"]
        gate = norm(x) @ w["gate"]
        x = x + (gate / (1 + np.exp(-gate)) * (norm(x) @ w["up"])) @ w["down"]
    return norm(x) @ TABLE.T


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_of(tokens)[-1].argmax()))
    return tokens[len(prompt) :]


class _Body:
    def __init__(self, form, prefix, constants):
        self.form, self.prefix, self.constants, self.nodes = form, prefix, constants, []
        self.presents = []

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = []
        for x in inputs:
            if not isinstance(x, str):
                array = np.asarray(x)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                key = (array.shape, array.tobytes())
                x = self.constants.setdefault(
                    key, numpy_helper.from_array(array, f"c{len(self.constants)}")
                ).name
            names.append(x)
        results = [f"{self.prefix}{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, results[0], **attributes))
        return results[0] if outputs == 1 else results

    def norm(self, x):
        mean = self.op("ReduceMean", self.op("Pow", x, 2.0), [-1])
        return self.op("Div", x, self.op("Sqrt", self.op("Add", mean, 1e-6)))

    def rotated(self, x):
        cosines, sines = (
            self.op("Unsqueeze", self.op("Gather", np.tile(table, 2), "position_ids"), [1])
            for table in (COSINES, SINES)
        )
        a, b = (self.op("Slice", x, [start], [start + HEAD // 2], [3]) for start in (0, HEAD // 2))
        turned = self.op("Concat", self.op("Neg", b), a, axis=3)
        return self.op("Add", self.op("Mul", x, cosines), self.op("Mul", turned, sines))

    def mask(self):
        total, count = (
            self.op("Gather", self.op("Shape", x), 1) for x in ("attention_mask", "input_ids")
        )
        queries = self.op("Range", self.op("Sub", total, count), total, 1)
        is_earlier = self.op(
            "LessOrEqual", self.op("Range", 0, total, 1), self.op("Unsqueeze", queries, [1])
        )
        is_real = self.op(
            "Cast", self.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL
        )
        return self.op("Where", self.op("And", is_earlier, is_real), 0.0, -3e38)

    def with_past(self, layer, k, v):
        if self.form == "stacked":
            pasts = [self.op("Gather", f"past_{layer}", i) for i in range(2)]
        else:
            pasts = [f"past_key_values.{layer}.{name}" for name in ("key", "value")]
        if self.form != "uncached":
            k, v = (self.op("Concat", *pair, axis=2) for pair in zip(pasts, (k, v), strict=True))
        if self.form == "stacked":
            self.presents.append(
                self.op("Concat", *(self.op("Unsqueeze", x, [0]) for x in (k, v)), axis=0)
            )
        else:
            self.presents += [k, v]
        return k, v

    def attention(self, layer, q, k, v):
        q, k, v = (
            self.op("Transpose", self.op("Reshape", x, [0, 0, -1, HEAD]), perm=[0, 2, 1, 3])
            for x in (q, k, v)
        )
        k, v = self.with_past(layer, self.rotated(k), v)
        repeats = [1, 1, HEADS // KEY_HEADS, 1, 1]
        k, v = (
            self.op(
                "Reshape",
                self.op("Expand", self.op("Unsqueeze", x, [2]), repeats),
                [0, HEADS, -1, HEAD],
            )
            for x in (k, v)
        )
        scores = self.op("MatMul", self.rotated(q), self.op("Transpose", k, perm=[0, 1, 3, 2]))
        shares = self.op("Softmax", self.op("Add", self.op("Mul", scores, HEAD**-0.5), self.mask()))
        mixed = self.op("Transpose", self.op("MatMul", shares, v), perm=[0, 2, 1, 3])
        return self.op("Reshape", mixed, [0, 0, WIDTH])

    def group_query_attention(self, layer, q, k, v):
        lengths = self.op("Sub", self.op("ReduceSum", "attention_mask", [1]), 1)
        total = self.op("Gather", self.op("Shape", "attention_mask"), 1)
        mixed, *presents = self.op(
            "GroupQueryAttention",
            *(q, k, v, f"past_key_values.{layer}.key", f"past_key_values.{layer}.value"),
            *(self.op("Cast", x, to=TensorProto.INT32) for x in (lengths, total)),
            *(COSINES, SINES),
            outputs=3,
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=KEY_HEADS,
            do_rotary=1,
        )
        self.presents += presents
        return mixed

    def results(self):
        attend = self.group_query_attention if self.form == "grouped" else self.attention
        x = self.op("Gather", TABLE, "input_ids")
        for layer, w in enumerate(BLOCKS):
            normal = self.norm(x)
            mixed = attend(layer, *(self.op("MatMul", normal, w[name]) for name in "qkv"))
            x = self.op("Add", x, self.op("MatMul", mixed, w["o"]))
            normal = self.norm(x)
            gate, up = (self.op("MatMul", normal, w[name]) for name in ("gate", "up"))
            gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            x = self.op("Add", x, self.op("MatMul", gated, w["down"]))
        return [self.op("MatMul", self.norm(x), self.op("Transpose", TABLE)), *self.presents]


def decoder(form):
    """plain; grouped, with GroupQueryAttention; merged, with If; stacked, as GPT-2; uncached."""
    constants = {}
    declare = helper.make_tensor_value_info
    layers = [f"{i}.{name}" for i in range(LAYERS) for name in ("key", "value")]
    shape = ["batch", KEY_HEADS, "past", HEAD]
    pasts = [declare(f"past_key_values.{x}", TensorProto.FLOAT, shape) for x in layers]
    if form == "stacked":
        pasts = [declare(f"past_{i}", TensorProto.FLOAT, [2, *shape]) for i in range(LAYERS)]
    pasts = [] if form == "uncached" else pasts
    inputs = [
        declare("input_ids", TensorProto.INT64, ["batch", "tokens"]),
        declare(
            "attention_mask", TensorProto.INT64, ["batch", "past + tokens" if pasts else "tokens"]
        ),
        declare("position_ids", TensorProto.INT64, ["batch", "tokens"]),
        *pasts,
    ]
    names = ["logits", *(f"present.{x}" for x in layers[: len(pasts)])]
    body = _Body(form, "", constants)
    if form == "merged":
        inputs.append(declare("use_cache_branch", TensorProto.BOOL, [1]))
        halves = {}
        for branch, half in [("then_branch", "plain"), ("else_branch", "uncached")]:
            inner = _Body(half, half, constants)
            outputs = list(map(helper.make_empty_tensor_value_info, inner.results()))
            halves[branch] = helper.make_graph(inner.nodes, half, [], outputs)
        results = body.op("If", "use_cache_branch", outputs=len(names), **halves)
    else:
        results = body.results()
    nodes = body.nodes + [
        helper.make_node("Identity", [x], [y]) for x, y in zip(results, names, strict=False)
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, names))
    graph = helper.make_graph(nodes, form, inputs, outputs, list(constants.values()))
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
