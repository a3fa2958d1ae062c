"""Times the four FP8 products of a transformer's layer in cuBLASLt, with their epilogues after."""

# mypy: disable-error-code="import-not-found"

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

CALLS_IN_A_GRAPH = 50
REPLAYS = 9


@dataclass(frozen=True)
class Product:
    title: str
    # In widths of the model.
    depth: int
    columns: int
    # What the library's own epilogue, a bias, leaves to do. It is given the sums and a residual.
    rest: Callable[[Any, Any], Any] | None


def _gelu_to_fp8(sums: Any, _residual: Any) -> Any:
    import torch

    scaled = torch.nn.functional.gelu(sums.float()) * 3
    return scaled.clamp(-448, 448).to(torch.float8_e4m3fn)


def _add(sums: Any, residual: Any) -> Any:
    return sums + residual


PRODUCTS = (
    Product("QKV", 1, 3, None),
    Product("Output, residual", 1, 1, _add),
    Product("Up, GELU, quantize", 1, 4, _gelu_to_fp8),
    Product("Down, residual", 4, 1, _add),
)


def _microseconds(call: Callable[[], object]) -> float:
    import torch

    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_A_GRAPH):
            call()
    times = []
    for _ in range(REPLAYS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / CALLS_IN_A_GRAPH)
    return float(statistics.median(times))


def time_product(product: Product, rows: int, width: int) -> tuple[float, float]:
    """Microseconds for the library's kernel alone, and with Inductor's kernel for the rest."""
    import torch

    def draw(*shape: int, dtype: Any = torch.bfloat16) -> Any:
        return torch.randn(*shape, device="cuda").to(dtype)

    depth, columns = product.depth * width, product.columns * width
    x, weights = (draw(count, depth, dtype=torch.float8_e4m3fn) for count in (rows, columns))
    bias, residual = draw(columns), draw(rows, columns)
    scale = torch.tensor(depth**-0.25, device="cuda")

    def multiply() -> Any:
        return torch._scaled_mm(
            x, weights.t(), scale, scale, bias, out_dtype=torch.bfloat16, use_fast_accum=True
        )

    alone = _microseconds(multiply)
    if product.rest is None:
        return alone, alone
    rest = torch.compile(product.rest, dynamic=False)
    return alone, _microseconds(lambda: rest(multiply(), residual))
