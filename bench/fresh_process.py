"""The time and peak memory of a command, run as a process of its own.

A child's ru_maxrss starts from its parent's peak, which here is gigabytes. So the command is
started by a bare interpreter running this file, whose few megabytes are the floor of the figure.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | os.PathLike[str]]


POLL_SECONDS = 0.02


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all threads
    peak_bytes: int  # resident, so with the pages that were read of mapped files
    # Without those pages, which the system may drop. It is sampled, and 0 outside Linux.
    peak_anonymous_bytes: int


def cost_of(command: Command) -> Cost:
    """Runs the command with its output sent to standard error, and raises if it fails."""
    cost, output = cost_and_output_of(command)
    print(output, end="", file=sys.stderr)
    return cost


def cost_and_output_of(command: Command) -> tuple[Cost, str]:
    launcher = [sys.executable, "-I", "-S", __file__]
    result = subprocess.run([*launcher, *command], stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        raise subprocess.CalledProcessError(result.returncode, command)
    output, _, figures = result.stdout.rpartition("\n")
    return Cost(*json.loads(figures)), output


def _sample_anonymous_bytes(process: int, samples: list[int]) -> None:
    with suppress(OSError):  # the process has ended, or there is no /proc
        while True:
            for line in Path(f"/proc/{process}/status").read_bytes().splitlines():
                if line.startswith(b"RssAnon:"):
                    samples.append(1024 * int(line.split()[1]))
            time.sleep(POLL_SECONDS)


def _launch(command: list[str]) -> int:
    start = time.perf_counter()
    child = os.fork()
    if child == 0:
        os.execvp(command[0], command)
    anonymous = [0]
    threading.Thread(target=_sample_anonymous_bytes, args=(child, anonymous), daemon=True).start()
    _, status, usage = os.wait4(child, 0)
    cost = Cost(
        seconds=time.perf_counter() - start,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_bytes=usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        peak_anonymous_bytes=max(anonymous),
    )
    print("\n" + json.dumps(cost), end="")
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code  # a signal, as a shell reports it


if __name__ == "__main__":
    sys.exit(_launch(sys.argv[1:]))
