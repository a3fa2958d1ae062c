"""--quant auto, and recipes.

Which layers are faster in 8 bits depends on the machine and on its load, so these tests ask only
what must hold of any choice.
"""

import json
import re

import numpy as np
import pytest
from conftest import DEVICE, RefusedError, snr
from encoders import SPELLINGS, VOCABULARY, text_encoder
from small_networks import Trial, network, normal, reference

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="the search runs on its own target")

WIDTH = 256
ROWS = 32


def deep(n):
    """Its second product gets one channel that is a thousand times the others, and ignores it."""
    x = "x"
    for index in range(4):
        weights = n.random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH))
        if index == 1:
            weights[:8] *= 1e-3
            weights[:4] = -weights[4:8]
            x = n.op(
                "Add",
                x,
                n.op("Mul", n.op("Slice", "x", [0], [1], [2]), [1e5] * 8 + [0.0] * (WIDTH - 8)),
            )
        x = n.op("Tanh", n.op("MatMul", x, weights))


def classifier(n):
    x = n.relu(n.linear("x", WIDTH, WIDTH))
    n.linear(n.op("ReduceMean", n.linear(x, WIDTH, WIDTH), [1], keepdims=0), WIDTH, 10)


def convolutions(n):
    x = n.relu(n.conv("x", 32, 32, 1))
    for _ in range(2):
        x = n.relu(n.op("Add", n.conv(n.relu(n.conv(x, 32, 128, 1)), 128, 32), x))
    n.conv(x, 32, 8)


def rows(seed, count=64):
    return {"x": normal(seed, count, ROWS, WIDTH)}


def trial_of(quench, build, folder, batch="batch"):
    return Trial(quench, network(build, x=[batch, ROWS, WIDTH]), folder)


def schemes(report):
    return [layer["scheme"] for layer in report["layers"]]


def precisions(trial):
    return [step["precision"] for step in trial.quench.inspect(trial.file)["steps"] if step["macs"]]


@pytest.mark.parametrize("budget", [20, 36, 42])
def test_an_snr_budget_holds_on_other_samples_as_the_report_says(quench, tmp_path, budget):
    trial = trial_of(quench, deep, tmp_path)
    report = trial.compile("auto", rows(0), "--min-snr", str(budget))
    search, unseen = report["search"], trial.snr(rows(1))
    assert unseen > budget - 0.5
    assert [x == "f32" for x in precisions(trial)] == [x == "float" for x in schemes(report)]
    counts = [search[f"{part}_samples"] for part in ("calibration", "search", "held_out")]
    assert counts == [16, 32, 16]
    if search["why_float"]:
        assert unseen > 80
    else:
        held_out = search["held_out"]
        assert budget <= held_out["value"] == pytest.approx(unseen, abs=1)
        assert held_out["low"] < held_out["value"] < held_out["high"]
        assert sum(model["chosen"] for model in search["trials"]) == 1


def test_a_budget_that_nothing_keeps_gives_float_and_says_so(quench, tmp_path):
    trial = trial_of(quench, classifier, tmp_path)
    report = trial.compile("auto", rows(0, 16), "--min-snr", "90")
    assert (report["quant"], set(precisions(trial))) == ("none", {"f32"})
    assert any("nothing helps" in warning for warning in report["warnings"])
    assert trial.snr(rows(1, 4)) > 100


def test_a_model_without_products_stays_float(quench, tmp_path):
    trial = Trial(quench, network(lambda n: n.relu("x"), x=["batch", 8]), tmp_path)
    assert "no product" in trial.compile("auto", {"x": normal(0, 8, 8)})["search"]["why_float"]


def test_a_time_limit_that_is_over_at_once_still_gives_a_model(quench, tmp_path):
    trial = trial_of(quench, classifier, tmp_path)
    search = trial.compile("auto", rows(0), "--time-limit", "0.001")["search"]
    assert search["ran_out_of_time"]
    assert "time limit" in search["why_float"]
    assert trial.snr(rows(1, 4)) > 100


@pytest.mark.parametrize("batch", ["batch", 5])
def test_counted_budgets_hold_over_the_samples_that_did_not_calibrate(quench, tmp_path, batch):
    trial, data = trial_of(quench, classifier, tmp_path, batch), rows(0, 30)
    wanted = reference(network(classifier, x=["batch", ROWS, WIDTH]), data).argmax(1)
    np.save(tmp_path / "labels.npy", wanted)
    for flags in (
        ["--min-agreement", "1"],
        ["--max-drop", "0", "--labels", tmp_path / "labels.npy"],
    ):
        report = trial.compile("auto", data, *flags)
        search = report["search"]
        assert search["why_float"] or any("too few" in text for text in report["warnings"])
        assert (quench.run(trial.file, data, "--batch", "5")["output"].argmax(1) == wanted).all()
        assert search["why_float"] or search["held_out"]["low"] < search["held_out"]["high"]


def test_padding_counts_neither_for_the_budget_nor_against_it(quench, tmp_path):
    model = text_encoder(SPELLINGS["dynamo"]()).model
    random = np.random.default_rng(0)
    mask = (np.arange(48) < random.integers(4, 48, (80, 1))).astype(np.int64)
    data = {"input_ids": random.integers(0, VOCABULARY, (80, 48)), "attention_mask": mask}
    trial = Trial(quench, model, tmp_path)
    search = trial.compile("auto", {name: x[:40] for name, x in data.items()}, "--min-snr", "36")[
        "search"
    ]
    unseen = {name: x[40:] for name, x in data.items()}
    real = mask[40:] == 1
    figure = snr(trial.run(unseen)[real], reference(model, unseen)[real])
    assert figure > 35
    assert search["why_float"] or figure == pytest.approx(search["held_out"]["value"], abs=1)


