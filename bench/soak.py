"""Runs one model from many threads at changing shapes, and watches its results and its memory.

It needs the package (`pip install .`). Exits with status 1 if a result ever differs.
"""

import argparse
import itertools
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

import quench
from command_line import positive, run_command
from report import table
from samples import Tensors, load_tensors

LARGEST_BATCH = 8
READINGS = 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.qnch")
    add("--input", type=Path, required=True, metavar="FILE.npz", help="padded tokens, by input")
    add("--threads", type=positive, default=8, metavar="N", help="default 8")
    add("--seconds", type=positive, default=600, metavar="N", help="default 600")
    return parser.parse_args()


def cuts_of(samples: Tensors) -> list[Tensors]:
    """At more shapes than a session remembers."""
    tokens = next(iter(samples.values())).shape[1]
    sizes = itertools.product(range(1, LARGEST_BATCH + 1), range(1, tokens + 1, 3))
    return [{name: x[:batch, :length] for name, x in samples.items()} for batch, length in sizes]


def resident_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].partition("kB")[0]) * 1024 / 1e6


def run(arguments: argparse.Namespace) -> None:
    model = quench.load(arguments.model, threads=1)
    cases = [(inputs, model.run(inputs)) for inputs in cuts_of(load_tensors(arguments.input))]
    start = time.monotonic()

    def keep_running(seed: int) -> tuple[int, int]:
        """The runs, and those that differed."""
        choose, runs, wrong = random.Random(seed), 0, 0
        while time.monotonic() < start + arguments.seconds:
            inputs, expected = choose.choice(cases)
            got = model.run(inputs)
            runs += 1
            wrong += any(not np.array_equal(got[x], y, equal_nan=True) for x, y in expected.items())
        return runs, wrong

    memory = {"After, s": "Resident, MB"}
    with ThreadPoolExecutor(arguments.threads) as pool:
        threads = [pool.submit(keep_running, seed) for seed in range(arguments.threads)]
        for _ in range(READINGS):
            wait(threads, arguments.seconds / READINGS)
            memory[f"{time.monotonic() - start:.0f}"] = f"{resident_megabytes():.0f}"
    runs, wrong = map(sum, zip(*(thread.result() for thread in threads), strict=True))
    print(
        f"{runs:,} runs at {len(cases)} shapes, of which {wrong:,} differed.\n\n{table([memory])}"
    )
    sys.exit(wrong > 0)


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
