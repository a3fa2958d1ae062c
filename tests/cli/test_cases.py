"""The folders of ../shared/cases: each is a small model with one known way to go wrong."""

import json
import re
from fnmatch import fnmatch
from pathlib import Path

import onnx
import pytest
from conftest import CHECKOUT, Arrays, Quench, RefusedError, assert_close, read_npz

CASES = CHECKOUT.parent / "shared" / "cases"
SCHEMES = ("none", "int8")
# Any other case may be refused for an operator that quench lacks.
REQUIRED = ("layernorm_*", "external_data_*", "int8_*", "batch_neighbour_is_large", "attention_*")

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason=f"there is no folder {CASES}")


def compile_and_run(quench: Quench, folder: Path, model: Path, scheme: str) -> Arrays:
    flags: list[str | Path] = ["--quant", scheme]
    for calibration in (folder / "calib.npz", folder / "calib"):
        if calibration.exists():
            flags += ["--calib", calibration]
    return quench.run(quench.compile(model, *flags), folder / "input.npz")


def lacking_operators(message: str, model: Path) -> list[str]:
    """The model's operators that the message names as unsupported."""
    listed = re.findall(r"\w+", message.partition("operators that quench does not support:")[2])
    nodes = onnx.load(model, load_external_data=False).graph.node
    return sorted({node.op_type for node in nodes}.intersection(listed))


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_case_comes_out_as_it_describes(quench: Quench, name: str) -> None:
    folder = CASES / name
    case = json.loads((folder / "case.json").read_text())
    if case["quant"] not in SCHEMES:
        pytest.skip(f"quench has no scheme {case['quant']}")
    model = folder / case.get("model", "model.onnx")
    try:
        outputs = compile_and_run(quench, folder, model, case["quant"])
    except RefusedError as refusal:
        if "refuse" in case and case["refuse"] in str(refusal):
            return
        lacking = lacking_operators(str(refusal), model)
        if not lacking or any(fnmatch(name, pattern) for pattern in REQUIRED):
            raise
        pytest.skip(f"refused for {', '.join(lacking)}")
    assert "refuse" not in case, case["about"]
    assert_close(outputs, read_npz(folder / "expected.npz"), rtol=case["rtol"], atol=case["atol"])
