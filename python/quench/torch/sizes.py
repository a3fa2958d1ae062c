"""The sizes for which an exported program computes what its module does.

Python code that branches on a size leaves only the example's branch in the program. The exporter
notes each such condition, but ONNX has no place for them, so they become ranges of sizes.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

UNBOUNDED = 2**31 - 1

# The exporter reasons only about sizes from 2 on.
_TRIED_ALONE = (*range(2, 1025), *(2**n + step for n in range(11, 17) for step in (-1, 0, 1)))
_TRIED_TOGETHER = (2, 3, 4, 7, 16, 61, 256)


@dataclass
class OpenSize:
    """A size of the inputs, with where it stands: pairs of an input's index and an axis."""

    places: list[tuple[int, int]]
    example: int
    low: int = 0
    high: int = UNBOUNDED

    def fix(self) -> None:
        self.low = self.high = self.example


def inputs_of(program: Any) -> list[torch.Tensor]:
    """Fake tensors, whose open sizes are symbols."""
    values = [
        node.meta["val"]
        for node in program.graph.nodes
        if node.op == "placeholder" and node.name in program.graph_signature.user_inputs
    ]
    return [x for x in values if isinstance(x, torch.Tensor)]


def is_open(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def open_sizes(program: Any, examples: Sequence[torch.Tensor]) -> list[OpenSize]:
    """Each with the widest range around the example's in which the program's conditions hold."""
    sizes: dict[Any, OpenSize] = {}
    environment = None
    for index, (fake, example) in enumerate(zip(inputs_of(program), examples, strict=True)):
        for axis, size in enumerate(fake.shape):
            if is_open(size):
                environment = size.node.shape_env
                found = sizes.setdefault(size.node.expr, OpenSize([], example.shape[axis]))
                found.places.append((index, axis))
    if environment is None:
        return []
    symbols = {symbol: size for symbol, size in sizes.items() if symbol.is_symbol}
    for formula, size in sizes.items():
        if formula.is_symbol:
            bounds = environment.var_to_range[formula]
            size.low = int(bounds.lower) if bounds.lower > 2 else 0
            size.high = int(min(bounds.upper, UNBOUNDED))
    for formula in sizes.keys() - symbols.keys():
        for part in {formula, *formula.free_symbols} & sizes.keys():
            sizes[part].fix()
    asserted = itertools.chain(*environment.deferred_runtime_asserts.values())
    for condition in {environment.replace(x.expr) for x in (*environment.guards, *asserted)}:
        if condition.free_symbols and condition.free_symbols <= symbols.keys():
            _narrow(condition, symbols)
    return list(sizes.values())


def _narrow(condition: Any, sizes: Mapping[Any, OpenSize]) -> None:
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, ShapeGuardPythonPrinter

    symbols = list(condition.free_symbols)
    printer = ShapeGuardPythonPrinter({s: [s] for s in symbols}, str, {})
    names = ", ".join(map(str, symbols))
    # The text is PyTorch's own arithmetic on sizes, which it evaluates in the same way.
    function = eval(f"lambda {names}: {printer.doprint(condition)}", dict(SYMPY_INTERP))

    def holds(*values: int) -> bool:
        try:
            return bool(function(*values))
        except ZeroDivisionError:
            return False

    own = [sizes[symbol] for symbol in symbols]
    if len(own) == 1:
        failing = [n for n in _TRIED_ALONE if not holds(n)]
        size = own[0]
        size.low = max([size.low, *(n + 1 for n in failing if n < size.example)])
        size.high = min([size.high, *(n - 1 for n in failing if n > size.example)])
        return
    tried = [[n for n in _TRIED_TOGETHER if size.low <= n <= size.high] for size in own]
    if not all(holds(*values) for values in itertools.product(*tried)):
        for size in own:
            size.fix()


def check_ones(
    sizes: Sequence[OpenSize],
    examples: Sequence[torch.Tensor],
    agrees: Callable[[Sequence[torch.Tensor]], bool],
) -> None:
    """Rules out the size 1 where the module treats it apart, which the exporter never sees.

    Sizes that can be 1 only together, such as the batches of tokens and of their mask, become one.
    """

    def agrees_at_one(group: Sequence[OpenSize]) -> bool:
        cut = list(examples)
        for index, axis in {place for size in group for place in size.places}:
            cut[index] = cut[index].narrow(axis, 0, 1)
        return agrees(cut)

    for size in sizes:
        if size.low > 1 or size.example == 1 or agrees_at_one([size]):
            continue
        alike = [
            other
            for other in sizes
            if (other.example, other.places[0][1]) == (size.example, size.places[0][1])
            and other.low <= 1
        ]
        if len(alike) == 1 or not agrees_at_one(alike):
            size.low = 2
            continue
        places = sorted({place for other in alike for place in other.places})
        high = min(other.high for other in alike)
        for other in alike:
            other.places, other.high = places, high
