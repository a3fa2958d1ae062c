"""Runs commands in a quench_server, which keeps CUDA started between them."""

import json
import subprocess
import tempfile
from pathlib import Path

_running: dict[Path, subprocess.Popen[str]] = {}


def run_in_server(server: Path, words: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    if server not in _running:
        _running[server] = subprocess.Popen(
            [server, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
    process = _running[server]
    with tempfile.TemporaryDirectory() as logs:
        streams = {name: f"{logs}/{name}" for name in ("stdout", "stderr")}
        request = {"arguments": ["quench", *words], "folder": str(folder), **streams}
        print(json.dumps(request), file=process.stdin, flush=True)
        answer = process.stdout.readline()
        stdout, stderr = (Path(path).read_text(errors="replace") for path in streams.values())
    # After a fault on the GPU, all later calls in that process fail.
    if not answer or "CUDA_ERROR" in stderr:
        _running.pop(server).communicate()
    status = int(answer) if answer else process.returncode
    return subprocess.CompletedProcess(words, status, stdout, stderr)
