"""Text on a GPU, with random weights: ragged BERT-base beside torch.compile, and a Llama.

It needs the package (`pip install .`), and PyTorch for CUDA. DIR holds sst2/dev.tsv.
"""

# mypy: disable-error-code="import-not-found"

import argparse
import os
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import environment
import quench
from accuracy import snr_db
from command_line import positive, run_command
from compare_ragged import batches_of
from contender import timer_of
from measure import interleaved_rounds
from report import table

BATCH = 256
BATCHES = 3
LLAMA_1B = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
SCHEMES = {"bf16": "none", "fp8": "fp8", "int4": "int4"}
PROMPTS = (128, 2048)
NEW_TOKENS = 128


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="without it, ragged batches are left out")
    add("--schemes", nargs="*", choices=SCHEMES, default=list(SCHEMES), help="for decoding")
    add("--mode", default="max-autotune", help="of torch.compile; default max-autotune")
    add("--rounds", type=positive, default=5, metavar="N", help="default 5")
    return parser.parse_args()


def ragged_table(data: Path, mode: str, rounds: int) -> str:
    import torch
    import transformers

    names = ("input_ids", "attention_mask")
    batches = [
        {name: torch.from_numpy(batch[name]).cuda() for name in names}
        for batch in batches_of(data / "sst2" / "dev.tsv", BATCHES * BATCH, "max_length", BATCH)
    ]
    module = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False).eval()
    example = {name: x.cpu() for name, x in batches[0].items()}
    compile_ours = partial(quench.compile, module, example, target="cuda", precision="bf16")
    environment.progress("compiling BERT-base")
    padded, ragged = compile_ours(), compile_ours(ragged="attention_mask")
    is_real = batches[0]["attention_mask"] == 1
    expected = module.cuda()(**batches[0])[0][is_real].cpu().numpy()
    compiled = torch.compile(module.to(torch.bfloat16), mode=mode, dynamic=False)

    def peer(**batch: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(**batch)

    def run_all(model: Callable[..., Any]) -> None:
        for batch in batches:
            model(**batch)
        torch.cuda.synchronize()

    models: dict[str, Callable[..., Any]] = {
        f"torch.compile, {mode}": peer,
        "quench, padded": padded,
        "quench, ragged": ragged,
    }
    for model in 3 * [*models.values()]:
        run_all(model)
    timers = [timer_of(partial(run_all, model)) for model in models.values()]
    times = [
        min(timing.median_ms for timing in timings) / len(batches)
        for timings in zip(*interleaved_rounds(timers, rounds), strict=True)
    ]
    rows = []
    for (title, model), ms in zip(models.items(), times, strict=True):
        got = model(**batches[0])[0][is_real].float().cpu().numpy()
        snr = f"{snr_db(expected, got, None):.1f}"
        speed = f"{times[0] / ms:.2f}x"
        rows.append({"Runtime": title, "ms": f"{ms:.2f}", "Speed": speed, "SNR, dB": snr})
    real = np.mean([float(x["attention_mask"].float().mean()) for x in batches])
    return f"BERT-base in bf16, {BATCH} sentences that fill {real:.0%} of a batch.\n\n{table(rows)}"


def generation_ms(model: quench.Model, length: int) -> tuple[float, float]:
    """Until the first token, and for each further one."""
    start = time.perf_counter()
    tokens = model.generate(list(range(length)), NEW_TOKENS, stream=True)
    times = [time.perf_counter() for _ in tokens]
    return 1000 * (times[0] - start), 1000 * (times[-1] - times[0]) / (NEW_TOKENS - 1)


def decoding_table(schemes: list[str], rounds: int) -> str:
    import torch
    import transformers

    with torch.device("cuda"):
        module = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA_1B))
    module = module.eval().to("cpu", torch.bfloat16)
    weight_bytes = 2 * module.num_parameters()
    gpu = torch.cuda.get_device_properties(0)
    bandwidth = 2 * gpu.memory_clock_rate * 1000 * gpu.memory_bus_width / 8
    environment.progress("compiling the Llama")
    models = {
        x: quench.compile(module, quant=SCHEMES[x], target="cuda", tune="off") for x in schemes
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda model: [generation_ms(model, x) for x in PROMPTS], models.values()))
    rows = []
    for length in PROMPTS:
        turns = [[generation_ms(x, length) for x in models.values()] for _ in range(rounds)]
        first_ms = None
        for scheme, times in zip(models, zip(*turns, strict=True), strict=True):
            prefill, ms = map(statistics.median, zip(*times, strict=True))
            first_ms = first_ms or ms
            share = weight_bytes / (ms / 1000) / bandwidth
            rows.append(
                {
                    "Scheme": scheme,
                    "Prompt": str(length),
                    "Prefill, ms": f"{prefill:.1f}",
                    "ms a token": f"{ms:.3f}",
                    "Speed": f"{first_ms / ms:.2f}x",
                    "Of the bandwidth": f"{share:.0%}" if scheme == "bf16" else "",
                }
            )
    return (
        f"A Llama with {weight_bytes / 1e9:.2f} GB of bf16 weights, on memory of "
        f"{bandwidth / 1e9:.0f} GB/s.\n\n{table(rows)}"
    )


def run(arguments: argparse.Namespace) -> None:
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    import torch

    environment.disable_telemetry()
    # Such as that --ragged skips nothing.
    warnings.simplefilter("error", quench.QuenchWarning)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(f"Hardware: {torch.cuda.get_device_name()}; {environment.hardware_name()}.", flush=True)
    if arguments.schemes:
        print("\n" + decoding_table(arguments.schemes, arguments.rounds), flush=True)
    if arguments.data:
        print("\n" + ragged_table(arguments.data, arguments.mode, arguments.rounds))


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
