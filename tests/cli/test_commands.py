"""Each command's options, reports and errors, on small models."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import Arrays, Quench, RefusedError, snr
from onnx import TensorProto, helper, numpy_helper

WIDTH, HIDDEN, CLASSES = 64, 96, 5
SAMPLES = 23

Shape = list[int | str]


def normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


X = normal(0, SAMPLES, WIDTH)
UP = normal(1, WIDTH, HIDDEN)
HEAD = normal(2, HIDDEN, CLASSES)


def model_of(
    nodes: list[onnx.NodeProto], inputs: dict[str, Shape], weights: Arrays
) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def perceptron(inputs: dict[str, Shape], head: np.ndarray = HEAD) -> onnx.ModelProto:
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["a"], "up"),
        helper.make_node("Relu", ["a"], ["b"], "relu"),
        helper.make_node("MatMul", ["b", "w2"], ["y"], "head"),
    ]
    return model_of(nodes, inputs, {"w1": UP, "w2": head})


def forward(x: np.ndarray, head: np.ndarray = HEAD) -> np.ndarray:
    return np.maximum(x.astype(np.float64) @ UP, 0) @ head


@pytest.fixture(scope="module")
def source(quench: Quench) -> Path:
    return quench.save(perceptron({"x": ["batch", WIDTH]}))


@pytest.fixture(scope="module")
def compiled(quench: Quench, source: Path) -> Path:
    return quench.compile(source, "--quant", "int8", "--tune", "off")


def test_compile_ends_with_sizes_and_the_layers_left_in_float(quench: Quench, source: Path) -> None:
    flags = ["--quant", "int8", "--keep-float", "he*"]
    done = quench.attempt("compile", source, "-o", "kept.qnch", *flags)
    assert f"{source.stat().st_size / 1e3:.1f} kB -> " in done.stdout
    assert "1 of 2 products" in done.stdout
    assert 'left float  "head": ' in done.stdout
    assert "quantizing" in done.stderr
    assert "\r" not in done.stderr
    steps = quench.inspect(Path("kept.qnch"))["steps"]
    assert [step["precision"] for step in steps if step["macs"]] == ["int8", "f32"]


def test_compile_reports_in_json_and_dumps_each_pass(
    quench: Quench, source: Path, tmp_path: Path
) -> None:
    output, dump = tmp_path / "out.qnch", tmp_path / "new" / "dump"
    flags = ["--quant", "int8", "--json", "--quiet"]
    done = quench.attempt("compile", source, "-o", output, "--dump", dump, *flags)
    report = json.loads(done.stdout)
    assert done.stderr == ""
    assert report["source_bytes"] == source.stat().st_size
    assert report["output_bytes"] == output.stat().st_size
    assert (report["products"], report["quantized_products"]) == (2, 2)
    passes = [path.stem[3:] for path in sorted(dump.glob("[0-9]*.txt"))]
    assert (passes[0], passes[-1]) == ("import", "fuse")
    assert "quantize" in passes
    assert report["tuning"]
    for table in report["tuning"]:
        assert sum(row["chosen"] for row in table["candidates"]) == 1
        assert max(row["share_of_best"] for row in table["candidates"]) == 1
        for row in table["candidates"]:
            assert row["candidate"] in (dump / "tuning.txt").read_text()


def test_the_file_runs_the_kernels_that_the_tuner_chose(quench: Quench, source: Path) -> None:
    tuning = json.loads(quench("compile", source, "-o", "tuned.qnch", "--json"))["tuning"]
    chosen = {row["candidate"] for table in tuning for row in table["candidates"] if row["chosen"]}
    assert chosen
    assert chosen <= {step["kernel"] for step in quench.inspect(Path("tuned.qnch"))["steps"]}


def test_dim_and_shape_limit_the_sizes_that_a_file_takes(quench: Quench, source: Path) -> None:
    for flags in (["--dim", "batch=3"], ["--shape", f"x=3x{WIDTH}"]):
        assert quench.inspect(quench.compile(source, *flags))["inputs"][0]["shape"] == [3, WIDTH]
    bounded = quench.compile(source, "--dim", "batch=2..4")
    assert snr(quench.run(bounded, {"x": X[:4]})["y"], forward(X[:4])) > 100
    with pytest.raises(RefusedError, match=r"batch=2\.\.4"):
        quench.run(bounded, {"x": X[:5]})


def test_calibration_raises_the_snr_of_a_layer_with_outlier_channels(
    quench: Quench, tmp_path: Path
) -> None:
    gain = np.where(np.arange(WIDTH) % 16 == 0, 60, 1).astype(np.float32)
    nodes = [
        helper.make_node("LayerNormalization", ["x", "gain"], ["a"]),
        helper.make_node("MatMul", ["a", "w"], ["y"]),
    ]
    weights = {"gain": gain, "w": UP / gain[:, None]}
    model = quench.save(model_of(nodes, {"x": ["batch", WIDTH]}, weights))
    np.save(tmp_path / "calib.npy", normal(3, 200, WIDTH))
    expected = (X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True) @ UP
    plain, smoothed = (
        snr(quench.run(model, {"x": X}, "--quant", "int8", *flags)["y"], expected)
        for flags in ([], ["--calib", str(tmp_path / "calib.npy")])
    )
    assert smoothed > plain + 6


@pytest.mark.parametrize("batch", ["batch", 5])
def test_run_joins_batches_and_drops_what_filled_the_last(quench: Quench, batch: int | str) -> None:
    model = quench.save(perceptron({"x": [batch, WIDTH]}))
    assert snr(quench.run(model, {"x": X}, "--batch", "5")["y"], forward(X)) > 100


def test_bench_times_generated_or_given_inputs(
    quench: Quench, compiled: Path, tmp_path: Path
) -> None:
    np.save(tmp_path / "x.npy", X)
    for flags in (["--dim", f"batch={SAMPLES}"], ["--input", str(tmp_path / "x.npy")]):
        timing = json.loads(
            quench("bench", compiled, "--runs", "7", "--threads", "2", "--json", *flags)
        )
        assert (timing["runs"], timing["threads"]) == (7, 2)
        assert 0 < timing["min_ms"] <= timing["median_ms"] <= timing["p90_ms"]
        assert timing["macs"] == SAMPLES * (UP.size + HEAD.size)


def test_bench_runs_several_sessions_at_once(quench: Quench, compiled: Path) -> None:
    flags = ("bench", compiled, "--runs", "7", "--threads", "2", "--sessions")
    timing = json.loads(quench(*flags, "3", "--json"))
    assert (timing["runs"], timing["threads"], timing["sessions"]) == (21, 2, 3)
    assert 0 < timing["runs_per_second"] <= 3 * 1000 / timing["min_ms"]
    assert "3 sessions at once" in quench(*flags, "3")
    assert "1 to 256" in quench.attempt(*flags, "257").stderr


@pytest.mark.parametrize("batch", ["batch", 5])
def test_eval_agrees_with_numpy(
    quench: Quench, source: Path, tmp_path: Path, batch: int | str
) -> None:
    head = HEAD + normal(4, *HEAD.shape) / 2
    model = quench.save(perceptron({"x": [batch, WIDTH]}, head))
    got, want = forward(X, head), forward(X)
    labels = np.where(np.arange(SAMPLES) % 3 == 0, 0, want.argmax(1))
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "labels.npy", labels)
    flags = ["--input", tmp_path / "x.npy", "--labels", tmp_path / "labels.npy"]
    report = json.loads(quench("eval", model, "--against", source, "--json", *flags))
    norms = np.linalg.norm(got, axis=1) * np.linalg.norm(want, axis=1)
    expected = {
        "samples": SAMPLES,
        "snr_db": snr(got, want),
        "cosine": np.mean(np.sum(got * want, 1) / norms),
        "top1_agreement": np.mean(got.argmax(1) == want.argmax(1)),
        "accuracy": np.mean(got.argmax(1) == labels),
        "reference_accuracy": np.mean(want.argmax(1) == labels),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    text = quench("eval", model, "--against", source, *flags)
    assert f"accuracy {100 * expected['accuracy']:.1f}%" in text


def test_eval_leaves_out_the_positions_that_the_mask_hides(quench: Quench, tmp_path: Path) -> None:
    inputs: dict[str, Shape] = {"x": ["batch", "tokens", WIDTH], "mask": ["batch", "tokens"]}
    head = HEAD + normal(4, *HEAD.shape) / 2
    model, reference = (quench.save(perceptron(inputs, weights)) for weights in (head, HEAD))
    mask = np.arange(4) < np.array([[4], [1], [2]])
    x = np.where(mask[..., None], normal(5, 3, 4, WIDTH), 1000)
    np.savez(tmp_path / "data.npz", x=x, mask=mask.astype(np.float32))
    flags = ["--input", str(tmp_path / "data.npz"), "--mask", "mask", "--json"]
    report = json.loads(quench("eval", model, "--against", reference, *flags))
    assert report["snr_db"] == pytest.approx(snr(forward(x[mask], head), forward(x[mask])), 1e-4)
    assert not report["warnings"]
    unmasked = json.loads(quench("eval", model, "--against", reference, *flags[:2], "--json"))
    assert '--mask "mask"' in unmasked["warnings"][0]


def test_eval_has_no_snr_for_identical_outputs(quench: Quench, compiled: Path) -> None:
    assert json.loads(quench("eval", compiled, "--against", compiled, "--json"))["snr_db"] is None
    assert "identical" in quench("eval", compiled, "--against", compiled)


def test_inspect_lists_inputs_outputs_and_products(quench: Quench, compiled: Path) -> None:
    plan = json.loads(quench("inspect", compiled, "--dim", "batch=3", "--json"))
    assert plan["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", WIDTH]}]
    assert plan["outputs"] == [{"name": "y", "dtype": "f32", "shape": ["batch", CLASSES]}]
    assert [(step["macs"], step["sources"]) for step in plan["steps"] if step["macs"]] == [
        (3 * UP.size, ["up", "relu"]),
        (3 * HEAD.size, ["head"]),
    ]
    assert f"x f32[batch, {WIDTH}]" in quench("inspect", compiled)


@pytest.fixture(scope="module")
def folder(quench: Quench, source: Path, compiled: Path) -> Path:
    """Where the program runs, with files that are right and wrong."""
    folder = source.parent
    (folder / "m.onnx").write_bytes(source.read_bytes())
    (folder / "m.qnch").write_bytes(compiled.read_bytes())
    (folder / "cut.qnch").write_bytes(compiled.read_bytes()[:-1])
    (folder / "notes.txt").write_text("neither a model nor data\n")
    nodes = [helper.make_node("Wobble", ["x"], ["a"]), helper.make_node("Twirl", ["a"], ["y"])]
    quench.save(model_of(nodes, {"x": [1]}, {})).rename(folder / "unknown.onnx")
    arrays = {"x": X, "narrow": X[:, 1:], "flat": X[0, 1:], "whole": X.astype(int), "none": X[:0]}
    for name, array in {**arrays, "few": np.zeros(3, int), "high": np.full(SAMPLES, 5)}.items():
        np.save(folder / f"{name}.npy", array)
    np.savez(folder / "misnamed.npz", image=X)
    np.savez(folder / "empty.npz")
    return folder


RUN = "run m.qnch -o out --input"
EVAL = "eval m.qnch --against m.onnx --input"
COMPILE = "compile m.onnx -o out"

MISTAKES = [
    ("", 2, ["name a command"]),
    ("polish m.qnch", 2, ['no command "polish"']),
    (f"{COMPILE} --qaunt int8", 2, ["--qaunt is not expected"]),
    ("run m.qnch --input x.npy -o out.npy", 2, [".npz"]),
    ("compile m.onnx", 2, ["--output", "quench compile --help"]),
    (f"{COMPILE} --quant int3", 2, ["int3", "int8"]),
    (f"{COMPILE} --target abacus", 2, ["abacus", "cpu:avx2"]),
    (f"{COMPILE} --dim batch", 2, ["batch=1"]),
    (f"{COMPILE} --dim rows=1", 2, ["rows", "batch"]),
    (f"{COMPILE} --dim batch=4..2", 2, ["batch"]),
    (f"{COMPILE} --shape x=1x3", 2, ['"x"', "64"]),
    (f"{COMPILE} --calib x.npy", 2, ["--quant int8"]),
    (f"{COMPILE} --quant int8 --keep-float tail", 2, ["tail"]),
    (f"{COMPILE} --quant int8 --calib narrow.npy", 1, ["calibration", "63"]),
    (f"{COMPILE} --quant int8 --calib none.npy", 1, ["no samples"]),
    ("compile m.onnx -o m.onnx", 2, ["also an input"]),
    ("compile m.onnx -o nowhere/out", 1, ["nowhere"]),
    ("compile missing.onnx -o out", 1, ["missing.onnx"]),
    ("compile notes.txt -o out", 1, ["notes.txt"]),
    ("compile m.qnch -o out", 1, ["compiled already"]),
    ("compile unknown.onnx -o out", 1, ["Wobble", "Twirl"]),
    ("inspect cut.qnch", 1, ["cut.qnch", "damaged"]),
    ("bench m.qnch --quant int8", 2, ["compiled already"]),
    ("bench m.qnch --runs 0", 2, ["--runs"]),
    ("bench m.qnch --threads 1.5", 2, ["--threads", "whole number", "1.5"]),
    (f"{RUN} x.npy --deadline 0", 2, ["--deadline", "positive"]),
    ("bench m.qnch --dim rows=1", 2, ["rows", "batch"]),
    (f"{RUN} missing.npy", 1, ["missing.npy"]),
    (f"{RUN} notes.txt", 1, ["notes.txt", "numpy.save"]),
    (f"{RUN} misnamed.npz", 1, ['"x"', '"image"']),
    (f"{RUN} empty.npz", 1, ['"x"', "no arrays"]),
    (f"{RUN} whole.npy", 1, ['"x"', "i64", "f32"]),
    (f"{RUN} narrow.npy", 1, ['"x"', "[23, 63]", "64"]),
    (f"{RUN} flat.npy --batch 2", 1, ['"x"', "[63]"]),
    (f"{EVAL} none.npy", 1, ["no samples"]),
    (f"{EVAL} x.npy --labels few.npy", 1, ["3 labels for 23 samples"]),
    (f"{EVAL} x.npy --labels high.npy", 1, ["label 5", "5 classes"]),
    (f"{EVAL} x.npy --labels empty.npz", 1, ["no arrays"]),
    (f"{EVAL} x.npy --mask padding", 2, ['"padding"', '"x"']),
]


@pytest.mark.parametrize(("command", "status", "words"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_a_mistake_is_named_and_leaves_no_output(
    quench: Quench, folder: Path, command: str, status: int, words: list[str]
) -> None:
    before = set(folder.iterdir())
    done = quench.attempt(*command.split())
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    message = done.stderr.partition("error: ")[2]
    assert all(word in message for word in words), done.stderr
    assert set(folder.iterdir()) == before


def test_arrays_of_text_beside_the_inputs_are_passed_over(quench: Quench, compiled: Path) -> None:
    extras = {"names": np.array(["a", "b"]), "ragged": np.array([[1], [2, 3]], dtype=object)}
    assert snr(quench.run(compiled, {"x": X, **extras})["y"], forward(X)) > 25


def test_eval_says_when_values_could_not_be_compared(
    quench: Quench, source: Path, compiled: Path, tmp_path: Path
) -> None:
    x = X.copy()
    x[0] = np.nan
    np.save(tmp_path / "some.npy", x)
    np.save(tmp_path / "all.npy", x[:1])
    command = ("eval", compiled, "--against", source, "--json", "--input")
    [warning] = json.loads(quench(*command, tmp_path / "some.npy"))["warnings"]
    assert f"{CLASSES} values" in warning
    with pytest.raises(RefusedError, match="nothing to compare"):
        quench(*command, tmp_path / "all.npy")


def test_a_size_beyond_the_models_table_is_told_its_limit(quench: Quench) -> None:
    nodes = [
        helper.make_node("Shape", ["x"], ["tokens"], end=1),
        helper.make_node("Slice", ["positions", "zero", "tokens"], ["used"]),
        helper.make_node("Add", ["x", "used"], ["y"]),
    ]
    weights = {"positions": X[:10], "zero": np.zeros(1, np.int64)}
    model = quench.save(model_of(nodes, {"x": ["tokens", WIDTH]}, weights))
    with pytest.raises(RefusedError, match="tokens must be at most 10"):
        quench.run(model, {"x": X})
