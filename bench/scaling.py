"""Times compiling and loading at 1,000 to 100,000 nodes, and a model of gigabytes, with memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from command_line import parse_with_paths, positive, run_command
from report import table

WIDTH = 32
NODES_IN_A_BLOCK = 5
LARGE_WIDTH = 4096


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--nodes", nargs="*", type=positive, default=[1000, 10_000, 100_000], metavar="N")
    add("--gigabytes", nargs="*", type=positive, default=[5], metavar="N", help="default 5")
    return parse_with_paths(parser, has_json=False)


def save(nodes: list[Any], weights: list[Any], width: int, path: Path) -> None:
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])]
        for name in ("x0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def write_deep(count: int, path: Path) -> None:
    """Residual blocks, each with weights of its own."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(max(count // NODES_IN_A_BLOCK, 1)):
        for name, shape in ((f"w{i}", (WIDTH, WIDTH)), (f"b{i}", (WIDTH,))):
            weights.append(numpy_helper.from_array(random.random(shape, np.float32) - 0.5, name))
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
            helper.make_node("Add", [f"p{i}", f"b{i}"], [f"s{i}"]),
            helper.make_node("Relu", [f"s{i}"], [f"r{i}"]),
            helper.make_node("Add", [f"r{i}", f"x{i}"], [f"t{i}"]),
            helper.make_node("Softmax", [f"t{i}"], [f"x{i + 1}"]),
        ]
    save(nodes, weights, WIDTH, path)


def write_heavy(gigabytes: int, path: Path) -> None:
    """Its weights are transposed, scaled by a norm's gain, and packed: three copies of each."""
    random = np.random.default_rng(0)
    nodes = []
    weights = [numpy_helper.from_array(random.random(LARGE_WIDTH, np.float32) + 0.5, "gain")]
    with path.with_suffix(".data").open("wb") as data:
        for i in range(round(gigabytes * 1e9 / (4 * LARGE_WIDTH**2))):
            matrix = (random.random((LARGE_WIDTH, LARGE_WIDTH), np.float32) - 0.5) / 16
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            tensor.data_location = TensorProto.EXTERNAL
            place = {
                "location": Path(data.name).name,
                "offset": data.tell(),
                "length": matrix.nbytes,
            }
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(matrix.data)
            weights.append(tensor)
            nodes.append(helper.make_node("LayerNormalization", [f"x{i}", "gain"], [f"n{i}"]))
            nodes.append(helper.make_node("Gemm", [f"n{i}", f"w{i}"], [f"p{i}"], transB=1))
            nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"x{i + 1}"]))
    save(nodes, weights, LARGE_WIDTH, path)


def measure(*words: str | Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB, mapped files included."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([*words, "--quiet"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, int(status.partition("VmHWM:")[2].partition("kB")[0] or 0))
            time.sleep(0.002)
    if process.returncode != 0:
        sys.exit(f"error: exit status {process.returncode} from {os.fspath(words[1])}")
    return time.perf_counter() - start, peak * 1024 / 1e6


def run(arguments: argparse.Namespace) -> None:
    models: list[tuple[str, Callable[[int, Path], None], int]]
    models = [(f"{count:,} nodes", write_deep, count) for count in arguments.nodes]
    models += [(f"{count} GB", write_heavy, count) for count in arguments.gigabytes]
    rows = []
    for title, write, count in models:
        with tempfile.TemporaryDirectory(prefix="quench-bench-") as folder:
            source, file = Path(folder, "model.onnx"), Path(folder, "model.qnch")
            write(count, source)
            for scheme in ("none", "int8"):
                flags = ["-o", str(file), "--quant", scheme, "--tune", "off"]
                compiling = measure(arguments.quench, "compile", source, *flags)
                running = measure(arguments.quench, "run", file, "-o", Path(folder, "y.npz"))
                row = {"Model": title, "Scheme": scheme}
                for name, (seconds, memory) in (("Compile", compiling), ("Load and run", running)):
                    row |= {f"{name}, s": f"{seconds:.2f}", f"{name}, MB": f"{memory:.0f}"}
                rows.append(row)
    print(table(rows))


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
