"""MiniLM on padded batches of real sentences, with and without `ragged`.

It needs the package (`pip install .`). DIR holds sst2/dev.tsv and stsb/dev.tsv, each with a header.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import environment
import quench
from accuracy import snr_db
from command_line import positive, run_command
from contender import timer_of
from data_sets import TOKENS
from measure import interleaved_rounds
from models import MINILM, MINILM_INPUTS, MODELS
from report import table, threads_label
from samples import Tensors, read_table

BATCH = 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR")
    add("--threads", type=positive, default=os.cpu_count(), metavar="N", help="default: all")
    add("--samples", type=positive, default=128, metavar="N", help="default 128")
    add("--rounds", type=positive, default=3, metavar="N", help="default 3")
    return parser.parse_args()


def batches_of(path: Path, samples: int, padding: str, size: int = BATCH) -> list[Tensors]:
    from transformers import AutoTokenizer

    header, *rows = read_table(path)
    column = next(i for i, name in enumerate(header) if name.startswith("sentence"))
    sentences = [row[column] for row in rows][:samples]
    tokenize = partial(
        AutoTokenizer.from_pretrained(MINILM), padding=padding, truncation=True, max_length=TOKENS
    )
    encoded = [tokenize(sentences[i : i + size]) for i in range(0, len(sentences), size)]
    return [{name: np.array(batch[name]) for name in MINILM_INPUTS} for batch in encoded]


def real_rows(model: quench.Model, batches: list[Tensors]) -> Any:
    return np.concatenate([model(**batch)[batch["attention_mask"] == 1] for batch in batches])


def run_all(model: quench.Model, batches: list[Tensors]) -> None:
    for batch in batches:
        model.run(batch)


def run(arguments: argparse.Namespace) -> None:
    environment.disable_telemetry()
    print(f"Hardware: {environment.hardware_name()}; {threads_label(arguments.threads)}.\n")
    file = MODELS["minilm"].files["ready"](arguments.data)
    rows = []
    for quant in ("none", "int8"):
        padded, ragged = (
            quench.compile(file, quant=quant, ragged=mask, threads=arguments.threads)
            for mask in (None, "attention_mask")
        )
        for name in ("sst2", "stsb"):
            for padding, title in [("max_length", f"{TOKENS} tokens"), ("longest", "the longest")]:
                environment.progress(f"{quant}, {name}, padded to {title}")
                batches = batches_of(arguments.data / name / "dev.tsv", arguments.samples, padding)
                masks = [batch["attention_mask"] for batch in batches]
                ideal = sum(x.size for x in masks) / sum(x.sum() for x in masks)
                timers = [timer_of(partial(run_all, x, batches)) for x in (padded, ragged)]
                slow, fast = (
                    min(timing.median_ms for timing in timings) / len(batches)
                    for timings in zip(*interleaved_rounds(timers, arguments.rounds), strict=True)
                )
                snr = snr_db(real_rows(padded, batches), real_rows(ragged, batches), None)
                rows.append(
                    {
                        "Scheme": "float" if quant == "none" else quant,
                        "Data": name,
                        "Padded to": title,
                        "Padded / real tokens": f"{ideal:.2f}",
                        "ms, padded": f"{slow:.1f}",
                        "ms, ragged": f"{fast:.1f}",
                        "Speed-up": f"{slow / fast:.2f}x",
                        "Of the ratio": f"{slow / fast / ideal:.0%}",
                        "SNR, dB": f"{snr:.0f}",
                    }
                )
    print(table(rows))


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
