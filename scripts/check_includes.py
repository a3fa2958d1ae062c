"""Checks that includes follow the layers in cmake/layers.txt.

A folder of src/ may include the public headers, itself and the layers listed before it.
cli/, python/ and include/ may include only the public headers and themselves.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*(?:include|define\s+HWY_TARGET_INCLUDE)\s*["<]([^">]+)[">]')
SOURCE_SUFFIXES = {".c", ".cpp", ".cuh", ".h", ".inc"}


def read_permissions(root: Path) -> dict[str, set[str]]:
    """For each part of the tree, such as "cli" or "src/ir", the parts that it may include."""
    permissions = {part: {"include", part} for part in ("include", "cli", "python")}
    lower = {"include"}
    for line in (root / "cmake/layers.txt").read_text(encoding="utf-8").splitlines():
        layer = {f"src/{folder}" for folder in line.partition("#")[0].split()}
        permissions.update({part: lower | {part} for part in layer})
        lower |= layer
    return permissions


def part_of(path: Path, root: Path) -> str:
    folders = path.relative_to(root).parts
    return "/".join(folders[: 2 if folders[0] == "src" else 1])


def resolve(header: str, includer: Path, root: Path) -> Path | None:
    """The project's file that an include names, or None for another library's."""
    for folder in (includer.parent, root / "include", root / "src", root / "tests", root):
        path = (folder / header).resolve()
        if path.is_file() and path.is_relative_to(root):
            return path
    return None


def find_violations(root: Path) -> Iterator[str]:
    permissions = read_permissions(root)
    files = [
        path for top in ("include", "src", "cli", "python") for path in (root / top).rglob("*")
    ]
    for path in sorted(path for path in files if path.suffix in SOURCE_SUFFIXES):
        name, part = path.relative_to(root), part_of(path, root)
        if part not in permissions:
            yield f"{name}: {part} is not a layer in cmake/layers.txt"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
            match = INCLUDE.match(line)
            header = resolve(match[1], path, root) if match else None
            if header and part_of(header, root) not in permissions[part]:
                yield f"{name}:{number}: {part} may not include {header.relative_to(root)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parent.parent)
    violations = list(find_violations(parser.parse_args().root.resolve()))
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
