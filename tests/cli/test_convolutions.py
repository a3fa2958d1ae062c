"""Convolutions, pools and resizing with drawn attributes and open sizes, beside ONNX Runtime."""

import random
from typing import Any

import numpy as np
import pytest
from conftest import Quench
from layer_cases import Case, Draw, Operands, check_model, check_refusal, each_case
from onnx.reference import ReferenceEvaluator


def image(draw: Draw, batch: int, length: int, channels: int, axes: int = 2) -> np.ndarray:
    return draw(batch, channels, *(length + 8, 9, 2 * length + 7)[:axes])


def sliding(choose: random.Random, axes: int) -> dict[str, Any]:
    kernel = choose.choices([1, 2, 3, 4], k=axes)
    attributes = {"kernel_shape": kernel, "strides": choose.choices([1, 2, 3], k=axes)}
    if choose.random() < 0.25:
        # ONNX Runtime's SAME pads go negative where a stride is longer than the kernel.
        attributes["strides"] = list(map(min, attributes["strides"], kernel))
        return {**attributes, "auto_pad": choose.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    pads = [choose.randrange(size) for size in kernel * 2]
    return {**attributes, "pads": pads, "dilations": choose.choices([1, 1, 2], k=axes)}


def convolution(operator: str, seed: int) -> Case:
    choose = random.Random(seed)
    axes, groups = choose.choice([1, 2, 2, 3]), choose.choice([1, 1, 3, 10])
    inputs, outputs = choose.choice([(1, 1), (1, 2), (3, 5), (9, 8)])
    attributes = {**sliding(choose, axes), "group": groups}
    shape = (groups * outputs, inputs)
    if operator == "ConvTranspose":
        shape = (groups * inputs, outputs)
        if "pads" in attributes:
            attributes["output_padding"] = [choose.randrange(s) for s in attributes["strides"]]

    def operands(draw: Draw, batch: int, length: int) -> Operands:
        weights = Draw()(*shape, *attributes["kernel_shape"], scale=0.3)
        x = image(draw, batch, length, groups * inputs, axes)
        return [x, weights, Draw()(groups * outputs)]

    return Case(operator, operands, attributes, constants=choose.choice([(1, 2), (1, 2), ()]))


def pool(operator: str, seed: int) -> Case:
    choose = random.Random(seed)
    axes, channels = choose.choice([1, 2, 2, 3]), choose.choice([1, 3, 20])
    attributes = sliding(choose, axes)
    if "pads" in attributes:
        attributes["ceil_mode"] = choose.randrange(2)
    extra = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}
    attributes[extra[operator]] = choose.randrange(2) + (2 if operator == "LpPool" else 0)
    if attributes.get("count_include_pad") and attributes.get("ceil_mode"):
        # With dilations, ONNX Runtime disagrees with a node test.
        del attributes["dilations"]
    outputs = ("y", "indices") if operator == "MaxPool" and seed % 2 else ("y",)
    # Rounding makes ties.
    return Case(
        operator, lambda d, n, k: [image(d, n, k, channels, axes).round(1)], attributes, outputs
    )


