"""Where the benchmarks keep their files, and what they run on."""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

REPORTED_PACKAGES = ("onnxruntime", "openvino", "nncf", "torch", "transformers")


def disable_telemetry() -> None:
    """Call before importing a peer. Child processes inherit the settings."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["NNCF_CI"] = "1"
    # OpenVINO's only other switch is a file in the user's home, which is not ours to write.
    os.environ["CI"] = "true"


def cache_folder(name: str) -> Path:
    root = Path(os.environ.get("QUENCH_CACHE") or Path.home() / ".cache" / "quench")
    folder = root / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields where to write `path` so that an interrupted run leaves no half file in the cache.

    Files written beside it, such as external weights, move with it, and `path` itself moves last.
    """
    folder = Path(tempfile.mkdtemp(prefix=".staging-", dir=path.parent))
    try:
        yield folder / path.name
        for file in sorted(folder.iterdir(), key=lambda file: file.name == path.name):
            file.replace(path.parent / file.name)
    finally:
        shutil.rmtree(folder)


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def hardware_name() -> str:
    """The CPU, with the family and model that a virtual machine's vague name leaves out."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    relevant = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "amx_int8", "asimddp", "i8mm")

    name = fields.get("model name") or platform.processor() or platform.machine()
    if "cpu family" in fields:
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    return ", ".join([name, f"{os.cpu_count()} CPUs", *(x for x in relevant if x in flags)])


def package_versions(packages: tuple[str, ...]) -> dict[str, str]:
    versions = {}
    for package in packages:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "absent"
    return versions
