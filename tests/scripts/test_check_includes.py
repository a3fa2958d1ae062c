"""The include check, run on small trees that use the project's own list of layers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEADERS = [
    "cli/flags.h",
    "include/quench/tensor.h",
    "src/base/dim.h",
    "src/cpu/dot.h",
    "src/cuda/libraries/driver.h",
    "src/ir/graph.h",
    "tests/support/graphs.h",
]


def check(tree: Path, source: str, line: str) -> subprocess.CompletedProcess[str]:
    for name, text in {**dict.fromkeys(HEADERS, ""), source: f"// A file.\n{line}\n"}.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    shutil.copytree(ROOT / "cmake", tree / "cmake")
    command = [sys.executable, str(ROOT / "scripts/check_includes.py"), str(tree)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("src/ir/text.cpp", '#include "base/dim.h"'),
        ("src/ir/text.cpp", '#include "ir/graph.h"'),
        ("src/base/dim.cpp", '#include "quench/tensor.h"'),
        ("src/base/dim.cpp", "#include <fmt/core.h>"),
        ("src/lower/lower.cpp", '#include "cuda/libraries/driver.h"'),
        ("cli/main.cpp", '#include "flags.h"'),
        ("cli/main.cpp", '#include "quench/tensor.h"'),
    ],
)
def test_an_include_of_a_lower_layer_passes(tmp_path: Path, source: str, line: str) -> None:
    result = check(tmp_path, source, line)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("src/base/dim.cpp", '#include "ir/graph.h"'),
        ("src/base/dim.cpp", "#  include <ir/graph.h>"),
        ("src/base/dim.cpp", '#include "../ir/graph.h"'),
        ("src/base/dim.cpp", '#include "support/graphs.h"'),
        ("src/cpu/kernels/dot.cpp", '#include "cuda/libraries/driver.h"'),
        ("src/cuda/libraries/driver.cpp", '#include "cpu/dot.h"'),
        ("cli/main.cpp", '#include "base/dim.h"'),
        ("cli/main.cpp", '#include "../src/base/dim.h"'),
        ("include/quench/model.h", '#include "ir/graph.h"'),
    ],
)
def test_any_other_include_fails_with_its_line(tmp_path: Path, source: str, line: str) -> None:
    result = check(tmp_path, source, line)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{source}:2: ")


def test_a_folder_that_is_not_a_layer_fails(tmp_path: Path) -> None:
    result = check(tmp_path, "src/misc/things.cpp", "")
    assert result.returncode == 1
    assert "src/misc is not a layer" in result.stderr
