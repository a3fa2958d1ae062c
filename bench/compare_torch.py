"""Times torchvision's vit_b_16 from PyTorch on the CPU: quench by both routes, beside Inductor.

The weights are random, so nothing is downloaded. It also times what Python adds to a run.
It needs the package: `pip install .`
"""

import argparse
import copy
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import environment
import quench
from accuracy import snr_db
from command_line import positive, run_command
from contender import timer_of
from measure import interleaved_rounds
from report import table, threads_label

# Takes the module and an input, and gives what to call.
Route = Callable[[Any, Any], Any]

CALLS_IN_A_ROW = 2000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--threads", type=positive, default=os.cpu_count(), metavar="N", help="default: all")
    add("--rounds", type=positive, default=10, metavar="N", help="default 10")
    return parser.parse_args()


def _quench(module: Any, x: Any) -> Any:
    import torch

    return quench.compile(module, x, quant="int8", threads=torch.get_num_threads())


def _quench_backend(module: Any, _: Any) -> Any:
    import torch

    options = {"quant": "int8", "strict": True, "threads": torch.get_num_threads()}
    return torch.compile(module, backend="quench", options=options)


def _inductor(module: Any, _: Any) -> Any:
    import torch

    return torch.compile(module, dynamic=False, options={"freezing": True, "cpp_wrapper": True})


def _torchao_dynamic(module: Any, x: Any) -> Any:
    from torchao import quantization

    quantization.quantize_(module, quantization.Int8DynamicActivationInt8WeightConfig())
    return _inductor(module, x)


def _torchao_static(module: Any, x: Any) -> Any:
    import torch
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer()
    # Inductor fails on its quantized convolution, which has under 1% of the work.
    config = x86.get_default_x86_inductor_quantization_config()
    quantizer.set_function_type_qconfig(torch.nn.functional.linear, config)
    observed = quantize_pt2e.prepare_pt2e(torch.export.export(module, (x,)).module(), quantizer)
    observed(x)
    return _inductor(quantize_pt2e.convert_pt2e(observed), x)


ROUTES: dict[tuple[str, str], Route] = {
    ("quench.compile", "int8"): _quench,
    ('torch.compile(backend="quench")', "int8"): _quench_backend,
    ("Inductor, frozen", "float"): _inductor,
    ("Inductor with torchao's quantize_", "int8"): _torchao_dynamic,
    ("Inductor with torchao's PT2E", "int8-static"): _torchao_static,
}


def _vit() -> Any:
    import torch
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.vit_b_16().eval()
    # It starts as zeros, which any runtime would match.
    torch.nn.init.normal_(module.heads.head.weight, std=0.02)
    return module


def vit_table(threads: int, rounds: int) -> str:
    import torch

    module, x = _vit(), torch.randn(1, 3, 224, 224)
    expected = module(x).numpy()
    rows, timers, failures = [], [], []
    for (title, scheme), route in ROUTES.items():
        environment.progress(f"compiling: {title}")
        start = time.perf_counter()
        try:
            model = route(copy.deepcopy(module), x)
            snr = snr_db(expected, model(x).numpy(), None)
        except Exception as error:  # whatever it is, the others' results must not be lost
            if "quench" in title:
                raise
            failures.append(f"\n\n{title} fails: {str(error).strip().splitlines()[0]}")
            continue
        seconds = time.perf_counter() - start
        rows.append(
            {
                "Route": title,
                "Scheme": scheme,
                "SNR, dB": f"{snr:.1f}",
                "Compile, s": f"{seconds:.0f}",
            }
        )
        timers.append(timer_of(partial(model, x)))
    for row, timings in zip(
        rows, zip(*interleaved_rounds(timers, rounds), strict=True), strict=True
    ):
        row[f"ms, {threads_label(threads)}"] = f"{min(t.median_ms for t in timings):.1f}"
    return table(rows) + "".join(failures)


def _microseconds(call: Callable[[], object]) -> float:
    def row() -> None:
        for _ in range(CALLS_IN_A_ROW):
            call()

    return 1000 * timer_of(row)(15).median_ms / CALLS_IN_A_ROW


def call_table() -> str:
    import torch

    x = torch.randn(1, 16)
    model = quench.compile(torch.nn.Linear(16, 16), x)
    array, out = x.numpy(), {"output": np.empty((1, 16), np.float32)}
    inside = 1000 * quench.benchmark(model, x).median_ms
    calls: dict[tuple[str, str], Callable[[], object]] = {
        ("model(x)", "numpy"): lambda: model(array),
        ("model.run({...})", "numpy"): lambda: model.run({"input": array}),
        ("model.run({...}, out={...})", "numpy"): lambda: model.run({"input": array}, out=out),
        ("model(x)", "torch"): lambda: model(x),
        ("model.run({...})", "torch"): lambda: model.run({"input": x}),
    }
    return table(
        [
            {"Call": title, "Arrays": arrays, "Added, us": f"{_microseconds(call) - inside:.1f}"}
            for (title, arrays), call in calls.items()
        ]
    )


def run(arguments: argparse.Namespace) -> None:
    import torch

    environment.disable_telemetry()
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    versions = environment.package_versions(("torch", "torchao", "torchvision"))
    print(f"Hardware: {environment.hardware_name()}.")
    print(f"Versions: {', '.join(map(' '.join, versions.items()))}.\n")
    print(call_table(), end="\n\n", flush=True)
    print(vit_table(arguments.threads, arguments.rounds))


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
