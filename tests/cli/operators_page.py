"""Writes docs/operators.md from the program's operator table and the node tests' expectations.

QUENCH=build/quench python tests/cli/operators_page.py
"""

import json
import textwrap
from collections import defaultdict
from pathlib import Path

import onnx
from conftest import CHECKOUT, Quench
from node_tests import NodeTest, load_node_tests, refusal_of

PAGE = CHECKOUT / "docs" / "operators.md"

TEXT = """\
# Operators

`quench operators` lists the ONNX operators that quench runs. A model with any other is refused, in
one message that names them all. This page is generated from that list:

```
QUENCH=build/quench python tests/cli/operators_page.py
```

## Conformance

**{passed:,} of {total:,} node tests pass ({share:.1%}).** These are the tests of onnx {version} whose inputs
and outputs are numeric or boolean tensors of types that numpy has. `tests/cli/test_operators.py` runs
each unmodified and at its own tolerance, then with constant parameters, then with symbolic sizes.

quench refuses these, with an error that names the cause:

| Tests | Reason |
|---|---|
{refused}

quench runs these, but their expected values do not follow from the model. They do not count as passed:

| Tests | Reason |
|---|---|
{unmatched}

## Supported

{supported}

## Standard operators that are refused

{lacking}

## Limits and choices

| Topic | Behaviour |
|---|---|
| Types | Booleans, integers of 8 to 64 bits, float8e4m3fn, f16, bf16, f32 and f64. Strings, complex numbers, the other 8-bit floats and narrower types are refused |
| Rank | Is fixed at compile time. Shapes, axes, pads and counts may come from the run, but a list of them has a fixed length |
| `Squeeze` without axes | Keeps an open axis, and fails a run in which its size is 1 |
| Integers | Wrap around. Dividing by zero gives 0. A float out of range saturates when cast, and NaN gives 0 |
| NaN | Is the extreme for `ArgMax` and `ArgMin`, and the largest value for `TopK` and `Unique` |
| Random operators | Draw new numbers in each run. With a seed, the first run at each input shape gives the same ones every time |
| Quantized models | Are computed as the standard defines them, [on the 8-bit kernels](models.md#models-that-are-quantized-already) |
| `DequantizePacked` | Refuses the formats with codebooks (`iq1_*`, `iq2_*`, `iq3_*`), `tq1_0` and `nvfp4` |
"""  # noqa: E501


def paragraph(names: list[str]) -> str:
    return textwrap.fill(", ".join(sorted(names)), 100)


def table(reasons: dict[str, str]) -> str:
    """A row for each reason, from the reason of each test."""
    groups = defaultdict(list)
    for name, reason in reasons.items():
        groups[reason].append(f"`{name}`")
    return "\n".join(f"| {', '.join(names)} | {reason} |" for reason, names in groups.items())


def page(quench: Quench, tests: list[NodeTest]) -> str:
    names = json.loads(quench("operators", "--json"))["operators"]
    domains = defaultdict(list)
    for name in names:
        domain, _, operator = name.rpartition(".")
        domains[domain].append(operator)
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    refused = {test.name: entry.reason for test in tests if (entry := refusal_of(test))}
    unmatched = {test.name: test.flaw for test in tests if test.flaw}
    passed = len(tests) - len(refused) - len(unmatched)
    return TEXT.format(
        passed=passed,
        total=len(tests),
        share=passed / len(tests),
        version=onnx.__version__,
        refused=table(refused),
        unmatched=table(unmatched),
        supported="\n\n".join(
            f"### {domain or 'Standard domain'}\n\n{paragraph(operators)}"
            for domain, operators in sorted(domains.items())
        ),
        lacking=paragraph(list(standard.difference(names))),
    )


if __name__ == "__main__":
    PAGE.write_text(page(Quench(Path.cwd()), load_node_tests()))