def resize(seed: int) -> Case:
    choose = random.Random(seed)
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {
        "mode": choose.choice(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": choose.choice([*modes, "half_pixel_symmetric"]),
    }
    if attributes["mode"] == "nearest":
        # The reference rounds the symmetric mode's offset, and then misses exact ties.
        attributes["coordinate_transformation_mode"] = choose.choice(modes)
        attributes["nearest_mode"] = choose.choice(["round_prefer_floor", "floor", "ceil"])
    else:
        attributes |= {"antialias": choose.randrange(2), "exclude_outside": choose.randrange(2)}
    scales = np.array([1, 1, *choose.choices([0.25, 0.5, 1, 2, 4, 1.37, 0.71], k=2)], np.float32)
    by_sizes, channels = choose.random() < 0.4, choose.choice([1, 12])

    def operands(draw: Draw, batch: int, length: int) -> Operands:
        x = image(draw, batch, length, channels)
        # Powers of two, as the reference rounds its scales, and then misses exact ties.
        sizes = np.array([batch, channels, 16 if length > 2 else 8, 4])
        return [x, None, None, sizes] if by_sizes else [x, None, scales]

    return Case("Resize", operands, attributes, constants=() if by_sizes or seed % 2 else (2,))


def quantized(draw: Draw, batch: int, length: int) -> Operands:
    x = draw.integers(0, 256, batch, 6, length + 2, 5, dtype=np.uint8)
    weights = Draw().integers(-64, 64, 4, 3, 3, 2, dtype=np.int8)
    scales = np.array([1, 2, 4, 8], np.float32) / 1024
    half, zero, bias = np.array(0.5, np.float32), np.array(120, np.uint8), draw.integers(-99, 99, 4)
    return [x, half, zero, weights, scales, np.zeros(4, np.int8), half, zero, bias]


def ungrouped(draw: Draw, batch: int, length: int) -> Operands:
    x, *others = quantized(draw, batch, length)
    return [x[:, :3], *others]


def integers(groups: int, channels: int, dtype: type, constants: tuple[int, ...]) -> Case:
    """Zero points far from the middle make the largest sums."""

    def operands(draw: Draw, batch: int, length: int) -> Operands:
        x = draw.integers(0, 256, batch, groups * channels, length + 2, 5, dtype=dtype)
        weights = Draw().integers(0, 256, 6, channels, 3, 2, dtype=dtype)
        return [x, weights, np.array(3, dtype), np.array(100, dtype)]

    return Case("ConvInteger", operands, {**PADDED, "group": groups}, constants=constants)


def statistics(draw: Draw, batch: int, length: int) -> Operands:
    return [image(draw, batch, length, 5), draw(5), draw(5), draw(5), abs(draw(5))]


def unpooling(draw: Draw, batch: int, length: int) -> Operands:
    x = draw(batch, 2, length)
    return [x, np.arange(x.size).reshape(x.shape) * 3 + draw.integers(0, 3, *x.shape)]


def plain(draw: Draw, batch: int, length: int) -> Operands:
    return [image(draw, batch, length, 6)]


def scaled(draw: Draw, batch: int, length: int) -> Operands:
    return [image(draw, batch, length, 6), np.array([1, 1, 2, 1.5], np.float32)]


PADDED = {"pads": [1, 0, 2, 1], "group": 2}


@each_case(
    [
        *(convolution(name, seed) for name in ("Conv", "ConvTranspose") for seed in range(24)),
        *(pool(name, seed) for name in ("MaxPool", "AveragePool", "LpPool") for seed in range(12)),
        *(Case(name, plain) for name in ("GlobalAveragePool", "GlobalMaxPool")),
        Case("GlobalLpPool", plain, {"p": 3}, opset=21),
        Case("QLinearConv", quantized, PADDED, constants=range(1, 8)),
        Case("QLinearConv", ungrouped, {"strides": [2, 1]}, constants=range(1, 8)),
        integers(1, 50, np.uint8, (1, 3)),
        integers(1, 3, np.int8, ()),
        integers(3, 1, np.uint8, (1, 2, 3)),
        integers(2, 50, np.int8, (1,)),
        Case("MaxPool", lambda *a: quantized(*a)[:1], {"kernel_shape": [2, 2]}),
        Case("MaxUnpool", unpooling, {"kernel_shape": [3], "strides": [3]}, opset=21),
        Case("BatchNormalization", statistics, {"epsilon": 0.1}),
        Case("BatchNormalization", statistics, {"training_mode": 1}, ("y", "mean", "variance")),
        Case("Upsample", scaled, {"mode": "linear"}, opset=9),
        Case("Upsample", scaled, opset=9, constants=[1]),
        Case("Resize", lambda *a: [scaled(*a)[0], 1 / scaled(*a)[1]], opset=10),
    ]
)
def test_agrees_with_onnx_runtime(quench: Quench, case: Case) -> None:
    check_model(quench, *case.build())


def reference(model: Any, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    return ReferenceEvaluator(model).run(None, inputs)


@each_case([resize(seed) for seed in range(30)])
def test_resizes_as_the_reference_does(quench: Quench, case: Case) -> None:
    check_model(quench, *case.build(), oracle=reference)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@each_case([convolution("Conv", 3), pool("AveragePool", 2), resize(4)])
def test_takes_the_other_float_types(quench: Quench, case: Case, dtype: type) -> None:
    def operands(*arguments: Any) -> Operands:
        given = case.operands(*arguments)
        count = len(given) if case.operator == "Conv" else 1
        return [*(x.astype(dtype) for x in given[:count]), *given[count:]]

    model, runs = Case(case.operator, operands, case.attributes).build()
    check_model(quench, model, runs, reference, 1e-2 if dtype == np.float16 else 1e-6)


def filters(*shape: int, bias: int = 4) -> Any:
    return lambda draw, n, k: [image(draw, n, k, 6), draw(*shape), draw(bias)]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("Conv", filters(4, 5, 3, 3)), "needs size 5 along axis 1"),
        (Case("Conv", filters(4, 6, 3)), "needs 3 axes"),
        (Case("Conv", filters(4, 6, 3, 3, bias=5)), "the bias needs size 4"),
        (Case("Conv", filters(4, 6, 30, 3)), "smaller than a window of 30"),
        (Case("Conv", filters(4, 2, 3, 3), {"group": 3}), "in 3 groups"),
        (Case("Conv", filters(4, 6, 3, 3), {"group": 0}), "0 groups"),
        (Case("Conv", filters(4, 6, 3, 3), {"strides": [0, 1]}), "attribute strides"),
        (Case("Conv", filters(4, 6, 3, 3), {"pads": [1, 1]}), "attribute pads"),
        (Case("Conv", filters(4, 6, 3, 3), {"kernel_shape": [3, 2]}), "kernel_shape"),
        (Case("ConvTranspose", filters(6, 4, 3, 3), {"pads": [0, 9, 0, 9]}), "leaves nothing"),
        (Case("MaxPool", plain), "kernel_shape"),
        (Case("MaxPool", plain, {"kernel_shape": [2, 2], "auto_pad": "FULL"}), "auto_pad"),
        (Case("MaxUnpool", unpooling, {"kernel_shape": [2], "strides": [2]}), "out of the range"),
        (Case("Resize", plain), "either scales or sizes"),
        (Case("Resize", scaled, {"mode": "area"}, opset=10), "no mode"),
        (Case("Upsample", lambda *a: [plain(*a)[0], -scaled(*a)[1]], opset=9), "must be positive"),
    ],
    ids=str,
)
def test_names_what_is_wrong(quench: Quench, case: Case, words: str) -> None:
    check_refusal(quench, case, words)
