"""The com.microsoft operators, beside ONNX Runtime."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
from conftest import Quench
from layer_cases import Case, Draw, Operands, check_model, check_refusal, each_case, onnx_runtime

HEADS, SIZE = 4, 16
WIDTH = HEADS * SIZE
PAST = 3

Mask = Callable[[Draw, int, int, int], np.ndarray | None]
MASKS: list[Mask] = [
    lambda d, batch, queries, keys: None,
    lambda d, batch, queries, keys: d.integers(1, keys + 1, batch),
    lambda d, batch, queries, keys: d.integers(0, 2, batch, keys) | (np.arange(keys) == 0),
    lambda d, batch, queries, keys: d.integers(0, 2, batch, queries, keys) | (np.arange(keys) == 0),
]


def microsoft(
    name: str, operands: Callable[..., Operands], outputs: str = "y", **given: Any
) -> Case:
    """A letter for each output, and a space for one that is left out."""
    return Case(f"com.microsoft.{name}", operands, given, [letter.strip() for letter in outputs])


def attention(mask: Mask, *, past: int = 0, biased: bool = False, **given: Any) -> Case:
    width = sum(given.get("qkv_hidden_sizes", [WIDTH] * 3))

    def operands(d: Draw, b: int, n: int) -> Operands:
        return [
            d(b, n, 10),
            d(10, width, scale=0.3),
            d(width),
            mask(d, b, n, past + n),
            d(2, b, HEADS, past, SIZE) if past else None,
            d(1, HEADS, n, past + n) if biased else None,
        ]

    return microsoft("Attention", operands, "yp" if past else "y", num_heads=HEADS, **given)


def multi_head(
    mask: Mask, *, past: int = 0, more: int = 0, biased: bool = False, **given: Any
) -> Case:
    """There are `more` new keys than queries."""

    def operands(d: Draw, b: int, n: int) -> Operands:
        keys = past + n + more
        return [
            d(b, n, WIDTH),
            d(b, n + more, WIDTH),
            d(b, n + more, WIDTH),
            d(3 * WIDTH) if biased else None,
            mask(d, b, n, keys),
            d(b, 1, n, keys) if biased else None,
            *(d(b, HEADS, past, SIZE) if past else None for _ in "kv"),
        ]

    return microsoft(
        "MultiHeadAttention", operands, "ykv" if past else "y", num_heads=HEADS, **given
    )


def group_query(*, packed: bool = False, extra: str = "", **given: Any) -> Case:
    """A first prompt, a step of sequences of several lengths, and a later chunk."""

    def operands(d: Draw, b: int, n: int) -> Operands:
        past = 0 if b == 2 else PAST
        last = np.full(b, past + n - 1, np.int32) - np.arange(b, dtype=np.int32) * (n == 1)
        parts = [d(b, n, WIDTH), d(b, n, 2 * SIZE), d(b, n, 2 * SIZE)]
        return [
            *([np.concatenate(parts, 2), None, None] if packed else parts),
            *(d(b, 2, past, SIZE) for _ in "kv"),
            last,
            np.array(past + n, np.int32),
            *(d(30, SIZE // 2) if given.get("do_rotary") else None for _ in "cs"),
            np.tile(np.arange(n) + 2, (b, 1)) if extra == "positions" else None,
            d(b, HEADS, n, past + n) if extra == "bias" else None,
            d(HEADS) if extra == "sink" else None,
        ]

    return microsoft(
        "GroupQueryAttention", operands, "ykv", num_heads=HEADS, kv_num_heads=2, **given
    )


def ends_and_starts(d: Draw, batch: int, _queries: int, keys: int) -> np.ndarray:
    return np.concatenate(
        [np.full(batch, keys - keys // 4, np.int32), d.integers(0, keys // 2 + 1, batch)]
    )


ATTENTIONS = [
    *(attention(mask) for mask in [*MASKS, ends_and_starts]),
    *(attention(mask, past=PAST, unidirectional=1) for mask in MASKS),
    attention(MASKS[2], biased=True, unidirectional=1, scale=0.4, mask_filter_value=-2.0),
    attention(MASKS[0], qkv_hidden_sizes=[WIDTH, WIDTH, 24]),
    *(multi_head(mask, more=2) for mask in MASKS),
    *(multi_head(mask, past=PAST, unidirectional=1, biased=True) for mask in MASKS),
    multi_head(MASKS[0], more=2, unidirectional=1),
    microsoft(
        "MultiHeadAttention",
        lambda d, b, n: [d(b, n, WIDTH), d(b, HEADS, 7, SIZE), d(b, HEADS, 7, SIZE), d(3 * WIDTH)],
        num_heads=HEADS,
    ),
    group_query(),
    group_query(packed=True, scale=0.3, do_rotary=1),
    group_query(do_rotary=1, rotary_interleaved=1, extra="positions"),
    group_query(local_window_size=2, extra="bias"),
    group_query(softcap=1.5),
    group_query(smooth_softmax=1),
    group_query(extra="sink"),
    group_query(causal=0),
]


@each_case(ATTENTIONS)
def test_attention_agrees_with_onnx_runtime_and_is_one_kernel(quench: Quench, case: Case) -> None:
    steps = quench.inspect(check_model(quench, *case.build()))["steps"]
    assert sum(step["kernel"].startswith("attention") for step in steps) == 1


def embeddings(d: Draw, b: int, n: int) -> Operands:
    mask = (np.arange(n) < d.integers(1, n + 1, b, 1)).astype(np.int32)
    ids = [d.integers(0, 11, b, n), d.integers(0, 2, b, n)]
    return [*ids, d(11, 8), d(20, 8), d(2, 8), d(8), d(8), mask, d.integers(0, 20, 1, n)]


def rotation(pairs: int, *, by_head: bool = False, offset: bool = False, **given: Any) -> Case:
    def operands(d: Draw, b: int, n: int) -> Operands:
        places = d.integers(0, 9, *([1] if offset else [b, n]), dtype=np.int64)
        return [
            d(b, HEADS, n, SIZE) if by_head else d(b, n, WIDTH),
            places,
            d(30, pairs),
            d(30, pairs),
        ]

    return microsoft("RotaryEmbedding", operands, **given)


def convolution(d: Draw, b: int, n: int) -> Operands:
    return [d(b, 3, n + 2, 5), d(4, 3, 3, 3), d(4), d(b, 4, n, 3)]


def affine(d: Draw, _batch: int, n: int) -> Operands:
    return [d(n, 6), d(6, 4), d(4)]


@each_case(
    [
        rotation(8),
        rotation(8, by_head=True, offset=True, interleaved=1),
        rotation(3, rotary_embedding_dim=6, num_heads=HEADS),
        microsoft("SkipLayerNormalization", lambda d, b, n: [d(b, n, 8), d(n, 8), d(8)]),
        microsoft(
            "SkipLayerNormalization",
            lambda d, b, n: [d(b, n, 8), d(b, n, 8), d(8), d(8), d(8)],
            "ymis",
        ),
        microsoft(
            "SkipSimplifiedLayerNormalization",
            lambda d, b, n: [d(b, n, 8), d(b, n, 8), d(8), d(8)],
            "y is",
            epsilon=0.1,
        ),
        microsoft("EmbedLayerNormalization", embeddings, "yms"),
        microsoft("EmbedLayerNormalization", lambda d, b, n: embeddings(d, b, n)[:7], "ym"),
        microsoft("Gelu", lambda d, b, n: [d(b, n, 8)]),
        microsoft("QuickGelu", lambda d, b, n: [d(b, n, 8)]),
        microsoft("FastGelu", lambda d, b, n: [d(b, n, 8)]),
        microsoft("FastGelu", lambda d, b, n: [d(b, n, 8), d(8)]),
        microsoft("BiasGelu", lambda d, b, n: [d(b, n, 8), d(8)]),
        microsoft(
            "FusedMatMul", lambda d, b, n: [d(b, 3, n), d(4, 3)], transA=1, transB=1, alpha=0.5
        ),
        microsoft(
            "FusedMatMul",
            lambda d, b, n: [d(n, b, 2, 3), d(4, b, 2, 3)],
            transBatchA=1,
            transBatchB=1,
            transB=1,
        ),
        microsoft("FusedGemm", affine, activation="LeakyRelu", activation_alpha=0.2),
        microsoft(
            "FusedGemm", affine, activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4
        ),
        microsoft(
            "FusedGemm", affine, activation="Selu", activation_alpha=0.3, activation_gamma=2.0
        ),
        microsoft("FusedConv", convolution, activation="Relu"),
        microsoft("FusedConv", convolution, activation="Clip", activation_params=[-1.0, 2.0]),
        microsoft(
            "FusedConv", lambda d, b, n: convolution(d, b, n)[:2], activation="Tanh", strides=[2, 1]
        ),
    ]
)
def test_agrees_with_onnx_runtime(quench: Quench, case: Case) -> None:
    check_model(quench, *case.build())


# ONNX Runtime has no CPU kernel for the next two.
def test_bias_split_gelu_gates_the_first_half_by_the_second(quench: Quench) -> None:
    def oracle(_: object, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        left, right = np.split(inputs["x0"] + inputs["x1"], 2, -1)
        return [
            (left * right * (1 + np.vectorize(math.erf)(right / 2**0.5)) / 2).astype(np.float32)
        ]

    check_model(
        quench, *microsoft("BiasSplitGelu", lambda d, b, n: [d(b, n, 8), d(8)]).build(), oracle
    )


@pytest.mark.parametrize("packed", [2, 3])
def test_multi_head_attention_takes_packed_projections(quench: Quench, packed: int) -> None:
    def operands(d: Draw, b: int, n: int) -> Operands:
        return [d(b, n, WIDTH), d(b, n, HEADS, packed, SIZE)][packed - 2 :]

    def oracle(_: object, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        *rest, last = inputs.values()
        parts = rest + [last[:, :, :, i].reshape(*last.shape[:2], WIDTH) for i in range(packed)]
        return onnx_runtime(
            multi_head(MASKS[0]).build()[0], {f"x{i}": x for i, x in enumerate(parts)}
        )

    check_model(quench, *microsoft("MultiHeadAttention", operands, num_heads=HEADS).build(), oracle)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (attention(MASKS[0], do_rotary=1), "do_rotary"),
        (attention(MASKS[0], past_present_share_buffer=1), "past_present_share_buffer"),
        (attention(MASKS[0], qkv_hidden_sizes=[WIDTH, WIDTH]), "qkv_hidden_sizes"),
        (attention(lambda d, b, m, n: d.integers(0, 2, 7)), "mask"),
        (replace(multi_head(MASKS[0]), attributes={"num_heads": 5}), "divide into 5"),
        (replace(multi_head(MASKS[0]), attributes={"num_heads": 0}), "num_heads"),
        (group_query(k_quant_type="PER_TENSOR"), "k_quant_type"),
        (group_query(sliding_window_cache=1), "sliding_window_cache"),
        (rotation(8, is_packed_batching=1), "is_packed_batching"),
        (rotation(9, by_head=True), "head size"),
        (microsoft("FusedGemm", affine, activation="Cube"), "Cube"),
        (microsoft("BiasGelu", lambda d, b, n: [d(b, n, 8), d(7)]), "the bias"),
    ],
    ids=str,
)
def test_names_what_is_wrong(quench: Quench, case: Case, words: str) -> None:
    check_refusal(quench, case, words)
