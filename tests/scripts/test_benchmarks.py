"""The benchmarks' statistics, and how they measure and end processes."""

import asyncio
import fcntl
import sys
import time
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from accuracy import top1_accuracy, top1_drop
from child_process import Child, ChildError, output_of
from fresh_process import cost_and_output_of


def logits(is_right):
    """For samples whose label is 1."""
    return np.eye(2)[np.asarray(is_right, dtype=int)]


def python(code):
    return [sys.executable, "-c", code]


@pytest.mark.parametrize(("right", "count"), [(81, 263), (0, 20), (872, 872), (1, 1)])
def test_accuracy_interval_ends_where_the_score_test_rejects(right, count):
    estimate = top1_accuracy(logits(np.arange(count) < right), np.ones(count))
    assert estimate.value == right / count
    assert estimate.low < estimate.high
    for end in (estimate.low, estimate.high):
        distance = (estimate.value - end) ** 2
        assert distance == pytest.approx(1.96**2 * end * (1 - end) / count, abs=1e-12)


@pytest.mark.parametrize(("lost", "gained"), [(0.02, 0.01), (0.01, 0.01), (0.1, 0.3)])
def test_drop_interval_covers_the_true_drop_95_times_in_100(lost, gained):
    random = np.random.default_rng(0)
    covered = []
    for _ in range(1000):
        case = random.choice(4, 872, p=[lost, gained, 0.9 - lost - gained, 0.1])
        reference, outputs = logits(np.isin(case, (0, 2))), logits(np.isin(case, (1, 2)))
        drop = top1_drop(reference, outputs, np.ones(872))
        covered.append(drop.low <= lost - gained <= drop.high)
    assert 0.93 <= np.mean(covered) <= 0.98


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_mapped_file_counts_as_resident_but_not_as_anonymous(tmp_path):
    file = tmp_path / "data"
    file.write_bytes(b"x" * 64_000_000)
    code = f"""
import mmap
file = open({str(file)!r}, "rb")
print(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ).find(b"y"))
"""
    cost, output = cost_and_output_of(python(code))
    assert output == "-1\n"
    assert cost.peak_anonymous_bytes < 64_000_000 < cost.peak_bytes


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise ValueError('too few rows')", "ValueError: too few rows"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
        ("raise SystemExit(3)", "exit status 3"),
    ],
)
def test_a_child_that_fails_is_reported_with_its_cause(code, cause):
    with pytest.raises(ChildError, match=f"^{cause}$"):
        asyncio.run(output_of(python(code)))


def test_stopping_a_child_ends_its_workers(tmp_path):
    lock = tmp_path / "lock"
    code = f"""
import fcntl, os, time
file = open({str(lock)!r}, "w")
fcntl.flock(file, fcntl.LOCK_EX)
if os.fork() == 0:
    os.close(0)
    print("ready", flush=True)
    os.close(1)
time.sleep(120)
"""

    async def start_and_stop():
        child = await Child.start(python(code))
        assert await child.read_line() == "ready\n"
        await child.stop()

    def is_free(file):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)
            return False
        return True

    asyncio.run(start_and_stop())
    with lock.open() as file:
        assert any(is_free(file) for _ in range(300))
