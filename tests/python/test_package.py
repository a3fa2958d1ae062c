"""The package on ONNX models and numpy arrays."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import models
import quench
from models import CLASSES, WEIGHTS, WIDTH, samples, snr


@pytest.fixture(scope="module")
def linear():
    return quench.compile(models.linear(), threads=2)


def test_4_bit_products_are_exported_in_either_form(tmp_path):
    model = quench.compile(models.linear(), quant="int4")
    for options, operator in [({}, "DequantizeLinear"), ({"matmul_nbits": True}, "MatMulNBits")]:
        model.export(path := tmp_path / "out.onnx", **options)
        assert onnx.load(path).graph.node[0].op_type == operator
        assert snr(quench.compile(path)(samples(8)), samples(8) @ WEIGHTS) > 20


def test_importing_it_imports_neither_torch_nor_onnx():
    code = "import sys, quench; print(sorted({'torch', 'onnx'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_path_bytes_and_a_proto_give_the_same_model_which_a_file_keeps(tmp_path):
    proto, x = models.linear(), samples(5)
    onnx.save(proto, tmp_path / "m.onnx")
    for source in (proto, proto.SerializeToString(), tmp_path / "m.onnx", str(tmp_path / "m.onnx")):
        quench.compile(source, tune="off").save(tmp_path / "m.qnch")
        model = quench.load(tmp_path / "m.qnch", device="cpu", threads=1)
        assert snr(model.run({"x": x})["y"], x @ WEIGHTS) > 100
    assert model.inputs == (quench.TensorInfo("x", "f32", ("batch", WIDTH)),)


def test_a_call_takes_positions_and_names_and_gives_a_tuple():
    model = quench.compile(models.two_by_two(), tune="off")
    x, shift = samples(3), np.float32([[1], [2], [3]])
    for y, z in (model(x, shift), model(x, shift=shift), model(shift=shift, x=x)):
        assert snr(y, x @ WEIGHTS + shift) > 100
        np.testing.assert_array_equal(z, -shift)
    with pytest.raises(quench.InputError, match='"shift" is missing'):
        model(x)
    with pytest.raises(quench.InputError, match='no input "other"'):
        model(x, shift, other=x)


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float64, np.int8, np.uint16, np.int64, np.bool_, ml_dtypes.bfloat16]
)
def test_any_view_of_any_type_is_read_as_numpy_reads_it(dtype):
    model = quench.compile(
        models.identity(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), 3), tune="off"
    )
    random = np.random.default_rng(0)
    whole = random.integers(0, 3, (5, 6, 7)).astype(dtype)
    views = [whole[:0], np.broadcast_to(whole[:1], (4, 6, 7))]
    for _ in range(20):
        steps = random.choice([-2, -1, 1, 1, 3], 3)
        views.append(
            whole[tuple(slice(None, None, step) for step in steps)].transpose(random.permutation(3))
        )
    for view in views:
        np.testing.assert_array_equal(model(view).astype(np.float64), view.astype(np.float64))


def test_other_widths_byte_orders_and_alignments_are_converted(linear):
    x = samples(3)
    misaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for given in (x.astype(np.float64), x.astype(">f4"), misaligned, x.tolist(), memoryview(x)):
        assert snr(linear.run({"x": given})["y"], x @ WEIGHTS) > 100


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((2, WIDTH + 1), np.float32), "49"),
        (np.zeros((2, WIDTH), np.int32), "has type i32"),
        (np.zeros((2, WIDTH), np.complex64), "not an array of real numbers"),
        ("text", "not an array of real numbers"),
        (None, "not an array of real numbers"),
    ],
)
def test_an_input_that_does_not_fit_is_named(linear, given, message):
    with pytest.raises(quench.InputError, match=f'"x".*{message}'):
        linear(given)


def test_outputs_outlive_later_runs_and_the_model():
    model, x = quench.compile(models.linear(), tune="off"), samples(4)
    first = model(x)
    model(-x)
    del model
    assert snr(first, x @ WEIGHTS) > 100


def test_out_fills_the_callers_array_and_leaves_one_that_does_not_fit(linear):
    x, y = samples(4), np.zeros((4, CLASSES), np.float32)
    assert linear.run({"x": x}, out={"y": y})["y"] is y
    assert snr(y, x @ WEIGHTS) > 100
    frozen = np.zeros_like(y)
    frozen.flags.writeable = False
    for wrong in (
        np.zeros((5, CLASSES), np.float32),
        np.zeros(y.shape),
        np.zeros_like(y, order="F"),
        frozen,
    ):
        with pytest.raises(quench.InputError, match='output "y"'):
            linear.run({"x": x}, out={"y": wrong})
        assert not wrong.any()
    with pytest.raises(quench.InputError, match='no output "z"'):
        linear.run({"x": x}, out={"z": y})


def test_outputs_computed_in_the_callers_arrays_are_right_whatever_they_overlap():
    model = quench.compile(
        onnx.parser.parse_model("""
            <ir_version: 8, opset_import: ["": 18]>
            g (float[n, n] x) => (float[n, ?] both, float[n, n] square, float[n, n] same) {
                square = MatMul(x, x)
                negative = Neg(square)
                both = Concat<axis = 1>(negative, x)
                same = Identity(x)
            }"""),
        tune="off",
    )
    random = np.random.default_rng(0)
    for _ in range(30):
        size = random.choice([3, 40])
        x = random.integers(-3, 4, (size, size)).astype(np.float32)
        expected = {"both": np.hstack([-x @ x, x]), "square": x @ x}
        guarded = np.full(2 * x.size + 2, 7, np.float32)
        rooms = {"both": guarded[1:-1].reshape(size, -1), "square": [x, x * 0][random.integers(2)]}
        got = model.run({"x": x}, out={name: y for name, y in rooms.items() if random.integers(3)})
        for name, y in expected.items():
            np.testing.assert_array_equal(got[name], y)
        np.testing.assert_array_equal(got["same"], expected["both"][:, size:])
        assert (guarded[0], guarded[-1]) == (7, 7)


def test_threads_share_one_model(linear):
    batches = [samples(1 + seed % 7 * 300, seed) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(batches, pool.map(linear, batches), strict=True):
            assert snr(y, x @ WEIGHTS) > 100


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_model_that_has_run_survives_fork_and_pickle(linear):
    x = samples(4000)
    expected = linear(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(linear))(x), expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(linear(x), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_ctrl_c_stops_a_compile(request):
    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    stages = []

    def interrupt(stage, _):
        stages.append(stage)
        if stage == "freezing":
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        quench.compile(models.linear(), progress=interrupt)
    assert stages[-1] == "freezing"


def test_an_open_archive_may_hold_pickles_and_labels_may_be_whole_floats(linear, tmp_path):
    x = samples(6)
    np.savez(tmp_path / "data.npz", **{linear.inputs[0].name: x}, notes=np.array([{}], object))
    labels = (x @ WEIGHTS).argmax(1).astype(float)
    found = quench.evaluate(linear, linear, np.load(tmp_path / "data.npz"), labels=labels)
    assert found.accuracy.value == 1


def test_every_form_of_calibration_data_gives_the_same_model(tmp_path):
    data = samples(30)
    np.save(tmp_path / "data.npy", data)
    batches = np.array_split(data, 4)

    def loop(model):
        for batch in batches:
            assert snr(model(batch), batch @ WEIGHTS) > 100

    forms = [
        data,
        {"x": data},
        tmp_path / "data.npy",
        {"x": tmp_path / "data.npy"},
        batches,
        iter(batches),
        list(data),
        [(batch, "labels") for batch in batches],
        ({"x": batch, "labels": None} for batch in batches),
        loop,
        lambda: iter(batches),
    ]
    results = []
    for calib in forms:
        model = quench.compile(models.linear(), quant="int8-static", calib=calib, tune="off")
        assert model.report.calibration_samples == 30
        results.append(model(data))
    assert 30 < snr(results[0], data @ WEIGHTS) < 60
    assert min(snr(result, results[0]) for result in results) > 30


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quant": "int3"}, quench.UsageError, "int3"),
        ({"quant": "int8-static"}, quench.UsageError, "calib"),
        ({"quant": "int8-static", "calib": []}, quench.InputError, "no batches"),
        ({"quant": "int8-static", "calib": 7}, quench.UsageError, "cannot be a int"),
        ({"quant": "int8-static", "calib": "absent.npy"}, quench.FileError, "absent.npy"),
        ({"threads": "two"}, TypeError, "threads"),
        ({"threads": -1}, quench.UsageError, "threads"),
        ({"dim": {"length": 3}}, quench.UsageError, "length"),
    ],
)
def test_wrong_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        quench.compile(models.linear(), **options)


def test_data_whose_state_has_the_samples_along_axis_1_is_not_cut():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        g (float[n, 48] x, float[2, m, 48] state) => (float[2, n, 24] y) {
            both = Add(x, state)
            y = MatMul(both, w)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    data = {"x": samples(30), "state": samples(60, 2).reshape(2, 30, WIDTH)}
    compiled = quench.compile(model, quant="int8-static", calib=data, tune="off")
    expected = snr(compiled(**data), (data["x"] + data["state"]) @ WEIGHTS)
    assert 30 < expected == pytest.approx(quench.evaluate(compiled, model, data).snr_db, abs=0.01)


def test_evaluate_benchmark_and_summary():
    model, x = (
        quench.compile(models.linear(), samples(7), quant="int8", dim={"batch": (1, 64)}),
        samples(50),
    )
    labels = (x @ WEIGHTS).argmax(1)
    found = quench.evaluate(model, models.linear(), x, labels=labels, layers=True)
    assert found.snr_db == pytest.approx(snr(model(x), x @ WEIGHTS), abs=0.01)
    assert found.reference_accuracy.value == 1
    assert found.accuracy.value == np.mean(model(x).argmax(1) == labels)
    assert [layer.sources for layer in found.layers] == [["layer"]]
    assert quench.benchmark(model, x, runs=3).runs == 3
    assert "100.0% int8" in model.summary()


def test_the_onnx_backend_runs_nodes_and_models():
    backend, x = quench.onnx_backend, samples(2)
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
    assert snr(backend.prepare(models.linear()).run([x]).y, x @ WEIGHTS) > 100
    cast = onnx.helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.BFLOAT16)
    np.testing.assert_array_equal(
        backend.run_node(cast, [x])[0], x.astype(ml_dtypes.bfloat16), strict=True
    )
    (y,) = backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [x])
    np.testing.assert_array_equal(y, np.maximum(x, 0))
