"""Each scheme on each kind of layer, and the repairs."""

from pathlib import Path

import numpy as np
import pytest
from conftest import Quench
from small_networks import Network, Trial, network, normal

LEAST_SNR = {"int8": 27, "int8-static": 27, "int8-weight": 33, "fp8": 20, "fp8-static": 20}
IMAGE = ["batch", 6, "height", "width"]


def residual(n: Network) -> None:
    x = n.relu(n.conv("x", 6, 16))
    x = n.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = n.relu(n.op("Add", n.conv(n.relu(n.conv(x, 16, 8, 1)), 8, 16), x))
    shortcut = n.conv(x, 16, 21, 1, strides=[2, 2])
    x = n.relu(n.op("Add", n.conv(n.relu(n.conv(x, 16, 8, strides=[2, 2])), 8, 21), shortcut))
    n.conv(x, 21, 5, 1)


def separable(n: Network) -> None:
    x = n.op("HardSwish", n.conv("x", 6, 18, 1))
    x = n.op("Clip", n.conv(x, 18, 18, group=18), 0.0, 6.0)
    n.conv(n.conv(x, 18, 12, group=3), 12, 7, 1)


def hourglass(n: Network) -> None:
    skip = n.relu(n.conv("x", 6, 9))
    x = n.op("AveragePool", n.relu(n.conv(skip, 9, 8)), kernel_shape=[2, 2], strides=[2, 2])
    x = n.op("ConvTranspose", x, n.weight(8, 5, 4, 4), n.weight(5), strides=[2, 2], pads=[1] * 4)
    n.conv(n.op("Concat", n.op("Mul", x, 20.0), skip, axis=1), 14, 3)


def perceptron(n: Network) -> None:
    x = n.op("Transpose", "x", perm=[0, 2, 3, 1])
    n.linear(n.gelu(n.linear(x, 6, 67)), 67, 11)


def images(seed: int, count: int, side: int = 12) -> dict[str, np.ndarray]:
    return {"x": normal(seed, count, 6, side, side + 4)}


@pytest.mark.parametrize("target", ["cpu:avx2", "cpu:dot"])
@pytest.mark.parametrize("scheme", LEAST_SNR)
@pytest.mark.parametrize("build", [residual, separable, hourglass, perceptron])
def test_every_layer_is_quantized_and_stays_near_the_float_model(
    quench: Quench, tmp_path: Path, build: object, scheme: str, target: str
) -> None:
    trial = Trial(quench, network(build, x=IMAGE), tmp_path)
    report = trial.compile(scheme, images(0, 12), "--target", target)
    if (scheme, target) == ("int8", "cpu:avx2"):
        assert all("too thin" in layer["reason"] for layer in report["float_layers"])
    else:
        assert report["weighted_share"] >= 0.95
    assert any("no fast instruction" in text for text in report["warnings"]) == ("fp8" in scheme)
    most = 60 if report["quantized_products"] else np.inf
    assert LEAST_SNR[scheme] < trial.snr(images(1, 3, side=8)) < most


def test_only_bytes_are_stored_between_convolutions(quench: Quench, tmp_path: Path) -> None:
    trial = Trial(quench, network(residual, x=IMAGE), tmp_path)
    trial.compile("int8-static", images(0, 8), "--dump", tmp_path / "dump")
    fused = max((tmp_path / "dump").glob("*fuse.txt")).read_text()
    steps = [line for line in fused.splitlines() if line.startswith("  } on")]
    assert len(steps) >= 9
    # The last convolution, and the copy that puts its channels first.
    assert [line for line in steps if "f32[" in line] == steps[-2:]


@pytest.mark.parametrize("scheme", ["int8", "fp8"])
def test_without_data_each_sample_of_a_large_convolution_has_its_own_scale(
    quench: Quench, tmp_path: Path, scheme: str
) -> None:
    def build(n: Network) -> None:
        x = n.relu(n.op("Conv", "x", n.weight(96, 6, 3, 3)))
        n.op("Conv", x, n.weight(96, 96, 5, 5), pads=[2] * 4)

    trial = Trial(quench, network(build, x=["batch", 6, 12, 16]), tmp_path)
    report = trial.compile(scheme, None)
    assert report["quantized_products"] == 1
    assert "--calib" in report["float_layers"][0]["reason"]
    small = images(1, 1)["x"]
    together = trial.run({"x": np.concatenate([small, small * 1000, small * 0])})
    np.testing.assert_allclose(together[0], trial.run({"x": small})[0], atol=1e-4)
    assert not together[2].any()
    assert trial.snr({"x": small}) > LEAST_SNR[scheme]


