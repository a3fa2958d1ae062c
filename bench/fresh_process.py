"""The wall time and peak memory of a command, run as a process of its own.

A child's ru_maxrss starts from its parent's peak, which here is gigabytes. So the command is
started by a bare interpreter running this file, whose few megabytes are the floor of the figure.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

Command = Sequence[str | os.PathLike[str]]


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def cost_of(command: Command) -> Cost:
    """Runs the command with its output sent to standard error, and raises if it fails."""
    launcher = [sys.executable, "-I", "-S", __file__]
    result = subprocess.run([*launcher, *command], stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        raise subprocess.CalledProcessError(result.returncode, command)
    seconds, peak_bytes = result.stdout.split()
    return Cost(float(seconds), int(peak_bytes))


def _launch(command: list[str]) -> int:
    start = time.perf_counter()
    child = os.fork()
    if child == 0:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        os.execvp(command[0], command)
    _, status, usage = os.wait4(child, 0)
    seconds = time.perf_counter() - start
    print(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code  # a signal, as a shell reports it


if __name__ == "__main__":
    sys.exit(_launch(sys.argv[1:]))
