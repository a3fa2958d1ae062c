"""Networks of convolutions and what lies between them: their results, and the steps they take."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import pytest
from conftest import Quench
from layer_cases import Draw, check_model, describe
from onnx import helper, numpy_helper

CHANNELS = 16


class Network:
    """Each block keeps the number of channels, and the image's sides even."""

    def __init__(self) -> None:
        self.draw = Draw()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, operator: str, *inputs: str | np.ndarray | list[int], **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(np.asarray(x)) for x in inputs]
        self._nodes.append(
            helper.make_node(operator, names, [f"v{len(self._nodes)}"], **attributes)
        )
        return self._nodes[-1].output[0]

    def constant(self, array: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def conv(
        self, x: str, side: int = 3, inputs: int = CHANNELS, outputs: int = CHANNELS, **more: Any
    ) -> str:
        weights = self.draw(outputs, inputs, side, side, scale=inputs**-0.5 / side)
        return self.op("Conv", x, weights, self.draw(outputs), **{"pads": [side // 2] * 4, **more})

    def build(self, outputs: list[str], is_open: bool) -> tuple[onnx.ModelProto, list[dict]]:
        shapes = [(1, CHANNELS, 6, 8), (2, CHANNELS, 10, 4)][: 1 + is_open]
        images = [self.draw(*shape) for shape in shapes]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(
            self._nodes, "net", [describe("x", images)], results, self._constants
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
        return model, [{"x": image} for image in images]


def batch_norm(n: Network, x: str) -> str:
    return n.op("BatchNormalization", x, *n.draw(3, CHANNELS, scale=0.7), abs(n.draw(CHANNELS)) + 1)


def residual(n: Network, x: str) -> str:
    padded = n.op("Pad", x, [0, 0, 2, 1, 0, 0, 0, 1])
    return n.op("Relu", n.op("Add", batch_norm(n, n.conv(padded, pads=[0] * 4)), x))


def shared_batch_norm(n: Network, x: str) -> str:
    y = n.conv(x, 1)
    return n.op("Sub", batch_norm(n, y), y)


def separable(n: Network, x: str) -> str:
    return n.op("HardSwish", n.conv(n.conv(x, inputs=1, group=CHANNELS), 1))


def squeeze_and_excite(n: Network, x: str) -> str:
    return n.op("Mul", n.op("Sigmoid", n.conv(n.op("GlobalAveragePool", x), 1)), x)


def channel_shuffle(n: Network, x: str) -> str:
    shape = n.op("Concat", [0, 2, CHANNELS // 2], n.op("Shape", x, start=2), axis=0)
    turned = n.op("Transpose", n.op("Reshape", x, shape), perm=[0, 2, 1, 3, 4])
    return n.op("Reshape", turned, n.op("Shape", x))


def split_and_join(n: Network, x: str) -> str:
    half = CHANNELS // 2
    first, second = (n.op("Slice", x, [i], [i + half], [1]) for i in (0, half))
    return n.op("Concat", n.conv(second, 3, half, half), first, axis=1)


def pixel_shuffle(n: Network, x: str) -> str:
    small = n.conv(n.op("SpaceToDepth", x, blocksize=2), 1, 4 * CHANNELS, 4 * CHANNELS)
    return n.op("Tanh", n.op("DepthToSpace", small, blocksize=2, mode="CRD"))


def down_and_up(n: Network, x: str) -> str:
    small = n.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    large = n.op("Resize", small, "", np.array([1, 1, 2, 2], np.float32), mode="linear")
    return n.op("Add", x, large)


def transposed(n: Network, x: str) -> str:
    weights = n.draw(CHANNELS, CHANNELS, 3, 3, scale=0.1)
    attributes = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
    return n.op("ConvTranspose", n.conv(x, strides=[2, 2]), weights, **attributes)


def group_norm(n: Network, x: str) -> str:
    grouped = n.op("InstanceNormalization", n.op("Reshape", x, [0, 4, -1]), *n.draw(2, 4))
    return n.op("Mul", n.op("Reshape", grouped, n.op("Shape", x)), n.draw(CHANNELS, 1, 1))


def tokens(n: Network, x: str) -> str:
    rows = n.op("Transpose", n.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    mixed = n.op("MatMul", n.op("Softmax", rows), n.draw(CHANNELS, CHANNELS))
    return n.op(
        "Add", n.op("Reshape", n.op("Transpose", mixed, perm=[0, 2, 1]), n.op("Shape", x)), x
    )


def reductions(n: Network, x: str) -> str:
    y = n.op("Sub", x, n.op("ReduceMean", x, [0, 2]))
    return n.op("Add", n.op("Softmax", y, axis=1), n.op("ReduceMax", y, [1, 3]))


def reflection(n: Network, x: str) -> str:
    padded = n.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    return n.op("AveragePool", padded, kernel_shape=[3, 3])


def swap_sides(n: Network, x: str) -> str:
    return n.op("Transpose", x, perm=[0, 1, 3, 2])


def permute_channels(n: Network, x: str) -> str:
    return n.op("Gather", x, list(range(CHANNELS))[::-1], axis=1)


Block = Callable[[Network, str], str]
# With the steps that each takes.
BLOCKS: dict[Block, int] = {
    residual: 1,
    shared_batch_norm: 1,
    separable: 2,
    squeeze_and_excite: 3,
    channel_shuffle: 1,
    split_and_join: 2,
    down_and_up: 3,
    group_norm: 3,
    tokens: 2,
    permute_channels: 1,
}
OTHERS = [pixel_shuffle, transposed, reductions, reflection, swap_sides]


@pytest.mark.parametrize("block", BLOCKS)
def test_nothing_is_transposed_between_convolutions(quench: Quench, block: Block) -> None:
    n = Network()
    y = n.conv(block(n, n.conv("x")))
    compiled = check_model(quench, *n.build([n.op("Transpose", y, perm=[0, 2, 3, 1])], False))
    assert len(quench.inspect(compiled)["steps"]) == 2 + BLOCKS[block]


@pytest.mark.parametrize("seed", range(40))
def test_any_sequence_of_blocks_agrees_with_onnx_runtime(quench: Quench, seed: int) -> None:
    choose, n = random.Random(seed), Network()
    values = ["x"]
    for block in choose.choices([*BLOCKS, *OTHERS], k=6):
        values.append(block(n, values[-1]))
    outputs = [values[-1], choose.choice(values[1:-1])]
    compiled = check_model(quench, *n.build(outputs, seed % 2 == 0), tolerance=5e-4)
    assert all(step["kernel"] != "reference" for step in quench.inspect(compiled)["steps"])


def rearranged(n: Network, choose: random.Random, x: str, shape: list[int]) -> tuple[str, list]:
    """Applies any one view, reduction or broadcast."""
    axis, like = choose.randrange(len(shape)), np.zeros(shape)
    kind = choose.choice(["turn", "turn", "split", "join", "slice", "scale", "reduce", "concat"])
    if kind == "turn":
        order = choose.sample(range(len(shape)), len(shape))
        return n.op("Transpose", x, perm=order), list(like.transpose(order).shape)
    if kind == "split" and len(shape) < 6:
        part = choose.choice([d for d in range(1, shape[axis] + 1) if shape[axis] % d == 0])
        shape = [*shape[:axis], part, shape[axis] // part, *shape[axis + 1 :]]
        return n.op("Reshape", x, shape), shape
    if kind == "join" and axis > 0:
        shape = [*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :]]
        return n.op("Reshape", x, shape), shape
    if kind == "slice":
        return n.op("Slice", x, [-1], [-999], [axis], [-2]), [
            (size + 1) // 2 if i == axis else size for i, size in enumerate(shape)
        ]
    if kind == "concat":
        joined = n.op("Concat", x, n.op("Tanh", x), axis=axis)
        return joined, list(np.concatenate([like, like], axis).shape)
    if kind == "reduce":
        axes = sorted({axis, choose.randrange(len(shape))})
        return n.op("Sub", x, n.op(choose.choice(["ReduceMean", "ReduceMax"]), x, axes)), shape
    return n.op("Mul", n.draw(*(choose.choice([1, size]) for size in shape)), x), shape


@pytest.mark.parametrize("seed", range(40))
def test_any_views_after_a_convolution_agree_with_onnx_runtime(quench: Quench, seed: int) -> None:
    choose, n = random.Random(seed), Network()
    channels, stride = choose.choice([1, 6, 16]), choose.choice([1, 2, 6])
    x = n.conv("x", outputs=channels, strides=[stride, 2])
    shape = [1, channels, 6 // stride, 4]
    for _ in range(8):
        x, shape = rearranged(n, choose, x, shape)
    check_model(quench, *n.build([x], False))


def test_shared_weights_are_stored_once(quench: Quench) -> None:
    n = Network()
    wide = n.conv("x", 1, outputs=128)
    shared = n.draw(128, 128, 3, 3, scale=0.03)
    name = n.constant(shared)
    twice = n.op("Conv", n.op("Relu", n.op("Conv", wide, name)), name)
    compiled = check_model(quench, *n.build([twice], False))
    assert compiled.stat().st_size < 1.2 * shared.nbytes
