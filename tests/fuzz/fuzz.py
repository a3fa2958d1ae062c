"""Fuzzes each parser with libFuzzer, and prints a table. `make fuzz` builds what it needs.

A finding goes to build-fuzz/findings/TARGET.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from conftest import CHECKOUT
from seeds import SEEDS, write_seeds

BUILD = CHECKOUT / "build-fuzz"


def fuzz(target, seconds):
    """The executions, and whether none failed."""
    corpus, findings = BUILD / "corpus" / target, BUILD / "findings" / target
    if not corpus.exists():
        write_seeds(target, corpus)
    findings.mkdir(parents=True, exist_ok=True)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=4096"]
    words = [BUILD / "quench_fuzzer", corpus, f"-artifact_prefix={findings}/", *limits]
    environment = {**os.environ, "QUENCH_FUZZ": target, "QUENCH_MEMORY_MB": "64"}
    # A fifth of the time would go to noting where each block was allocated.
    environment.setdefault("ASAN_OPTIONS", "malloc_context_size=0:quarantine_size_mb=16")
    log = BUILD / f"{target}.log"
    with log.open("wb") as file:
        done = subprocess.run(
            [*words, "-print_final_stats=1"], env=environment, stderr=file, check=False
        )
    count = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    return int(count[1]) if count else 0, done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=1200, help="for each; default 1200")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda x: fuzz(x, arguments.seconds), arguments.targets))
    print("| Target | Executions | Result |\n|---|--:|---|")
    for target, (count, is_clean) in zip(arguments.targets, results, strict=True):
        print(f"| {target} | {count:,} | {'clean' if is_clean else BUILD / f'{target}.log'} |")
    sys.exit(not all(is_clean for _, is_clean in results))


if __name__ == "__main__":
    main()
