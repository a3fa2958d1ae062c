"""In `fp8`, the rows after an activation take their scales from a bound."""

import json

import numpy as np
import pytest
from small_networks import Trial, network, normal, reference

WIDTH, HIDDEN = 64, 160
UP = normal(0, WIDTH, HIDDEN) / 8
ACTIVATIONS = {
    "gelu": lambda n, t: n.gelu(t),
    "relu": lambda n, t: n.relu(t),
    "silu": lambda n, t: n.op("Mul", t, n.op("Sigmoid", t)),
}


def perceptron(quench, folder, activation, up=UP, bias=0.1):
    def build(n):
        t = n.op("Add", n.op("MatMul", "x", up), bias * normal(1, HIDDEN))
        n.op("MatMul", activation(n, t), normal(2, HIDDEN, 48) / 12)

    trial = Trial(quench, network(build, x=["rows", WIDTH]), folder)
    trial.compile("fp8", None)
    return trial


def passes_for_scales(quench, trial):
    steps = json.loads(quench("inspect", trial.file, "--json"))["steps"]
    return sum("row_scale" in step["ops"] for step in steps)


def row_snrs(trial, x):
    expected = reference(trial.model, {"x": x}).astype(np.float64)
    error = trial.run({"x": x}) - expected
    return 10 * np.log10((expected**2).sum(1) / (error**2).sum(1))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_rows_of_any_size_keep_their_precision_without_a_second_pass(quench, tmp_path, name):
    trial = perceptron(quench, tmp_path, ACTIVATIONS[name])
    assert passes_for_scales(quench, trial) == 1
    sizes = np.float32(10) ** np.arange(-24, 25, 4, dtype=np.float32)[:, None]
    # A row along the longest column meets the bound.
    along = 30 * UP.T[[np.linalg.norm(UP, axis=0).argmax()]]
    x = np.concatenate([sizes * normal(3, len(sizes), WIDTH), along, 0 * along])
    assert row_snrs(trial, x).min() > 21


def test_small_rows_keep_it_where_there_is_no_bias(quench, tmp_path):
    trial = perceptron(quench, tmp_path, ACTIVATIONS["relu"], bias=0)
    assert row_snrs(trial, 1e-22 * normal(3, 4, WIDTH)).min() > 21
    assert not trial.run({"x": np.zeros((2, WIDTH), np.float32)}).any()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_row_that_is_not_finite_gives_nan_alone(quench, tmp_path, bad):
    x = normal(3, 3, WIDTH)
    x[1, 5] = bad
    y = perceptron(quench, tmp_path, ACTIVATIONS["gelu"]).run({"x": x})
    assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [False, True, False]


def test_a_long_column_or_an_activation_that_grows_keeps_the_pass(quench, tmp_path):
    up = UP.copy()
    up[:, 7] *= 10
    assert passes_for_scales(quench, perceptron(quench, tmp_path, ACTIVATIONS["relu"], up)) == 2
    assert passes_for_scales(quench, perceptron(quench, tmp_path, lambda n, t: n.op("Exp", t))) == 2
