"""Kills, full disks, shared caches and runs that do not end."""

import functools
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
from conftest import PROGRAM, RefusedError
from small_networks import network, normal
from text_models import parse

WIDTH = 1500
# It ends once the sum is 64, which zeros never reach.
SEARCH = """g (float[8, 8] x) => (float[8, 8] y) {
    go = Constant<value = bool {1}>()
    y = Loop("", go, x) <body = b (int64 i, bool c, float[8, 8] z) => (bool d, float[8, 8] z2) {
        z2 = Abs(z)
        sum = ReduceSum<keepdims = 0>(z2)
        wanted = Constant<value_float = 64.0>()
        d = Less(sum, wanted)
    }>
}"""


@pytest.fixture(scope="module")
def large(quench):
    return quench.save(network(lambda n: n.linear("x", WIDTH, WIDTH), x=["rows", WIDTH]))


def writing(command, large, folder):
    """The command's words, and the file that it replaces."""
    old = folder / {"compile": "old.qnch", "run": "old.npz", "export": "old.onnx"}[command]
    old.write_bytes(b"the old file")
    sizes = ["--dim", "rows=1000"] if command == "run" else []
    return [PROGRAM, command, large, "-o", old, "--tune", "off", "--quiet", *sizes], old


@pytest.mark.parametrize("command", ["compile", "run", "export"])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(large, tmp_path, command):
    words, old = writing(command, large, tmp_path)

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=limit_files)
    assert done.returncode == 1
    assert f'cannot write "{old}"' in done.stderr
    assert old.read_bytes() == b"the old file"
    assert list(tmp_path.iterdir()) == [old]


@pytest.mark.parametrize("command", ["compile", "run", "export"])
def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file(large, tmp_path, command):
    words, old = writing(command, large, tmp_path)

    # The system kills a process that writes beyond this limit.
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    done = subprocess.run(words, capture_output=True, preexec_fn=limit_files)
    assert done.returncode == -signal.SIGXFSZ
    assert old.read_bytes() == b"the old file"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_at_any_time_leaves_the_old_file_or_the_whole_new_one(large, tmp_path, number):
    words, old = writing("compile", large, tmp_path)
    start = time.monotonic()
    subprocess.check_call(words)
    seconds, new = time.monotonic() - start, old.read_bytes()
    # A job in the background starts with the signal ignored.
    restore = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    for share in np.linspace(0.1, 1, 10):
        old.write_bytes(b"the old file")
        with subprocess.Popen(words, preexec_fn=restore) as process:
            time.sleep(share * seconds)
            process.send_signal(number)
        assert old.read_bytes() in (b"the old file", new)


def test_compiles_of_one_output_at_once_leave_a_whole_file(quench, large, tmp_path):
    words, old = writing("compile", large, tmp_path)
    processes = [subprocess.Popen([*words, "--quant", quant]) for quant in ["none", "int8"] * 2]
    assert [process.wait() for process in processes] == [0] * 4
    assert quench.run(old, {"x": normal(0, 2, WIDTH)})["output"].shape == (2, WIDTH)
    assert list(tmp_path.iterdir()) == [old]


def test_a_deadline_ends_a_loop_that_its_data_does_not(quench):
    model = quench.compile(quench.save(parse(SEARCH)), "--tune", "off")
    with pytest.raises(RefusedError, match=r"deadline of 0\.2 s"):
        quench.run(model, {"x": np.zeros((8, 8), np.float32)}, "--deadline", "0.2")
    ones = np.ones((8, 8), np.float32)
    assert np.array_equal(quench.run(model, {"x": -ones}, "--deadline", "200")["y"], ones)


def test_the_time_limit_ends_a_search_on_data_that_never_ends_a_loop(quench, tmp_path):
    model = parse(SEARCH.replace("8, 8", "1, 64"))
    np.save(tmp_path / "x.npy", np.zeros((16, 64), np.float32))
    flags = ["--quant", "auto", "--calib", tmp_path / "x.npy", "--time-limit", "1", "--tune", "off"]
    done = quench.attempt("compile", quench.save(model), "-o", tmp_path / "out.qnch", *flags)
    assert "the time limit came before the search" in done.stderr


def test_a_run_that_needs_more_than_the_memory_is_refused(quench, large, tmp_path):
    words = ["run", large, "-o", tmp_path / "y.npz", "--tune", "off", "--dim", "rows=20000"]
    done = quench.attempt(*words, environment={"QUENCH_MEMORY_MB": "100"})
    assert (done.returncode, "not enough memory" in done.stderr) == (1, True)
    done = quench.attempt(*words, environment={"QUENCH_MEMORY_MB": "1G"})
    assert (done.returncode, "QUENCH_MEMORY_MB" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
