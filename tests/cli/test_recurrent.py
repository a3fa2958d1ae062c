"""RNN, GRU and LSTM, beside ONNX Runtime."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
from conftest import Quench
from layer_cases import Case, Draw, Operands, check_model, check_refusal, each_case, onnx_runtime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 6


def recurrent(operator: str, given: int, *, ragged: bool = False, **attributes: Any) -> Case:
    """With the first `given` inputs, but for the lengths unless `ragged`."""
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[operator] * HIDDEN

    def operands(draw: Draw, batch: int, steps: int) -> Operands:
        return [
            draw(steps, batch, 4),
            draw(ways, width, 4, scale=0.5),
            draw(ways, width, HIDDEN, scale=0.3),
            draw(ways, 2 * width, scale=0.3),
            draw.integers(0, steps + 1, batch) if ragged else None,
            draw(ways, batch, HIDDEN),
            draw(ways, batch, HIDDEN),
            draw(ways, 3 * HIDDEN),
        ][:given]

    outputs = ["y", "h", "c"][: 3 if operator == "LSTM" else 2]
    return Case(
        operator, operands, {"hidden_size": HIDDEN, **attributes}, outputs, constants=[1, 2]
    )


FORMS = [("RNN", 6, {}), ("GRU", 6, {}), ("GRU", 6, {"linear_before_reset": 1}), ("LSTM", 7, {})]
WAYS = ["forward", "reverse", "bidirectional"]


@each_case(
    [
        *(
            recurrent(operator, given, ragged=ragged, direction=way, **more)
            for (operator, given, more), way, ragged in itertools.product(FORMS, WAYS, [0, 1])
        ),
        *(recurrent(operator, 3) for operator in GATES),
        *(recurrent(operator, given, clip=0.4, **more) for operator, given, more in FORMS),
        *(replace(recurrent(operator, 6), sizes=[(2, 1)]) for operator in GATES),
        recurrent("LSTM", 8, direction="bidirectional"),
        recurrent("LSTM", 8, clip=0.7),
        recurrent("LSTM", 7, input_forget=1),
        recurrent(
            "LSTM",
            7,
            direction="bidirectional",
            activations=["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
            activation_alpha=[0.3, 0.1, 0.8, 0.6],
            activation_beta=[0.4, 1.5],
        ),
        recurrent("GRU", 6, activations=["sigmoid", "Softplus"]),
        recurrent("RNN", 6, activations=["Relu"]),
        recurrent("RNN", 6, activations=["Affine"], activation_alpha=[0.5], activation_beta=[0.1]),
    ]
)
def test_agrees_with_onnx_runtime(quench: Quench, case: Case) -> None:
    check_model(quench, *case.build())


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_takes_other_floats_with_the_batch_first(quench: Quench, dtype: type) -> None:
    plain = recurrent("LSTM", 7, direction="bidirectional")
    swapped = (0, 5, 6)

    def operands(draw: Draw, batch: int, steps: int) -> Operands:
        return [
            x if x is None else (x.swapaxes(0, 1) if i in swapped else x).astype(dtype, order="C")
            for i, x in enumerate(plain.operands(draw, batch, steps))
        ]

    def oracle(_: object, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        inputs = {n: x.swapaxes(0, 1) if int(n[1]) in swapped else x for n, x in inputs.items()}
        model = replace(plain, constants=[]).build()[0]
        y, h, c = onnx_runtime(model, {n: x.astype(np.float32) for n, x in inputs.items()})
        return [
            x.astype(dtype) for x in (y.transpose(2, 0, 1, 3), h.swapaxes(0, 1), c.swapaxes(0, 1))
        ]

    case = replace(
        plain, operands=operands, attributes={**plain.attributes, "layout": 1}, constants=[]
    )
    check_model(quench, *case.build(), oracle, tolerance=2e-3)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (recurrent("LSTM", 3, direction="sideways"), "sideways"),
        (recurrent("LSTM", 3, hidden_size=5), "R needs size 20"),
        (recurrent("GRU", 3, activations=["Tanh"]), "needs 2 activations"),
        (recurrent("RNN", 3, activations=["Cube"]), "Cube"),
        (recurrent("RNN", 3, clip=-1.0), "clip"),
        (
            replace(
                recurrent("RNN", 3), operands=lambda d, b, t: [d(t, 4), d(1, 6, 4), d(1, 6, 6)]
            ),
            "3 axes",
        ),
        (
            replace(
                recurrent("RNN", 3),
                operands=lambda d, b, t: [
                    d(t, b, 4),
                    d(1, 6, 4),
                    d(1, 6, 6),
                    None,
                    np.full(b, t + 1, np.int32),
                ],
            ),
            "out of the range",
        ),
    ],
    ids=str,
)
def test_names_what_is_wrong(quench: Quench, case: Case, words: str) -> None:
    check_refusal(quench, case, words)
