"""`eval --layers`, and the intervals of `eval --labels`."""

import json
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import Arrays, Quench, snr
from onnx import helper, numpy_helper
from test_commands import HEAD, HIDDEN, UP, WIDTH, Shape, X, forward, model_of, normal, perceptron

INT8 = ("--quant", "int8", "--target", "cpu:dot", "--tune", "off")


def layers_of(
    quench: Quench, model: Path, reference: Path, data: Arrays, *flags: str | Path
) -> dict[str, dict[str, Any]]:
    path = model.with_suffix(".data.npz")
    np.savez(path, **data)
    command = ("eval", model, "--against", reference, "--input", path, "--layers", "--json")
    report = json.loads(quench(*command, *flags))
    assert not report["warnings"]
    alone = [layer["alone_snr_db"] for layer in report["layers"]]
    assert alone == sorted(alone)
    return {layer["name"]: layer for layer in report["layers"]}


def product(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's range, with zero, has 256 levels. Each column's is symmetric."""
    low, high = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=0)
    step = (high - low) / 255
    zero = np.round(-low / step)
    rows = (np.clip(np.round(x / step) + zero, 0, 255) - zero) * step
    scale = np.abs(weights).max(0) / 127
    return rows @ (np.round(weights / scale) * scale)


@pytest.mark.parametrize("batch", ["batch", 4])
def test_errors_agree_with_numpy_at_real_positions(quench: Quench, batch: int | str) -> None:
    inputs: dict[str, Shape] = {"x": [batch, "tokens", WIDTH], "mask": [batch, "tokens"]}
    model = quench.save(perceptron(inputs))
    mask = np.arange(7) < np.array([[7], [1], [2], [5], [6]])
    x = np.where(mask[..., None], normal(5, 5, 7, WIDTH), 1000 * normal(6, 5, 7, WIDTH) ** 5)
    data = {"x": x, "mask": mask.astype(np.float32)}
    layers = layers_of(quench, model, model, data, "--mask", "mask", *INT8)

    hidden, got = x[mask] @ UP, product(x[mask], UP)
    expected = {
        ("up", "alone_snr_db"): snr(got, hidden),
        ("up", "accumulated_snr_db"): snr(got, hidden),
        ("head", "alone_snr_db"): snr(product(np.maximum(hidden, 0), HEAD), forward(x[mask])),
        ("head", "accumulated_snr_db"): snr(product(np.maximum(got, 0), HEAD), forward(x[mask])),
    }
    assert {key: layers[key[0]][key[1]] for key in expected} == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("scheme", ["int8", "int8-static", "int8-weight", "fp8", "fp8-static"])
def test_smoothing_shifts_and_folded_norms_are_no_error(
    quench: Quench, tmp_path: Path, scheme: str
) -> None:
    """The only layer's input is exact, so its three figures are one."""
    gain = np.where(np.arange(WIDTH) % 16 == 0, 40, 1).astype(np.float32)
    nodes = [
        helper.make_node("LayerNormalization", ["x", "gain", "shift"], ["a"], "norm"),
        helper.make_node("MatMul", ["a", "w"], ["b"], "up"),
        helper.make_node("Add", ["b", "bias"], ["y"], "bias"),
    ]
    weights = {"gain": gain, "shift": 3 * normal(7, WIDTH), "w": UP / gain[:, None]}
    source = quench.save(model_of(nodes, {"x": ["n", WIDTH]}, {**weights, "bias": UP[0]}))
    np.save(tmp_path / "calib.npy", normal(8, 200, WIDTH))
    model = quench.compile(source, "--quant", scheme, "--calib", tmp_path / "calib.npy")
    expected = snr(quench.run(model, {"x": X})["y"], quench.run(source, {"x": X})["y"])
    layer = layers_of(quench, model, source, {"x": X})["up"]
    assert layer["alone_snr_db"] == pytest.approx(expected, abs=0.1)
    assert layer["accumulated_snr_db"] == pytest.approx(expected, abs=0.1)


CHANNELS = 16
SEPARABLE = {
    "expand": normal(1, CHANNELS, 8, 1, 1),
    "depthwise": normal(2, CHANNELS, 1, 3, 3),
    "project": normal(3, 8, CHANNELS, 3, 3),
}


def convolutions(
    weights: Arrays, scales: Arrays | None = None, suffix: str = "", channels: int = 8
) -> onnx.ModelProto:
    """With ReLUs between them. Given their inputs' scales, as another tool would quantize them."""
    nodes, constants, x = [], {"zero": np.array(128, np.uint8)}, "x"
    for name, w in weights.items():
        constants[name], kernel = w, name
        if scales:
            step = np.abs(w).max((1, 2, 3)) / 127
            constants[name] = np.round(w / step[:, None, None, None]).astype(np.int8)
            constants |= {f"{name}.step": step, f"{name}.scale": scales[name]}
            pair, kernel = [f"{name}.scale", "zero"], f"{name}.w"
            nodes += [
                helper.make_node("QuantizeLinear", [x, *pair], [f"{name}.q"]),
                helper.make_node("DequantizeLinear", [f"{name}.q", *pair], [f"{name}.x"]),
                helper.make_node("DequantizeLinear", [name, f"{name}.step"], [kernel], axis=0),
            ]
            x = f"{name}.x"
        y = "y" if name == list(weights)[-1] else f"{name}.y"
        attributes = {"pads": [w.shape[2] // 2] * 4, "group": CHANNELS if w.shape[1] == 1 else 1}
        nodes.append(helper.make_node("Conv", [x, kernel], [y], name + suffix, **attributes))
        if y != "y":
            nodes.append(helper.make_node("Relu", [y], [x := f"{name}.relu"]))
    model = model_of(nodes, {"x": ["n", channels, 9, 9]}, constants)
    model.ir_version = 9
    return model


def run_as_written(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


@pytest.mark.parametrize("spread", [0, 0.5])
def test_layers_that_another_tool_equalized_and_quantized(quench: Quench, spread: float) -> None:
    ones = np.ones(8, np.float32)
    factors = [ones, *np.exp(spread * normal(4, 2, CHANNELS)), ones]
    x = normal(5, 6, 8, 9, 9)
    weights, scales, alone = {}, {}, {}
    exact = x
    for i, (name, w) in enumerate(SEPARABLE.items()):
        before, after = factors[i][:, None, None], factors[i + 1][:, None, None]
        weights[name] = w * after[:, None] / (before[:, None] if w.shape[1] == 1 else before)
        scales[name] = np.array(np.abs(exact * before).max() / 127, np.float32)
        layer = convolutions({name: weights[name]}, scales, channels=exact.shape[1])
        result = run_as_written(convolutions({name: w}, channels=exact.shape[1]), exact)
        alone[name] = snr(run_as_written(layer, exact * before) / after, result)
        exact = np.maximum(result, 0)
    model = convolutions(weights, scales, "_quant")
    layers = layers_of(quench, quench.save(model), quench.save(convolutions(SEPARABLE)), {"x": x})
    got = {name: layer["alone_snr_db"] for name, layer in layers.items()}
    assert got == pytest.approx(alone, abs=0.3)
    whole = snr(run_as_written(model, x), result)
    assert layers["project"]["accumulated_snr_db"] == pytest.approx(whole, abs=0.3)


def test_a_batch_norm_that_only_the_reference_has_folded(quench: Quench) -> None:
    x, weights = normal(5, 6, 8, 9, 9), {"expand": SEPARABLE["expand"]}
    norm = {name: normal(i, CHANNELS) for i, name in enumerate(["gain", "shift", "mean"])}
    norm["variance"] = np.ones(CHANNELS, np.float32)
    scales = {"expand": np.array(np.abs(x).max() / 127, np.float32)}
    model, reference = convolutions(weights, scales), convolutions(weights)
    model.graph.node[-1].name = "renamed"
    for graph in (model.graph, reference.graph):
        graph.node[-1].output[0] = "sums"
        graph.node.append(helper.make_node("BatchNormalization", ["sums", *norm], ["y"]))
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in norm.items())
    layer = layers_of(quench, quench.save(model), quench.save(reference), {"x": x})["expand"]
    expected = snr(run_as_written(model, x), run_as_written(reference, x))
    assert layer["alone_snr_db"] == pytest.approx(expected, abs=0.5)


def test_the_advice_keeps_the_worst_layer_in_float(quench: Quench) -> None:
    head = HEAD.copy()
    head[0] = 300
    up = UP * (np.arange(HIDDEN) > 0)
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["a"], "it's 0"),
        helper.make_node("Tanh", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "w2"], ["y"], "it's [0]*"),
    ]
    model = quench.save(model_of(nodes, {"x": ["n", WIDTH]}, {"w1": up, "w2": head}))
    assert next(iter(layers_of(quench, model, model, {"x": X}, *INT8))) == "it's [0]*"
    text = quench("eval", model, "--against", model, "--layers", *INT8)
    [advice] = [line for line in text.splitlines() if "--keep-float" in line]
    flags = shlex.split(advice[advice.index("--keep-float") :])
    assert list(layers_of(quench, model, model, {"x": X}, *INT8, *flags)) == ["it's 0"]


