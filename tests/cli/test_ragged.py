"""--ragged, against ONNX Runtime on the padded batch."""

import json

import encoders
import numpy as np
import onnxruntime
import pytest
from conftest import snr
from encoders import WIDTH
from onnx import TensorProto, helper

MASKS = {
    "right": ["1111111", "1100000", "1000000"],
    "left": ["0001111", "1111111", "0000001"],
    "holes": ["1011001", "0101010", "1111111"],
    "empty": ["1110000", "0000000", "1111110"],
    "nothing": ["000", "000"],
    "long": ["1" * 70, "1" * 33 + "0" * 37, "01" * 35],
    "many": ["1" * length + "0" * (14 - length) for length in range(15)],
}


def feed(name):
    mask = np.array([[int(bit) for bit in row] for row in MASKS[name]])
    ids = np.random.default_rng(0).integers(encoders.VOCABULARY, size=mask.shape)
    return {"input_ids": ids, "attention_mask": mask}


def with_head(spelling, head):
    """The text encoder, and then `head`."""
    s = spelling()
    encoder = encoders.text_encoder(s)
    s.nodes[-1].output[0] = "hidden"
    head(s, "hidden")
    model = s.finish(list(encoder.model.graph.input), []).model
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def first_token(s, x):
    s.op("Tanh", s.linear(s.op("Gather", x, 0, axis=1), WIDTH, WIDTH))


def masked_sum(s, x):
    weights = s.op("Cast", s.unsqueeze("attention_mask", 2), to=TensorProto.FLOAT)
    s.op("ReduceSum", s.op("Mul", x, weights), [1])


def masked_maximum(s, x):
    is_real = s.op("Cast", s.unsqueeze("attention_mask", 2), to=TensorProto.BOOL)
    s.op("ReduceMax", s.op("Where", is_real, x, -9.0), [1])


def unmasked_sum(s, x):
    s.op("ReduceSum", x, [1])


def sums_along_the_tokens(s, x):
    s.mlp(s.op("CumSum", x, 1))


class Causal(encoders.Dynamo):
    """With a bias for each head and distance, too."""

    def mask(self, attention_mask):
        places = self.positions(attention_mask, 1)
        ahead = self.op("Cast", self.op("Sub", places, self.unsqueeze(places, 1)), to=1)
        bias = self.op("Mul", ahead, self.weight(encoders.HEADS, 1, 1))
        padding = super().mask(attention_mask)
        return self.op(
            "Where", self.op("Greater", ahead, 0.0), encoders.LOWEST, self.op("Add", padding, bias)
        )


def compiled_with_warnings(quench, tmp_path, model, *flags):
    path = tmp_path / "ragged.qnch"
    flags = ["--ragged", "attention_mask", "--tune", "off", "--json", *flags]
    return path, json.loads(quench("compile", quench.save(model), "-o", path, *flags))["warnings"]