@pytest.mark.parametrize("kind", ["products", "convolutions"])
def test_a_saved_recipe_makes_the_same_model_again(quench, tmp_path, kind):
    if kind == "products":
        trial, data = trial_of(quench, deep, tmp_path), rows(0)
    else:
        trial = Trial(quench, network(convolutions, x=["batch", 32, 16, 16]), tmp_path)
        data = {"x": normal(0, 40, 32, 16, 16)}
    recipe = tmp_path / "recipe.txt"
    found = trial.compile("auto", data, "--min-snr", "38", "--save-recipe", recipe)
    first = trial.run(data)
    assert snr(first, reference(trial.model, data)) > 37
    assert schemes(trial.compile("none", data, "--recipe", recipe)) == schemes(found)
    np.testing.assert_array_equal(trial.run(data), first)


def test_an_edited_recipe_gives_each_layer_its_scheme(quench, tmp_path):
    trial, recipe = trial_of(quench, classifier, tmp_path), tmp_path / "recipe.txt"
    trial.compile("int8", None, "--save-recipe", recipe)
    text = recipe.read_text()
    for scheme in ("fp8-static", "float", "int8-weight"):
        text = re.sub(r"(?m)^int8 ", f"{scheme} ", text, count=1)
    recipe.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert schemes(trial.compile("none", rows(0, 8), "--recipe", recipe)) == [
        "fp8-static",
        "float",
        "int8-weight",
    ]
    assert precisions(trial)[1] == "f32"
    assert 20 < trial.snr(rows(1, 8)) < 45
    done = quench.attempt("compile", trial.source, "-o", trial.file, "--recipe", recipe)
    assert "needs calibration data" in done.stderr


def test_any_mixture_of_convolutions_keeps_its_accuracy(quench, tmp_path):
    trial = Trial(quench, network(convolutions, x=["batch", 32, 8, 8]), tmp_path)
    data, random = {"x": normal(0, 16, 32, 8, 8)}, np.random.default_rng(0)
    names = [node.name for node in trial.model.graph.node if node.op_type == "Conv"]
    for _ in range(6):
        choices = random.choice(["float", "int8", "int8-static", "int8-weight"], len(names))
        (tmp_path / "recipe").write_text("".join(map("{} {}\n".format, choices, names)))
        report = trial.compile("none", data, "--recipe", tmp_path / "recipe")
        assert [x == "float" for x in schemes(report)] == list(choices == "float")
        assert 28 < trial.snr({"x": normal(1, 4, 32, 8, 8)}) < 70


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quant auto", "add --calib"),
        ("--quant int8 --min-snr 30", "--min-snr is for the search"),
        ("--quant auto --calib DATA --min-snr 30 --min-agreement 0.9", "one budget"),
        ("--quant auto --calib DATA --min-agreement 99", "fraction from 0 to 1"),
        ("--quant auto --calib DATA --min-snr nan", "in dB"),
        ("--quant auto --calib DATA --max-drop 1", "needs --labels"),
        ("--quant auto --calib DATA --time-limit 0", "positive"),
        ("--quant auto --calib DATA --labels LABELS", "--labels is for --max-drop"),
        ("--quant int8 --recipe DATA", "leave out --quant"),
        ("--quant int8 --calib DATA --save-recipe DATA", "also an input"),
        ("--log same --report same", "name the same file"),
    ],
)
def test_flags_that_make_no_sense_are_wrong_usage(quench, tmp_path, flags, message):
    trial = trial_of(quench, classifier, tmp_path)
    np.save(tmp_path / "labels.npy", [0] * 8)
    files = {"DATA": trial.data(rows(0, 8)), "LABELS": tmp_path / "labels.npy"}
    words = [files.get(word, word) for word in flags.split()]
    done = quench.attempt("compile", trial.source, "-o", trial.file, *words)
    assert (done.returncode, trial.file.exists()) == (2, False)
    assert message in done.stderr


def test_data_that_cannot_be_searched_on_is_refused(quench, tmp_path):
    trial, labels = trial_of(quench, classifier, tmp_path), tmp_path / "labels.npy"
    with pytest.raises(RefusedError, match="at least 8 samples"):
        trial.compile("auto", rows(0, 7))
    for values, message in (([1] * 9, "9 labels for 8 samples"), ([10] * 8, "has 10 classes")):
        np.save(labels, values)
        with pytest.raises(RefusedError, match=message):
            trial.compile("auto", rows(0, 8), "--max-drop", "1", "--labels", labels)
    with pytest.raises(RefusedError, match="no finite value"):
        trial.compile("auto", {"x": rows(0, 8)["x"] * np.nan})


def test_a_search_for_a_gpu_that_is_not_there_points_to_recipes(quench, tmp_path):
    if json.loads(quench("doctor", "--json"))["driver"]["found"]:
        pytest.skip("there may be a GPU here")
    with pytest.raises(RefusedError, match="--recipe"):
        trial_of(quench, classifier, tmp_path).compile("auto", rows(0, 8), "--target", "cuda:sm_90")