def test_says_why_layers_are_not_listed(quench: Quench) -> None:
    model = quench.save(perceptron({"x": ["n", WIDTH]}))
    other = quench.save(perceptron({"x": ["n", WIDTH]}, normal(9, *HEAD.shape)))
    report = json.loads(quench("eval", model, "--against", other, "--layers", "--json", *INT8))
    assert [layer["name"] for layer in report["layers"]] == ["up"]
    assert '1 of 2 quantized layers, such as "head"' in report["warnings"][0]
    report = json.loads(quench("eval", model, "--against", model, "--layers", "--json"))
    assert report["layers"] == []
    assert "no quantized layer" in report["warnings"][0]


def test_intervals_of_accuracy_and_of_its_change(quench: Quench, tmp_path: Path) -> None:
    """Column 0 is right where the reference is, and column 1 where the model is."""
    signs = np.repeat([[1, 1], [1, -1], [-1, 1], [-1, -1]], [70, 11, 3, 179], axis=0)
    np.save(tmp_path / "x.npy", signs.astype(np.float32))
    np.save(tmp_path / "labels.npy", np.zeros(len(signs), np.int64))
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    reference, model = (
        quench.save(model_of([node], {"x": ["n", 2]}, {"w": np.array(w, np.float32)}))
        for w in ([[1, 0], [0, 0]], [[0, 0], [1, 0]])
    )
    flags = ("--input", tmp_path / "x.npy", "--labels", tmp_path / "labels.npy")
    report = json.loads(quench("eval", model, "--against", reference, "--json", *flags))

    # Wilson's ends are the shares from which the count lies 1.96 deviations away.
    for key, count in [("accuracy", 73), ("reference_accuracy", 81)]:
        ends = np.array(report[f"{key}_interval"])
        deviations = (263 * ends - count) / np.sqrt(263 * ends * (1 - ends))
        assert deviations == pytest.approx([-1.96, 1.96], abs=1e-3)
    assert report["accuracy_change"] == pytest.approx(-8 / 263)
    changes = (signs[:, 1] - signs[:, 0]) / 2
    resampled = np.random.default_rng(0).choice(changes, (4000, len(changes))).mean(1)
    expected = np.percentile(resampled, [2.5, 97.5])
    assert report["accuracy_change_interval"] == pytest.approx(expected, abs=0.005)
    assert "a change of -3.0 points" in quench("eval", model, "--against", reference, *flags)


def test_a_table_with_large_columns_and_an_offset_is_measured_whole(quench: Quench) -> None:
    table = np.random.default_rng(0).normal(3, 1, (64, WIDTH)).astype(np.float32)
    table[:, 0] *= 100
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "ids"], ["y"], "lookup")],
        "g",
        [helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, ["batch"])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(table, "table")],
    )
    source = quench.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]))
    data = {"ids": np.arange(64)}
    model = quench.compile(source, *INT8)
    rows = quench.run(model, data)["y"]
    assert snr(rows[:, 1:], table[:, 1:]) > 35  # about 19 without factors
    measured = layers_of(quench, model, source, data)["lookup"]["alone_snr_db"]
    assert measured == pytest.approx(snr(rows, table), abs=0.01)
