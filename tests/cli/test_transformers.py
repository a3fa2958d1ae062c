"""Whole transformers, in each exporter's spelling, against ONNX Runtime."""

import json
from dataclasses import dataclass
from pathlib import Path

import encoders
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import Arrays, Quench, snr

# Batch and tokens: single rows, and sizes on either side of a tile's edge.
SIZES = [(1, 1), (1, 16), (3, 7), (2, 65), (5, 33)]
LEAST_SNR = {"none": 80, "int8": 25}
# Reordering a float sum moves it by an ulp, which can flip an 8-bit rounding.
LEAST_AGREEMENT = {"none": 80, "int8": 30}

KINDS = {"text": encoders.text_encoder, "image": encoders.image_classifier}

each_scheme = pytest.mark.parametrize("scheme", ["none", "int8"])


@dataclass(frozen=True)
class Subject:
    """One model, compiled once with each scheme."""

    quench: Quench
    kind: str
    encoder: encoders.Encoder
    compiled: dict[str, Path]

    def inputs(self, batch: int, tokens: int, seed: int = 0) -> Arrays:
        """The first sentence fills all tokens; the others are padded."""
        random = np.random.default_rng(seed)
        if self.kind == "image":
            return {"pixel_values": random.standard_normal((batch, *encoders.IMAGE), np.float32)}
        lengths = np.array([tokens, *random.integers(1, tokens + 1, batch - 1)])
        return {
            "input_ids": random.integers(0, encoders.VOCABULARY, (batch, tokens)),
            "attention_mask": (np.arange(tokens) < lengths[:, None]).astype(np.int64),
        }

    def run(self, scheme: str, inputs: Arrays, *flags: str, **environment: str) -> np.ndarray:
        outputs = self.quench.run(self.compiled[scheme], inputs, *flags, environment=environment)
        return without_padding(outputs["output"], inputs)

    def reference(self, inputs: Arrays) -> np.ndarray:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.encoder.model.SerializeToString(), options)
        return without_padding(session.run(None, inputs)[0], inputs)


def without_padding(output: np.ndarray, inputs: Arrays) -> np.ndarray:
    """One row for each real token or each image, the first sample's first."""
    return output[inputs["attention_mask"] == 1] if "attention_mask" in inputs else output


@pytest.fixture(
    scope="module", params=[f"{kind}-{name}" for kind in KINDS for name in encoders.SPELLINGS]
)
def subject(request: pytest.FixtureRequest, quench: Quench) -> Subject:
    kind, spelling = request.param.split("-")
    encoder = KINDS[kind](encoders.SPELLINGS[spelling]())
    onnx.checker.check_model(encoder.model, full_check=True)
    path = quench.save(encoder.model)
    compiled = {scheme: quench.compile(path, "--quant", scheme) for scheme in LEAST_SNR}
    return Subject(quench, kind, encoder, compiled)


@each_scheme
def test_one_file_agrees_with_onnx_runtime_at_every_size(subject: Subject, scheme: str) -> None:
    for size in SIZES:
        inputs = subject.inputs(*size)
        assert snr(subject.run(scheme, inputs), subject.reference(inputs)) > LEAST_SNR[scheme], size


@each_scheme
def test_the_thread_count_changes_no_bit(subject: Subject, scheme: str) -> None:
    inputs = subject.inputs(5, 33)
    one, three = (subject.run(scheme, inputs, "--threads", count) for count in ("1", "3"))
    assert one.tobytes() == three.tobytes()


@each_scheme
def test_scalar_kernels_agree_with_vector_kernels(subject: Subject, scheme: str) -> None:
    inputs = subject.inputs(3, 19)
    scalar = subject.run(scheme, inputs, QUENCH_ISA="scalar")
    assert snr(scalar, subject.run(scheme, inputs)) > LEAST_AGREEMENT[scheme]
    assert snr(scalar, subject.reference(inputs)) > LEAST_SNR[scheme]


def test_batch_neighbours_change_no_bit_of_an_int8_result(subject: Subject) -> None:
    inputs = subject.inputs(3, 19)
    others = subject.inputs(3, 19, seed=1)
    for name, array in others.items():
        if name == "pixel_values":
            array *= 1000
        array[0] = inputs[name][0]
    alone = subject.run("int8", {name: array[:1] for name, array in inputs.items()})
    first, second = (subject.run("int8", batch)[: len(alone)] for batch in (inputs, others))
    assert first.tobytes() == second.tobytes()
    assert snr(first, alone) > LEAST_AGREEMENT["int8"]


def test_padding_changes_no_bit_of_an_int8_result(subject: Subject) -> None:
    if subject.kind != "text":
        pytest.skip("only sentences are padded")
    sentence = subject.inputs(1, 11)
    padded = {name: np.pad(array, [(0, 0), (0, 26)]) for name, array in sentence.items()}
    first = subject.run("int8", padded)
    padded["input_ids"][0, 11:] = np.arange(26)
    assert first.tobytes() == subject.run("int8", padded).tobytes()
    assert snr(first, subject.run("int8", sentence)) > LEAST_AGREEMENT["int8"]


@each_scheme
def test_each_layer_has_one_attention_kernel(subject: Subject, scheme: str) -> None:
    plan = subject.quench.inspect(subject.compiled[scheme])
    assert len(plan["inputs"]) == len(subject.encoder.model.graph.input)
    assert len(plan["outputs"]) == 1
    assert all({"kernel", "precision", "macs", "sources"} <= step.keys() for step in plan["steps"])
    assert sum("attention" in step["kernel"] for step in plan["steps"]) == encoders.LAYERS


def test_every_weight_product_runs_in_int8(subject: Subject) -> None:
    steps = subject.quench.inspect(subject.compiled["int8"])["steps"]
    for product in subject.encoder.weight_products:
        # A step that only quantizes the product's operand may name it too, but multiplies nothing.
        precisions = {
            step["precision"]
            for step in steps
            if step["macs"] and product in json.dumps(step["sources"])
        }
        assert precisions == {"int8"}, product


def test_nothing_runs_in_int8_unless_asked(subject: Subject) -> None:
    steps = subject.quench.inspect(subject.compiled["none"])["steps"]
    assert all(step["precision"] != "int8" for step in steps)


def test_masked_attention_is_listed_in_the_precision_of_its_products(quench: Quench) -> None:
    source = quench.save(encoders.text_encoder(encoders.Dynamo()).model)
    steps = quench.inspect(quench.compile(source, "--precision", "bf16", "--tune", "off"))["steps"]
    assert {step["precision"] for step in steps if "attention" in step["ops"]} == {"bf16"}
