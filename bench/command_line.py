"""What the benchmark commands share: a type of argument, and how they end on an error."""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Callable


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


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
