"""What the benchmark commands share: their common arguments, and how they end on an error."""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_with_paths(
    parser: argparse.ArgumentParser, *, has_json: bool = True
) -> argparse.Namespace:
    """Adds --quench and --json to a parser, and checks the paths, with any --data."""
    add = parser.add_argument
    add("--quench", type=Path, default="build/quench", metavar="PATH", help="default build/quench")
    if has_json:
        add("--json", type=Path, metavar="FILE", help="also write the figures, in full")
    arguments = parser.parse_args()

    if "data" in arguments and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    if not arguments.quench.is_file():
        parser.error(f"{arguments.quench} does not exist; build it with `make`, or give --quench")
    return arguments


def run_command(command: Callable[[], None]) -> None:
    try:
        command()
    except subprocess.CalledProcessError as error:
        failed = shlex.join(map(str, error.cmd))
        sys.exit(f"{error.stderr or ''}error: exit status {error.returncode} from {failed}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}\n       run: pip install -r bench/requirements.txt")
    except OSError as error:
        sys.exit(f"error: {error}")
