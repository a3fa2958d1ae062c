"""quench.ray on a local cluster, against the same work in one process."""

import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

import models
import quench
from models import CLASSES, WEIGHTS, samples, snr

ray = pytest.importorskip("ray", reason="Ray is not installed; `make test-ray` brings it")

import quench.ray  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def cluster():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(address="local", num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
    ray.data.DataContext.get_current().enable_progress_bars = False
    yield
    ray.shutdown()


def dataset_of(x, blocks, name="x"):
    rows = [{"id": i, name: row} for i, row in enumerate(x)]
    return ray.data.from_items(rows, override_num_blocks=blocks)


def column_of(dataset, name):
    return [row[name] for row in sorted(dataset.take_all(), key=lambda row: row["id"])]


def killing_once(marker: Path, victim: int):
    """Kills the worker that first meets that row."""

    def kill(batch):
        if victim in batch["id"] and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    return kill


def test_predictions_equal_one_processes_though_an_actor_is_killed(tmp_path):
    model, x = quench.compile(models.linear(), quant="int8"), samples(200)
    kill = killing_once(tmp_path / "killed", 130)

    class Mortal(quench.ray.Predictor):
        def __call__(self, batch):
            return kill(super().__call__(batch))

    dataset = dataset_of(x, 8).map_batches(
        Mortal,
        fn_constructor_args=(model, ["id"]),
        batch_size=16,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    np.testing.assert_array_equal(column_of(dataset, "y"), model(x))
    assert (tmp_path / "killed").exists()


def test_a_fixed_batch_and_samples_of_different_lengths():
    fixed, x = quench.compile(models.linear(), dim={"batch": 4}), samples(23)
    predictions = quench.ray.predict(dataset_of(x, 2), fixed, keep=["id"], batch_size=7, actors=1)
    assert snr(column_of(predictions, "y"), x @ WEIGHTS) > 100

    table, texts = samples(30), [np.arange(1 + i % 5) + i for i in range(12)]
    model = quench.compile(models.language_model(table))
    predictions = quench.ray.predict(dataset_of(texts, 2, "tokens"), model, keep="id", actors=1)
    for logits, tokens in zip(column_of(predictions, "logits"), texts, strict=True):
        assert logits.shape == (len(tokens), CLASSES)
        assert snr(logits, table[tokens] @ WEIGHTS) > 100


def test_calibration_equals_one_processes_though_a_worker_is_killed(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(models.linear(), path, save_as_external_data=True, location="weights")
    x = samples(200) * np.linspace(1, 9, 200, dtype=np.float32)[:, None]
    dataset = dataset_of(x, 10).map_batches(killing_once(tmp_path / "killed", 130), batch_size=None)
    options = {"quant": "int8-static", "tune": "off"}
    shared = quench.compile(path, calib=dataset, **options)
    assert (tmp_path / "killed").exists()
    assert shared.report.calibration_samples == 200
    np.testing.assert_array_equal(shared(x), quench.compile(path, calib=x, **options)(x))
    assert quench.evaluate(shared, path, dataset).samples == 200


def test_a_missing_column_is_named():
    dataset = dataset_of(samples(4), 1, "features")
    with pytest.raises(quench.InputError, match='no column "x"; it has id, features'):
        quench.ray.predict(dataset, quench.compile(models.linear()))
    with pytest.raises(quench.InputError, match='no column "x"'):
        quench.compile(models.linear(), quant="int8", calib=dataset)
