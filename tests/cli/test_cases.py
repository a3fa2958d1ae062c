"""The folders of ../shared/cases: each is a small model with one known way to go wrong."""

import json
import re
from pathlib import Path

import pytest
from conftest import CHECKOUT, Arrays, Quench, RefusedError, assert_close, read_npz

CASES = CHECKOUT.parent / "shared" / "cases"

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason=f"there is no folder {CASES}")


def compile_and_run(quench: Quench, folder: Path, model: Path, scheme: str) -> Arrays:
    flags: list[str | Path] = ["--quant", scheme]
    for calibration in (folder / "calib.npz", folder / "calib"):
        if calibration.exists():
            flags += ["--calib", calibration]
    return quench.run(quench.compile(model, *flags), folder / "input.npz")


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_case_comes_out_as_it_describes(quench: Quench, name: str) -> None:
    folder = CASES / name
    case = json.loads((folder / "case.json").read_text())
    model = folder / case.get("model", "model.onnx")
    if "refuse" in case:
        with pytest.raises(RefusedError, match=re.escape(case["refuse"])):
            compile_and_run(quench, folder, model, case["quant"])
        return
    outputs = compile_and_run(quench, folder, model, case["quant"])
    assert_close(outputs, read_npz(folder / "expected.npz"), rtol=case["rtol"], atol=case["atol"])