def check_every_mask(quench, compiled, model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for name in MASKS:
        inputs = feed(name)
        got, expected = quench.run(compiled, inputs)["output"], session.run(None, inputs)[0]
        if got.shape[:2] == inputs["attention_mask"].shape:
            expected = expected * inputs["attention_mask"][..., None]
        np.testing.assert_allclose(got, expected, atol=2e-4, err_msg=name)


def rows_of_products(quench, tmp_path, compiled, name):
    np.savez(tmp_path / "feed.npz", **feed(name))
    steps = json.loads(quench("inspect", compiled, "--input", tmp_path / "feed.npz", "--json"))[
        "steps"
    ]
    return {step["rows"] for step in steps if "matmul" in step["ops"]}


@pytest.mark.parametrize("spelling", [*encoders.SPELLINGS.values(), Causal])
def test_an_encoder_computes_only_its_real_tokens(quench, tmp_path, spelling):
    model = encoders.text_encoder(spelling()).model
    compiled, warnings = compiled_with_warnings(quench, tmp_path, model)
    assert warnings == []
    check_every_mask(quench, compiled, model)
    for name in ("right", "left", "holes"):
        assert rows_of_products(quench, tmp_path, compiled, name) == {
            "".join(MASKS[name]).count("1")
        }


def test_a_mask_may_name_its_sizes_in_its_own_way(quench, tmp_path):
    model = encoders.text_encoder(encoders.Dynamo()).model
    (mask,) = (x for x in model.graph.input if x.name == "attention_mask")
    for size, name in zip(mask.type.tensor_type.shape.dim, ("rows", "columns"), strict=True):
        size.dim_param = name
    compiled, warnings = compiled_with_warnings(quench, tmp_path, model)
    assert warnings == []
    assert rows_of_products(quench, tmp_path, compiled, "right") == {10}


@pytest.mark.parametrize("spelling", [encoders.Dynamo, Causal])
def test_a_gpu_fills_its_tokens_up_to_a_multiple(quench, tmp_path, spelling):
    model = encoders.text_encoder(spelling()).model
    compiled, _ = compiled_with_warnings(quench, tmp_path, model, "--target", "cuda:sm_90")
    assert rows_of_products(quench, tmp_path, compiled, "many") == {128}
    assert rows_of_products(quench, tmp_path, compiled, "right") == {21}


@pytest.mark.parametrize("head", [first_token, masked_sum, masked_maximum])
@pytest.mark.parametrize("spelling", [encoders.Dynamo, Causal])
def test_pooling_gets_the_tokens_that_it_reads(quench, tmp_path, spelling, head):
    model = with_head(spelling, head)
    compiled, warnings = compiled_with_warnings(quench, tmp_path, model)
    assert warnings == []
    check_every_mask(quench, compiled, model)
    assert max(rows_of_products(quench, tmp_path, compiled, "right")) == 10


@pytest.mark.parametrize("head", [unmasked_sum, sums_along_the_tokens])
def test_what_reads_padding_keeps_it_and_is_named(quench, tmp_path, head):
    model = with_head(encoders.Dynamo, head)
    compiled, (warning,) = compiled_with_warnings(quench, tmp_path, model)
    assert "still run on padded positions" in warning
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inputs = feed("holes")
    np.testing.assert_allclose(
        quench.run(compiled, inputs)["output"], session.run(None, inputs)[0], atol=2e-4
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--quant", "int8"],
        ["--quant", "int4"],
        ["--quant", "fp8"],
        ["--precision", "bf16"],
        ["--quant", "int8-static", "--calib", "calib.npz", "--mask", "attention_mask"],
    ],
)
def test_every_scheme_gives_what_it_gives_padded(quench, tmp_path, flags):
    inputs = feed("long")
    np.savez(tmp_path / "calib.npz", **inputs)
    flags = [tmp_path / word if word.endswith(".npz") else word for word in flags]
    model = encoders.text_encoder(encoders.Dynamo()).model
    compiled, warnings = compiled_with_warnings(quench, tmp_path, model, *flags)
    assert not any("padded" in warning for warning in warnings)
    assert rows_of_products(quench, tmp_path, compiled, "right") == {10}
    padded = quench.run(quench.compile(quench.save(model), *flags), inputs)["output"]
    is_real = inputs["attention_mask"] == 1
    assert snr(quench.run(compiled, inputs)["output"][is_real], padded[is_real]) > 30


@pytest.mark.parametrize("sizes", [["batch=3", "tokens=7"], ["batch=3"], ["tokens=7"]])
def test_fixed_sizes_may_equal_those_of_other_axes(quench, tmp_path, sizes):
    model, inputs = encoders.text_encoder(encoders.Ready()).model, feed("holes")
    compiled, _ = compiled_with_warnings(quench, tmp_path, model, *(f"--dim={x}" for x in sizes))
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]
    got = quench.run(compiled, inputs)["output"]
    np.testing.assert_allclose(got, expected * inputs["attention_mask"][..., None], atol=2e-4)
    assert rows_of_products(quench, tmp_path, compiled, "holes") == {14}


def test_the_mask_must_be_an_input_of_two_axes(quench):
    model = encoders.text_encoder(encoders.Dynamo()).model
    model.graph.input.append(helper.make_tensor_value_info("lengths", TensorProto.INT64, ["batch"]))
    for name, message in [("mask", '"attention_mask"'), ("lengths", "[batch, tokens]")]:
        done = quench.attempt("inspect", quench.save(model), "--ragged", name)
        assert (done.returncode, message in done.stderr) == (2, True)
