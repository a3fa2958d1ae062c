"""Norms, products, transforms and sampling, beside ONNX Runtime and numpy."""

import itertools

import numpy as np
import pytest
from conftest import Quench
from layer_cases import Case, Draw, Operands, check_model, check_refusal, describe, each_case
from onnx import helper, numpy_helper


def images(draw: Draw, batch: int, length: int) -> np.ndarray:
    return draw(batch, 20, length + 1, 7)


def regions(draw: Draw, batch: int, length: int) -> Operands:
    """Some are smaller than a pixel, and some reach beyond the image."""
    corners = draw(length, 2, scale=3) + 2
    boxes = np.concatenate([corners, corners + abs(draw(length, 2, scale=6)) - 0.5], 1)
    return [images(draw, batch, length), boxes, draw.integers(0, batch, length, dtype=np.int64)]


def numbered_regions(draw: Draw, batch: int, length: int) -> Operands:
    x, boxes, numbers = regions(draw, batch, length)
    return [x, np.concatenate([numbers[:, None].astype(np.float32), boxes], 1)]


def detections(draw: Draw, batch: int, length: int) -> Operands:
    boxes = np.concatenate([draw(batch, 20 * length, 2), abs(draw(batch, 20 * length, 2)) + 1], 2)
    settings = [np.array([3 * length]), np.array([0.4], np.float32), np.array([-0.5], np.float32)]
    return [boxes, draw(batch, 3, 20 * length).round(1), *settings]


def deformation(draw: Draw, batch: int, length: int) -> Operands:
    patches = (length + 2, 3)
    offsets, mask = draw(batch, 2 * 6 * 2, *patches), draw(batch, 2 * 6, *patches)
    return [draw(batch, 12, length + 1, 7), draw(6, 4, 2, 3), offsets, draw(6), mask]


