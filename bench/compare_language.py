"""SmolLM2 on the CPU beside llama.cpp: prefill, decoding, size and perplexity.

It also checks greedy tokens against transformers. It needs the package (`pip install .`), and
llama.cpp's programs. DIR holds wikitext2/wiki.valid.raw, which calibrates, and wiki.test.raw.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import environment
import quench
from command_line import positive, run_command
from environment import cache_folder, progress, staged
from gguf_file import write_gguf
from report import table, threads_label

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
WINDOW = 512
NEW_TOKENS = 128
CALIBRATION_WINDOWS = 32


@dataclass
class Entry:
    title: str
    file: Path
    perplexity: float
    # Tokens a second in prefill and in decoding, given the threads.
    measure: Callable[[int], tuple[float, float]] | None
    rates: dict[int, list[tuple[float, float]]] = field(default_factory=dict)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR")
    add(
        "--llama-cpp",
        type=Path,
        nargs="+",
        default=[Path()],
        metavar="DIR",
        help="the programs of each build; default: the PATH",
    )
    add(
        "--threads", type=positive, nargs="+", default=sorted({1, os.cpu_count() or 1}), metavar="N"
    )
    add("--windows", type=positive, default=32, metavar="N", help="of the test text; default 32")
    add("--rounds", type=positive, default=5, metavar="N", help="default 5")
    return parser.parse_args()


def load(repository: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    module = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    return module, AutoTokenizer.from_pretrained(repository)


def windows_of(tokenizer: Any, path: Path) -> Any:
    tokens = tokenizer(path.read_text(encoding="utf-8"), verbose=False)["input_ids"]
    return np.array(tokens[: len(tokens) // WINDOW * WINDOW]).reshape(-1, WINDOW)


def greedy_line(repository: str, model: quench.Model, module: Any, tokenizer: Any) -> str:
    prompt = tokenizer("The history of the city begins", return_tensors="pt")
    text = module.generate(**prompt, max_new_tokens=64, do_sample=False, eos_token_id=-1)
    expected = text[0, -64:]
    same = sum(np.cumprod(np.array(model.generate(prompt, 64)[0]) == expected.numpy()))
    return f"{repository}: the first {same} of 64 greedy tokens are those of transformers."


def perplexity_of(model: quench.Model, windows: Any) -> float:
    """As llama.cpp has it: of the second half of each window."""
    import torch

    losses = []
    for window in torch.from_numpy(windows):
        logits = model.run({"input_ids": window[None]})["logits"][0, WINDOW // 2 : -1]
        losses.append(float(torch.nn.functional.cross_entropy(logits, window[WINDOW // 2 + 1 :])))
    return float(np.exp(np.mean(losses)))


def quench_entry(title: str, model: quench.Model, windows: Any) -> Entry:
    progress(f"measuring the perplexity of {title}")
    path = cache_folder("language") / (re.sub(r"\W+", "-", title) + ".qnch")
    model.save(path)

    def measure(threads: int) -> tuple[float, float]:
        loaded = quench.load(path, threads=threads)
        rates = []
        for prompt, count in [(windows[0], 1), (windows[0], 1), ([1], NEW_TOKENS)]:
            start = time.perf_counter()
            loaded.generate(prompt, count)
            rates.append(len(prompt) * count / (time.perf_counter() - start))
        return rates[1], rates[2]

    return Entry(title, path, perplexity_of(model, windows), measure)


def llama_entry(kind: str, build: Path, source: Path, arguments: argparse.Namespace) -> Entry:
    def call(program: str, *words: Any) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in (build / f"llama-{program}", *words)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)

    path = source if kind == "F32" else source.with_suffix(f".{kind}.gguf")
    if not path.exists():
        with staged(path) as target:
            call("quantize", source, target, kind)
    known = path.with_suffix(f".{arguments.windows}.txt")
    if not known.exists():
        progress(f"measuring the perplexity of llama.cpp {kind}")
        text = arguments.data / "wikitext2" / "wiki.test.raw"
        flags = ["-c", WINDOW, "--chunks", arguments.windows, "-t", os.cpu_count()]
        done = call("perplexity", "-m", path, "-f", text, *flags)
        known.write_text(
            re.findall(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)[0]
        )

    def measure(threads: int) -> tuple[float, float]:
        """With and without flash attention, whichever is faster."""
        flags = ["-t", threads, "-p", WINDOW, "-n", NEW_TOKENS, "-fa", "0,1", "-r", 1, "-o", "json"]
        tests = json.loads(call("bench", "-m", path, *flags).stdout)
        prefill, decoding = (
            max(x["avg_ts"] for x in tests if x[key]) for key in ("n_prompt", "n_gen")
        )
        return prefill, decoding

    title = f"llama.cpp {kind}" + (f" in {build}" if len(arguments.llama_cpp) > 1 else "")
    return Entry(title, path, float(known.read_text()), None if kind == "F32" else measure)


def row_of(entry: Entry, exact: Entry, weights: int, thread_counts: list[int]) -> dict[str, str]:
    row = {
        "Model": entry.title,
        "Bits a weight": f"{8 * entry.file.stat().st_size / weights:.2f}",
        "Perplexity": f"{entry.perplexity:.2f}",
        "Loss": f"{entry.perplexity / exact.perplexity - 1:+.1%}",
    }
    for i, phase in enumerate(["Prefill", "Decoding"]):
        for threads in thread_counts:
            rates = [pair[i] for pair in entry.rates.get(threads, [])]
            row[f"{phase}, {threads_label(threads)}"] = (
                f"{statistics.median(rates):.0f}" if rates else ""
            )
    return row


def run(arguments: argparse.Namespace) -> None:
    environment.disable_telemetry()
    print(f"Hardware: {environment.hardware_name()}.\n")
    module, tokenizer = load(GPT2)
    print(greedy_line(GPT2, quench.compile(module), module, tokenizer))
    module, tokenizer = load(SMOLLM)
    exact = quench.compile(module)
    print(greedy_line(SMOLLM, exact, module, tokenizer), end="\n\n", flush=True)

    texts = arguments.data / "wikitext2"
    windows = windows_of(tokenizer, texts / "wiki.test.raw")[: arguments.windows]
    calibration = windows_of(tokenizer, texts / "wiki.valid.raw")
    calibration = calibration[:: len(calibration) // CALIBRATION_WINDOWS][:CALIBRATION_WINDOWS]
    ours = [quench_entry("quench float", exact, windows)]
    ours[0].measure = None
    for quant in ("int8", "int4"):
        build = partial(quench.compile, module, quant=quant)
        ours.append(quench_entry(f"quench {quant}", build(), windows))
        ours.append(quench_entry(f"quench {quant}, calibrated", build(calib=calibration), windows))
    if not (source := cache_folder("language") / "smollm.gguf").exists():
        with staged(source) as target:
            write_gguf(module, tokenizer, target)
    theirs = [llama_entry("F32", arguments.llama_cpp[0], source, arguments)]
    for kind in ("Q8_0", "Q4_0"):
        theirs += [llama_entry(kind, x, source, arguments) for x in arguments.llama_cpp]

    for number in range(arguments.rounds):
        progress(f"round {number + 1} of {arguments.rounds}")
        for threads in arguments.threads:
            for entry in ours + theirs:
                if entry.measure is not None:
                    entry.rates.setdefault(threads, []).append(entry.measure(threads))
    weights = sum(parameter.numel() for parameter in module.parameters())
    rows = [row_of(x, each[0], weights, arguments.threads) for each in (ours, theirs) for x in each]
    print(table(rows))


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
