"""Shows how near quench comes to a GPU's limits, and prints Markdown tables.

Each model is compiled once, with its batch open. The tables give its time per sample at many batch
sizes, its time by kind of step against the floor, and ViT's products beside cuBLASLt's. The weights
are random, so nothing is downloaded. It needs the package (`pip install .`) and PyTorch.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import cuda_models
import environment
import library_products
import quench
from command_line import positive, run_command
from cuda_models import INPUT, MODELS, SIZES, ModelFiles, repeated
from report import table
from samples import Tensor, load_tensors

SCHEME = "fp8-static"
BATCHES = [1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 32, 48, 64, 100, 128, 192, 256]
PROFILED_BATCHES = (1, 64)
RUNS = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="default: all")
    add("--batches", nargs="+", type=positive, default=BATCHES, metavar="N", help="default 1..256")
    add("--folder", type=Path, metavar="DIR", help="keeps the exported models")
    return parser.parse_args()


def steepest_rise(per_sample: list[float]) -> float:
    """The most by which one is above an earlier one, as a fraction."""
    return max((x / min(per_sample[: i + 1]) - 1 for i, x in enumerate(per_sample)), default=0)


def batch_column(model: quench.Model, samples: Tensor, batches: list[int]) -> list[str]:
    per_sample = [
        quench.benchmark(model, repeated(samples, batch), runs=RUNS).median_ms * 1000 / batch
        for batch in batches
    ]
    return [
        *(f"{x:.1f}" for x in per_sample),
        f"{steepest_rise(per_sample):.0%}",
        f"{1e6 / min(per_sample):,.0f}",
    ]


def floor_of(step: quench.StepProfile) -> float:
    return step.microseconds * max(step.share_of_arithmetic or 0, step.share_of_bandwidth or 0)


def floor_rows(title: str, profiles: dict[int, quench.Profile]) -> list[dict[str, str]]:
    kinds = [kind.name for profile in reversed(profiles.values()) for kind in profile.kinds]
    rows: list[dict[str, str]] = []
    for kind in [*dict.fromkeys(kinds), "all"]:
        row = {"Model": "" if rows else title, "Kind": kind}
        for batch, profile in profiles.items():
            steps = [step for step in profile.steps if kind in (step.kind, "all")]
            row[f"µs, batch {batch}"] = f"{sum(step.microseconds for step in steps):.0f}"
            row[f"Floor, batch {batch}"] = f"{sum(map(floor_of, steps)):.0f}"
        rows.append(row)
    return rows


def product_rows(profile: quench.Profile) -> list[dict[str, str]]:
    products = [x for x in profile.steps if x.kind.startswith("product")]
    count = statistics.mode(x.step.rows for x in products)
    width = min(x.step.columns for x in products if x.step.rows == count)
    rows = []
    for product in library_products.PRODUCTS:
        depth, columns = product.depth * width, product.columns * width
        ours = statistics.median(
            x.microseconds
            for x in products
            if (x.step.columns, x.step.macs) == (columns, count * depth * columns)
        )
        alone, whole = library_products.time_product(product, count, width)
        rows.append(
            {
                "Product": product.title,
                "M x K x N": f"{count} x {depth} x {columns}",
                "quench, µs": f"{ours:.1f}",
                "cuBLASLt alone": f"{alone:.1f}",
                "With the rest": f"{whole:.1f} ({whole / ours:.2f}x)",
            }
        )
    return rows


def measure(arguments: argparse.Namespace, folder: Path) -> None:
    batches = sorted(set(arguments.batches))
    labels = [*map(str, batches), "Steepest rise", "Most samples a second"]
    by_batch = [{"Batch": label} for label in labels]
    floors, products = [], []
    for name in dict.fromkeys(arguments.models):
        environment.progress(name)
        files, title = ModelFiles(folder / name), MODELS[name].title
        if not files.onnx.exists():
            files.folder.mkdir(parents=True, exist_ok=True)
            cuda_models.write_files(MODELS[name], SIZES["full"], files)
        model = quench.compile(files.onnx, target="cuda", quant=SCHEME, calib=files.calibration)
        samples = load_tensors(files.evaluation)[INPUT]
        for row, cell in zip(by_batch, batch_column(model, samples, batches), strict=True):
            row[f"{title}, µs a sample"] = cell
        profiles = {
            batch: quench.profile(model, repeated(samples, batch), runs=RUNS)
            for batch in PROFILED_BATCHES
        }
        floors += floor_rows(title, profiles)
        largest = profiles[PROFILED_BATCHES[-1]]
        if name == "vit":
            products = product_rows(largest)
    rates = (f"{x / 1000:.0f} TMAC/s in {y}" for y, x in largest.ceiling_gmacs_per_second.items())
    print(f"Hardware: {largest.machine}. Scheme: {SCHEME}.")
    print(f"Ceilings: {', '.join(rates)}, {largest.ceiling_gigabytes_per_second:.0f} GB/s.\n")
    print(*(table(rows) for rows in (by_batch, floors, products) if rows), sep="\n\n")


def run(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="quench-bench-") as scratch:
        measure(arguments, (arguments.folder or Path(scratch)) / "full")


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