NORMS = [
    Case("InstanceNormalization", lambda d, b, n: [images(d, b, n), d(20), d(20)]),
    Case("InstanceNormalization", lambda d, b, n: [d(b, 3, 9 * n), d(3), d(3)], {"epsilon": 0.1}),
    Case("GroupNormalization", lambda d, b, n: [images(d, b, n), d(20), d(20)], {"num_groups": 4}),
    Case("RMSNormalization", lambda d, b, n: [d(b, n, 9), d(n, 9)], {"axis": 1}, opset=23),
    Case("SimplifiedLayerNormalization", lambda d, b, n: [d(b, n, 9), d(9)], outputs=["y", "i"]),
    Case("LayerNormalization", lambda d, b, n: [d(b, n, 9), d(9), d(9)], opset=11),
    Case("MeanVarianceNormalization", lambda d, b, n: [images(d, b, n)]),
    *(Case("LpNormalization", lambda d, b, n: [d(b, n, 4)], {"p": p, "axis": 1}) for p in (1, 2)),
    *(
        Case("LRN", lambda d, b, n: [images(d, b, n)], {"size": size, "alpha": 0.5, "beta": beta})
        for size, beta in [(5, 0.75), (17, 0.4), (101, 0.75)]
    ),
]
PRODUCTS = [Case("Det", lambda d, b, n: [d(b, n, n, scale=n**-0.5)])]
SAMPLING = [
    *(
        Case(
            "GridSample",
            lambda d, b, n: [images(d, b, n), d(b, n, 6, 2, scale=1.5)],
            {"mode": mode, "padding_mode": padding, "align_corners": corners},
        )
        for mode, padding, corners in itertools.product(
            ["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1]
        )
    ),
    Case("GridSample", lambda d, b, n: [d(b, 2, n, 3, 4), d(b, 2, n, 3, 3)]),
    Case("AffineGrid", lambda d, b, n: [d(b, 3, 4), np.array([b, 1, n + 1, 3, 4])]),
    Case(
        "DeformConv",
        deformation,
        {
            "group": 3,
            "offset_group": 2,
            "pads": [1, 0, 1, 2],
            "strides": [1, 2],
            "dilations": [1, 2],
        },
    ),
    Case(
        "Col2Im",
        lambda d, b, n: [d(b, 12, (n + 1) * 3), np.array([n + 1, 7]), np.array([2, 3])],
        {"pads": [1, 0, 0, 2], "strides": [1, 2], "dilations": [1, 2]},
    ),
]
DETECTION = [
    *(
        Case(
            "RoiAlign",
            regions,
            {
                "mode": mode,
                "sampling_ratio": ratio,
                "coordinate_transformation_mode": form,
                "output_height": 2,
                "output_width": 3,
            },
            opset=16,
        )
        for mode, ratio, form in itertools.product(
            ["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"]
        )
    ),
    Case("RoiAlign", regions, {"spatial_scale": 30.0}, opset=10),
    Case("MaxRoiPool", numbered_regions, {"pooled_shape": [2, 3], "spatial_scale": 0.7}, opset=13),
    Case("NonMaxSuppression", detections),
    Case("NonMaxSuppression", detections, {"center_point_box": 1}, constants=[2, 3, 4]),
    Case("NonMaxSuppression", lambda d, b, n: detections(d, b, n)[:4]),
    Case("NonMaxSuppression", lambda d, b, n: detections(d, b, n)[:2]),
]
SIGNALS = [
    Case("STFT", lambda d, b, n: [d(b, 40 + 9 * n, 1), np.array(7), d(24)], constants=[1, 2]),
    Case(
        "STFT", lambda d, b, n: [d(b, 40, 1), np.array(n), None, np.array(8 * b)], {"onesided": 0}
    ),
    Case(
        "MelWeightMatrix",
        lambda d, b, n: [*map(np.array, [n + 3, 64 * b, 16000, np.float32(20), np.float32(7600)])],
    ),
]


@each_case(NORMS + PRODUCTS + SAMPLING + DETECTION + SIGNALS)
def test_agrees_with_onnx_runtime(quench: Quench, case: Case) -> None:
    check_model(quench, *case.build())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_group_norm_as_exporters_spell_it_keeps_a_large_mean_apart(
    quench: Quench, dtype: type
) -> None:
    runs = [{"x": (images(Draw(), *size) + 1000).astype(dtype)} for size in [(2, 30), (1, 0)]]
    constants = {
        "groups": np.array([0, 2, -1]),
        "gain": np.array([2, 3], dtype),
        "bias": np.array([-1, 1], dtype),
    }
    nodes = [
        helper.make_node("Relu", ["x"], ["computed"]),
        helper.make_node("Reshape", ["computed", "groups"], ["grouped"]),
        helper.make_node("InstanceNormalization", ["grouped", "gain", "bias"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "norm",
        [describe("x", [run["x"] for run in runs])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )

    def oracle(_: object, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        x = inputs["x"].reshape(len(inputs["x"]), 2, -1).astype(np.float64)
        norm = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
        return [(norm * constants["gain"][:, None] + constants["bias"][:, None]).astype(dtype)]

    check_model(
        quench, helper.make_model(graph), runs, oracle, 2e-4 if dtype == np.float32 else 1e-9
    )


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_fourier_transform_takes_any_length(quench: Quench, axis: int, inverse: int) -> None:
    lengths = [1, 2, 3, 8, 30, 61, 67, 128, 400, 2 * 211, 10007]
    case = Case(
        "DFT",
        lambda d, b, n: [d(50, 50, 2).astype(np.float64), np.array(n), np.array(axis)],
        {"inverse": inverse},
        constants=[2],
        sizes=[(1, length) for length in lengths],
    )

    def oracle(_: object, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        transform = np.fft.ifft if inverse else np.fft.fft
        y = transform(inputs["x0"] @ [1, 1j], int(inputs["x1"]), axis)
        return [np.stack([y.real, y.imag], -1)]

    check_model(quench, *case.build(), oracle, tolerance=1e-10)


def test_a_real_signal_comes_back_from_half_of_its_spectrum(quench: Quench) -> None:
    attributes = {"inverse": 1, "onesided": 1}
    case = Case("DFT", lambda d, b, n: [d(b, 6, 2), np.array(n + 1)], attributes)

    def oracle(_: object, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [
            np.fft.irfft(inputs["x0"] @ [1, 1j], int(inputs["x1"]))[..., None].astype(np.float32)
        ]

    check_model(quench, *case.build(), oracle)


def test_a_fraction_of_a_product_of_integers_is_rounded_once_towards_zero(quench: Quench) -> None:
    def operands(draw: Draw, batch: int, length: int) -> Operands:
        return [draw.integers(-9, 9, *shape) for shape in [(batch, length), (length, 4), (4,)]]

    def oracle(_: object, x: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [(x["x0"] @ x["x1"] * 0.5 + x["x2"] * 0.25).astype(np.int32)]

    check_model(quench, *Case("Gemm", operands, {"alpha": 0.5, "beta": 0.25}).build(), oracle)


def random_equation(seed: int) -> str:
    generator = np.random.default_rng(seed)
    terms = [
        "".join(generator.choice(list("bnijK"), generator.integers(5))) for _ in range(seed % 3 + 1)
    ]
    letters = generator.permutation(sorted(set("".join(terms))))
    result = "".join(letters[: generator.integers(len(letters) + 1)])
    return ",".join(terms) + ("" if seed % 5 == 0 else f"->{result}")


@pytest.mark.parametrize(
    "equation",
    ["...ij,...jK", "i...j, j -> ...i", "b1j,bij->bi", *map(random_equation, range(1, 31))],
)
def test_einsum_agrees_with_numpy(quench: Quench, equation: str) -> None:
    """A 1 stands for an i of size 1, which is broadcast."""
    terms = equation.split("->")[0].replace("...", "bn").replace(" ", "").split(",")
    plain = equation.replace("1", "i")
    dtype = [np.float32, np.int64, np.float64][len(equation) % 3]

    def operands(draw: Draw, batch: int, length: int) -> Operands:
        sizes = {"b": batch, "n": length, "i": 3, "j": 4, "K": 2, "1": 1}
        return [draw.integers(-4, 5, *map(sizes.get, term), dtype=dtype) for term in terms]

    case = Case("Einsum", operands, {"equation": plain}, sizes=[(2, 5), (1, 1), (3, 0)])
    check_model(quench, *case.build(), lambda _, x: [np.asarray(np.einsum(plain, *x.values()))])


def matrices(draw: Draw, _batch: int, _length: int) -> Operands:
    return [draw(2, 3), draw(4, 5)]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("Einsum", matrices, {"equation": "ij->i"}), "1 terms for 2 inputs"),
        (Case("Einsum", matrices, {"equation": "ijk,kl"}), "does not fit"),
        (Case("Einsum", matrices, {"equation": "ij,jk"}), "needs size"),
        (Case("Einsum", matrices, {"equation": "ij,kl->z"}), "index z"),
        (Case("Einsum", matrices, {"equation": "i.,kl"}), "letters"),
        (Case("Det", lambda d, b, n: [d(2, 3)]), "square"),
        (Case("GroupNormalization", NORMS[2].operands, {"num_groups": 3}), "divide into 3"),
        (Case("InstanceNormalization", lambda d, b, n: [d(b, 3, n), d(4), d(3)]), "the scale"),
        (Case("LRN", lambda d, b, n: [d(b, 3, n)], {"size": 0}), "size must be positive"),
        (Case("DFT", lambda d, b, n: [d(b, n, 3)]), "1 or 2"),
        (Case("DFT", lambda d, b, n: [d(b, n, 2), None, np.array(-1)]), "axis"),
        (Case("DFT", lambda d, b, n: [d(b, n, 2), np.array(0)]), "length"),
        (Case("STFT", lambda d, b, n: [d(b, n, 1), np.array(2), d(50)]), "window"),
        (Case("GridSample", lambda d, b, n: [d(b, 1, 4, 4), d(b, 2, 2, 3)]), "the grid"),
        (Case("GridSample", SAMPLING[0].operands, {"mode": "area"}), "area"),
        (Case("RoiAlign", lambda d, b, n: [d(1, 2, 4, 4), d(1, 4), np.array([1])]), "image 1"),
        (Case("MaxRoiPool", numbered_regions, {"pooled_shape": [2]}), "pooled_shape"),
        (Case("DeformConv", deformation, {"group": 3, "strides": [0, 1]}), "strides"),
        (Case("DeformConv", deformation, {"group": 3}), "the offset"),
        (Case("NonMaxSuppression", lambda d, b, n: [d(1, 3, 4), d(1, 1, 4)]), "boxes"),
        (Case("NegativeLogLikelihoodLoss", lambda d, b, n: [d(1, 3), np.array([3])]), "range"),
    ],
    ids=str,
)
def test_names_what_is_wrong(quench: Quench, case: Case, words: str) -> None:
    check_refusal(quench, case, words)
