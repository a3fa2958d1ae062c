"""The random operators draw from their distributions. Bounds are six standard errors or more."""

import numpy as np
import onnx
import pytest
from conftest import Quench
from tensor_models import Call

COUNT = 40_000
LIKE = np.zeros(COUNT, np.float32)


def draw(quench: Quench, operator: str, x: np.ndarray, **attributes: object) -> np.ndarray:
    return Call(operator, [x], attributes).run(quench, is_open=True)["y0"]


def test_uniform_numbers_fill_their_range(quench: Quench) -> None:
    y = draw(quench, "RandomUniformLike", LIKE, low=-1.0, high=3.0, seed=1.0)
    shares = np.histogram(y, bins=4, range=(-1, 3))[0] / COUNT
    assert (y.dtype, shares.sum()) == (np.float32, pytest.approx(1))
    assert shares == pytest.approx([0.25] * 4, abs=0.015)


def test_normal_numbers_have_their_mean_scale_and_shape(quench: Quench) -> None:
    y = draw(quench, "RandomNormalLike", LIKE, mean=5.0, scale=2.0, dtype=11, seed=1.0)
    assert y.dtype == np.float64
    assert (y.mean(), y.std()) == pytest.approx((5, 2), abs=0.06)
    assert np.mean(np.abs(y - 5) < 2) == pytest.approx(0.6827, abs=0.015)


def test_bernoulli_gives_one_with_the_given_probability(quench: Quench) -> None:
    y = draw(quench, "Bernoulli", np.tile(np.float32([0, 0.2, 1]), (COUNT, 1)), seed=1.0)
    assert y.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.015), 1]


def test_multinomial_draws_classes_by_their_logits(quench: Quench) -> None:
    logits = np.float32([[-np.inf, 100, 100 + np.log(3), -np.inf], [0, 0, 0, 0]])
    y = draw(quench, "Multinomial", logits, sample_size=COUNT, seed=1.0)
    assert (y.dtype, set(y[0])) == (np.int32, {1, 2})
    shares = np.stack([np.bincount(row, minlength=4) for row in y]) / COUNT
    assert shares == pytest.approx(np.array([[0, 0.25, 0.75, 0], [0.25] * 4]), abs=0.015)


def test_a_seed_repeats_the_numbers_of_a_first_run(quench: Quench) -> None:
    y = draw(quench, "RandomUniformLike", LIKE, seed=7.0)
    np.testing.assert_array_equal(y, np.float32(np.random.RandomState(7).random_sample(COUNT)))


def test_without_a_seed_each_node_and_each_run_differs(quench: Quench) -> None:
    model = Call("RandomNormal", [], {"shape": [2, 8]}).model()
    model.graph.node.append(onnx.helper.make_node("RandomNormal", [], ["y1"], shape=[2, 8]))
    model.graph.output.add(name="y1")
    compiled = quench.compile(quench.save(model))
    arrays = [array for _ in range(2) for array in quench.run(compiled, {}).values()]
    assert len({array.tobytes() for array in arrays}) == 4
