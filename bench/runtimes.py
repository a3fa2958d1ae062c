"""Loads a peer's model into its runtime.

As a script, `runtimes.py MODEL INPUT.npz THREADS` computes one result and exits. That process is
the measure of start-up time and peak memory, so this file imports as little as it can.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# From inputs by name to outputs by name, which may be overwritten by the next call.
Infer = Callable[[dict[str, NDArray[Any]]], dict[str, NDArray[Any]]]


def load(path: Path, threads: int) -> Infer:
    return (_load_openvino if path.suffix == ".xml" else load_onnxruntime)(path, threads)


def onnxruntime_options(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return options


def openvino_request(
    path: Path, threads: int, shapes: dict[str, list[int]] | None = None, precision: str = "f32"
) -> Any:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape(shapes)
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if not model.has_rt_info(["nncf", "quantization"]):
        # Left alone, activations are narrowed: to 16 bits on CPUs that have them, and to 8 bits
        # where the weights are compressed.
        config |= {"INFERENCE_PRECISION_HINT": precision, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    return core.compile_model(model, "CPU", config).create_infer_request()


def load_onnxruntime(path: Path, threads: int, sizes: dict[str, int] | None = None) -> Infer:
    import onnxruntime

    options = onnxruntime_options(threads)
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    # Workers spin within a run, but would otherwise go on spinning into the next runtime's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _load_openvino(path: Path, threads: int) -> Infer:
    request = openvino_request(path, threads)
    names = [output.any_name for output in request.model_outputs]

    def infer(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        outputs = request.infer(inputs, share_inputs=True, share_outputs=True)
        return dict(zip(names, outputs.to_tuple(), strict=True))

    return infer


if __name__ == "__main__":
    model_file, input_file, thread_count = sys.argv[1:]
    load(Path(model_file), int(thread_count))(dict(np.load(input_file)))
