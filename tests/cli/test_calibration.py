"""What sets a static range and what must not, and files of statistics."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAM, Quench, RefusedError, snr
from encoders import SPELLINGS, VOCABULARY, text_encoder
from small_networks import Network, Trial, network, normal, reference

WIDTH = 16


def identity(n: Network) -> None:
    n.op("MatMul", "x", np.eye(WIDTH))


def limit_of(trial: Trial) -> float:
    """Where the identity clips."""
    return float(trial.run({"x": np.full((1, WIDTH), 1e6, np.float32)}).max())


def test_each_method_clips_where_its_definition_says(quench: Quench, tmp_path: Path) -> None:
    x = np.abs(np.random.default_rng(0).laplace(size=(40_000, WIDTH))).astype(np.float32)
    x[5] = 25
    trial = Trial(quench, network(identity, x=["batch", WIDTH]), tmp_path)
    limits = {}
    for method in ("minmax", "percentile", "entropy", "mse"):
        assert trial.compile("int8-static", {"x": x}, "--ranges", method)["ranges"] == {method: 1}
        limits[method] = limit_of(trial)

    def error_at(limit: float) -> float:
        return np.mean((np.round(np.minimum(x, limit) * 255 / limit) * limit / 255 - x) ** 2)

    assert limits["minmax"] == pytest.approx(25, rel=0.01)
    assert limits["percentile"] == pytest.approx(np.percentile(x, 99.99), rel=0.05)
    assert error_at(limits["mse"]) < 1.1 * min(error_at(limit) for limit in range(8, 26))
    assert np.percentile(x, 99) < limits["entropy"] < 20


def test_nan_and_infinity_set_no_range(quench: Quench, tmp_path: Path) -> None:
    x = np.random.default_rng(0).uniform(-1, 1, (300, WIDTH)).astype(np.float32)
    x[3, 1], x[7, 2], x[9] = np.nan, np.inf, -np.inf
    trial = Trial(quench, network(identity, x=["batch", WIDTH]), tmp_path)
    report = trial.compile("int8-static", {"x": x})
    assert not report["run_time_layers"]
    assert limit_of(trial) == pytest.approx(1, rel=0.15)


def padded(seed: int, filler: float) -> dict[str, np.ndarray]:
    mask = (np.arange(7) < np.arange(24)[:, None] % 7 + 1).astype(np.float32)
    x = np.where(mask[..., None] > 0, normal(seed, 24, 7, WIDTH), np.float32(filler))
    return {"x": x, "mask": mask}


def flat(n: Network) -> None:
    y = n.linear(n.op("Reshape", "x", [-1, WIDTH]), WIDTH, WIDTH)
    n.op("Reshape", y, [-1, 7, WIDTH])


def time_major(n: Network) -> None:
    y = n.linear(n.op("Transpose", "x", perm=[1, 0, 2]), WIDTH, WIDTH)
    n.op("Transpose", y, perm=[1, 0, 2])


def gated(n: Network) -> None:
    n.op("Mul", n.linear(n.relu(n.linear("x", WIDTH, 24)), 24, WIDTH), n.unsqueeze("mask", 2))


@pytest.mark.parametrize("batch", ["batch", 5])
@pytest.mark.parametrize("build", [flat, time_major, gated])
def test_padding_sets_no_range(
    quench: Quench, tmp_path: Path, build: object, batch: int | str
) -> None:
    model = network(build, x=[batch, 7, WIDTH], mask=[batch, 7])
    trial = Trial(quench, model, tmp_path)
    report = trial.compile(
        "int8-static", padded(0, 1e4), *([] if build is gated else ["--mask", "mask"])
    )
    assert not report["run_time_layers"]
    inputs = {name: array[:5] for name, array in padded(1, 0).items()}
    assert trial.snr(inputs) > 30


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_positions_that_attention_hides_are_found_without_a_flag(
    quench: Quench, tmp_path: Path, spelling: str
) -> None:
    trial = Trial(quench, text_encoder(SPELLINGS[spelling]()).model, tmp_path)
    mask = (np.arange(12) < np.arange(10)[:, None] + 2).astype(np.int64)
    ids = np.random.default_rng(0).integers(0, VOCABULARY, mask.shape)
    trial.compile("int8-static", {"input_ids": ids, "attention_mask": mask}, "--ranges", "minmax")
    inputs = {"input_ids": ids, "attention_mask": mask}
    found = trial.run(inputs)
    trial.compile("int8-static", inputs, "--ranges", "minmax", "--mask", "attention_mask")
    np.testing.assert_array_equal(found, trial.run(inputs))
    assert snr(found[mask > 0], reference(trial.model, inputs)[mask > 0]) > 25


def two_layers(n: Network) -> None:
    n.linear(n.relu(n.linear("x", WIDTH, 24)), 24, 5)


@pytest.mark.parametrize("scheme", ["int8", "int8-static", "fp8-static"])
def test_saved_statistics_merge_into_those_of_all_the_data_in_any_order(
    quench: Quench, tmp_path: Path, scheme: str
) -> None:
    trial = Trial(quench, network(two_layers, x=[1, WIDTH]), tmp_path)
    x = normal(0, 90, WIDTH) * np.geomspace(1, 50, WIDTH, dtype=np.float32)
    first, second = tmp_path / "first.stats", tmp_path / "second.stats"
    trial.compile("int8-weight", {"x": x[:20]}, "--save-stats", first)
    trial.compile("int8-weight", {"x": x[20:][::-1]}, "--save-stats", second)
    trial.compile(scheme, {"x": x})
    expected = trial.run({"x": x[:1]})
    for calib, flags in (
        (None, ["--stats", first, "--stats", second]),
        (None, ["--stats", second, "--stats", first]),
        ({"x": x[:20]}, ["--stats", second]),
    ):
        assert trial.compile(scheme, calib, *flags)["calibration_samples"] == 90
        np.testing.assert_allclose(trial.run({"x": x[:1]}), expected, atol=1e-5)


def test_damaged_and_foreign_statistics_are_refused(quench: Quench, tmp_path: Path) -> None:
    trial = Trial(quench, network(two_layers, x=["batch", WIDTH]), tmp_path)
    path = tmp_path / "saved.stats"
    trial.compile("int8-static", {"x": normal(0, 9, WIDTH)}, "--save-stats", path)
    sound = path.read_bytes()
    other = Trial(quench, network(identity, x=["batch", WIDTH]), tmp_path)
    with pytest.raises(RefusedError, match="another model"):
        other.compile("int8-static", None, "--stats", path)
    flipped = sound[:99] + bytes([sound[99] ^ 1]) + sound[100:]
    for content in (b"", b"ranges", sound[:20], sound[:-1], sound + b"\0", flipped):
        path.write_bytes(content)
        with pytest.raises(RefusedError, match=r"saved\.stats.*(damaged|not a file of statistics)"):
            trial.compile("int8-static", None, "--stats", path)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--quant int8-static", "--calib"),
        ("--quant fp8-static", "--calib"),
        ("--quant int8 --save-stats s", "--calib"),
        ("--quant int8 --effort max", "--calib"),
        ("--quant int8 --effort some", "normal or max"),
        ("--quant int8-static --calib DATA --ranges tight", "percentile"),
        ("--quant int8-static --calib DATA --mask pad", '"x"'),
        ("--quant int8-static --calib DATA --save-stats DATA", "also an input"),
        ("--stats s", "--quant"),
    ],
)
def test_flags_that_make_no_sense_are_wrong_usage(
    quench: Quench, tmp_path: Path, flags: str, words: str
) -> None:
    trial = Trial(quench, network(identity, x=["batch", WIDTH]), tmp_path)
    data = trial.data({"x": normal(0, 4, WIDTH)})
    arguments = [data if word == "DATA" else word for word in flags.split()]
    done = quench.attempt("compile", trial.source, "-o", trial.file, *arguments)
    assert done.returncode == 2
    assert words in done.stderr
    assert not trial.file.exists()


MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_memory(*arguments: str | Path) -> int:
    """In kilobytes. A process inherits the peak of its parent, so a small one starts it."""
    return int(subprocess.check_output([sys.executable, "-S", "-c", MEASURE, PROGRAM, *arguments]))


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_memory_does_not_grow_with_the_file(quench: Quench, tmp_path: Path, save: object) -> None:
    def build(n: Network) -> None:
        n.op("MatMul", n.op("Slice", "x", [0], [WIDTH], [1]), np.eye(WIDTH))

    trial = Trial(quench, network(build, x=["batch", 25_000]), tmp_path)
    path = tmp_path / ("x.npy" if save is np.save else "x.npz")
    peaks = []
    for count in (64, 640):
        x = np.zeros((count, 25_000), np.float32)
        x[:, :WIDTH] = normal(0, count, WIDTH)
        save(path, x)
        flags = ["--quant", "int8-static", "--calib", path, "--tune", "off"]
        peaks.append(peak_memory("compile", trial.source, "-o", trial.file, *flags))
    assert peaks[1] < peaks[0] + 10_000
    assert trial.snr({"x": x[:3]}) > 30


def test_damage_deep_in_a_streamed_archive_is_found(quench: Quench, tmp_path: Path) -> None:
    trial = Trial(quench, network(identity, x=["batch", WIDTH]), tmp_path)
    path = trial.data({"x": normal(0, 20_000, WIDTH)})
    content = bytearray(path.read_bytes())
    content[1_000_000] ^= 1
    path.write_bytes(content)
    with pytest.raises(RefusedError, match=r"calib\.npz.*damaged"):
        trial.compile("int8-static", None, "--calib", path)