@pytest.mark.parametrize("scheme", ["int8", "int8-static", "fp8-static"])
def test_channels_of_unlike_sizes_keep_their_precision(
    quench: Quench, tmp_path: Path, scheme: str
) -> None:
    sizes = np.geomspace(1, 1000 if "int8" in scheme else 1e6, 16)

    def build(n: Network) -> None:
        x = n.op("Conv", "x", normal(2, 16, 6, 3, 3) * sizes[:, None, None, None])
        n.op("Conv", n.relu(x), normal(3, 16, 1, 3, 3) / sizes[:, None, None, None], group=16)

    trial = Trial(quench, network(build, x=IMAGE), tmp_path)
    report = trial.compile(scheme, images(0, 16))
    assert report["smoothed_products"] + report["equalized_products"] >= 1
    assert trial.snr(images(1, 4)) > LEAST_SNR[scheme]


@pytest.mark.parametrize("scheme", ["int8-static", "fp8-static"])
def test_channels_far_from_zero_are_shifted(quench: Quench, tmp_path: Path, scheme: str) -> None:
    means, weights = normal(2, 48) * 100, normal(3, 48, 20)
    model = network(
        lambda n: n.op("Sub", n.op("MatMul", "x", weights), means @ weights), x=["batch", 48]
    )
    trial = Trial(quench, model, tmp_path)
    trial.compile(scheme, {"x": normal(0, 200, 48) + means})
    assert trial.snr({"x": normal(1, 30, 48) + means}) > LEAST_SNR[scheme]


def test_bias_correction_removes_the_mean_error(quench: Quench, tmp_path: Path) -> None:
    trial = Trial(quench, network(lambda n: n.linear("x", 64, 32), x=["batch", 64]), tmp_path)
    inputs = {"x": normal(1, 30, 64) + 20}
    trial.compile("int8-weight", None)
    plain = trial.snr(inputs)
    assert trial.compile("int8-weight", {"x": normal(0, 100, 64) + 20})["corrected_biases"] == 1
    assert trial.snr(inputs) > plain + 15


def test_more_effort_rounds_weights_better_for_correlated_inputs(
    quench: Quench, tmp_path: Path
) -> None:
    trial = Trial(quench, network(lambda n: n.linear("x", 64, 32), x=["batch", 64]), tmp_path)
    calib, inputs = ({"x": normal(seed, 400, 8) @ normal(2, 8, 64)} for seed in (0, 1))
    trial.compile("int8-weight", calib)
    plain = trial.snr(inputs)
    assert trial.compile("int8-weight", calib, "--effort", "max")["compensated_products"] == 1
    assert trial.snr(inputs) > plain + 5


def test_a_layer_that_static_scales_wreck_gets_run_time_scales(
    quench: Quench, tmp_path: Path
) -> None:
    def build(n: Network) -> None:
        n.linear(n.op("LpNormalization", n.linear("x", 32, 32)), 32, 32)

    def rows(seed: int) -> dict[str, np.ndarray]:
        return {"x": normal(seed, 16, 9, 32) * np.geomspace(1, 1e4, 9, dtype=np.float32)[:, None]}

    trial = Trial(quench, network(build, x=["batch", 9, 32]), tmp_path)
    report = trial.compile("int8-static", rows(0))
    assert len(report["run_time_layers"]) == 1
    assert report["weighted_share"] == 1
    assert trial.snr(rows(1)) > 30


def test_a_small_layer_that_any_rounding_wrecks_stays_float(quench: Quench, tmp_path: Path) -> None:
    def build(n: Network) -> None:
        phases = n.op("Sin", n.op("MatMul", "x", normal(2, 8, 16) * 50))
        n.linear(n.linear(phases, 16, 100), 100, 100)

    trial = Trial(quench, network(build, x=["batch", 8]), tmp_path)
    report = trial.compile("int8-static", {"x": normal(0, 64, 8)})
    assert [layer["name"] for layer in report["float_layers"]] == ['"MatMul_000"']
    assert trial.snr({"x": normal(1, 32, 8)}) > 30


def test_a_tensor_that_was_always_zero_gets_run_time_scales(quench: Quench, tmp_path: Path) -> None:
    trial = Trial(quench, network(lambda n: n.linear("x", 32, 8), x=["batch", 32]), tmp_path)
    report = trial.compile("int8-static", {"x": np.zeros((8, 32), np.float32)})
    assert "zeros" in report["run_time_layers"][0]["reason"]
    assert trial.snr({"x": normal(1, 5, 32)}) > 30
