"""quench.compile on PyTorch modules, against eager."""

import collections
import dataclasses
import itertools
import pickle

import pytest

import quench
from models import snr, torch_that_exports

torch = torch_that_exports()
nn = torch.nn

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Result:
    scores: torch.Tensor
    pair: Pair
    extras: dict
    loss: None = None


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 32)
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(32, 20))

    def forward(self, tokens, weights=None, *, sides=(), gain=1.0):
        scores = self.head(self.table(tokens)) * weights[..., None] * gain + sides[0] - sides[1]
        return Result(scores, Pair(scores.amin(1), scores.amax(1)), {"all": [tokens + 1, 3]})


def nested_inputs(batch, tokens):
    sides = [torch.randn(batch, 1, 20), torch.randn(batch, 1, 20)]
    return torch.randint(50, (batch, tokens)), torch.rand(batch, tokens), sides


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_calls_and_results_keep_their_structure_at_any_batch_and_length():
    module = Nested()
    tokens, weights, sides = nested_inputs(1, 9)
    model = quench.compile(
        module, (tokens,), example_kwargs={"weights": weights, "sides": sides, "gain": 2.0}
    )
    assert module.training
    assert [(x.name, x.shape) for x in model.inputs[:2]] == [
        ("tokens", ("batch", "tokens")),
        ("weights", ("batch", "tokens")),
    ]
    assert [y.name for y in model.outputs] == ["scores", "pair.low", "pair.high", "extras.all.0"]
    assert "head.1" in [name for step in model.steps() for name in step.modules]
    for size in [(1, 1), (5, 33)]:
        tokens, weights, sides = nested_inputs(*size)
        got = pickle.loads(pickle.dumps(model))(tokens, weights, sides=sides, gain=2.0)
        expected = module.eval()(tokens, weights, sides=sides, gain=2.0)
        assert (type(got), type(got.pair), got.loss) == (Result, Pair, None)
        torch.testing.assert_close(
            [got.scores, got.pair, got.extras], [expected.scores, expected.pair, expected.extras]
        )
    for other in ({"gain": 3.0}, {}):
        with pytest.raises(quench.InputError, match="compiled with gain=2"):
            model(tokens, weights, sides=sides, **other)


def test_weights_are_copies_and_strided_inputs_and_out_work():
    module, x = nn.Sequential(nn.Embedding(300, 16), nn.Linear(16, 400)), torch.randint(300, (6, 4))
    model = quench.compile(module, x)
    expected = module(x.T).detach()
    for parameter in module.parameters():
        parameter.data.zero_()
    y = torch.empty_like(expected)
    assert model.run({"input": x.T}, out={"output": y})["output"] is y
    torch.testing.assert_close(y, expected)


@pytest.mark.parametrize("form", ["loader", "dataset", "loop", "closure"])
def test_attention_modules_calibrate_and_quantize_every_projection(form):
    module = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
    data = torch.utils.data.TensorDataset(torch.randn(12, 10, 64), torch.zeros(12))
    loader = torch.utils.data.DataLoader(data, 5)
    calib = {
        "loader": loader,
        "dataset": data,
        "loop": lambda model: [model(x) for x, _ in loader],
        "closure": lambda: [module(src=x) for x, _ in loader],
    }[form]
    x = torch.randn(2, 10, 64)
    model = quench.compile(module, x, quant="int8-static", calib=calib, tune="off")
    assert (model.report.calibration_samples, model.report.weighted_share) == (12, 1)
    assert 30 < snr(model(x), module(x).detach()) < 70


@pytest.mark.parametrize("how", ["bfloat16", "float16", "autocast"])
def test_half_models_give_eagers_types(how):
    module = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.Flatten(), nn.Linear(576, 9)
    ).eval()
    x = torch.randn(2, 3, 8, 8)
    exact = module(x).detach()
    if how != "autocast":
        module, x = module.to(getattr(torch, how)), x.to(getattr(torch, how))
    with torch.autocast("cpu", enabled=how == "autocast"):
        y = quench.compile(module, x)(x)
        assert y.dtype == module(x).dtype
    assert 35 < snr(y.float(), exact) < 75


def test_an_exported_program_keeps_its_open_sizes():
    module, x = nn.Linear(8, 3), torch.randn(7, 8)
    program = torch.export.export(module, (x[:4],), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.testing.assert_close(quench.compile(program)(x), module(x))


def test_the_older_exporter_takes_what_the_newer_cannot():
    class Branching(nn.Module):
        def forward(self, x, unused):
            return x.sin() if x.abs().sum() >= 0 else x

    x = torch.randn(3, 4)
    with pytest.warns(quench.QuenchWarning, match="traced"):
        model = quench.compile(Branching(), (x, x))
    torch.testing.assert_close(model(-x, x), -x.sin())


def test_what_cannot_be_compiled_is_refused_with_the_reason():
    class Counting(nn.Module):
        def forward(self, x):
            return x.add_(1) * 2

    x = torch.zeros(3)
    with pytest.raises(quench.UnsupportedError, match="in place"):
        quench.compile(Counting(), x)
    assert not x.any()
    with pytest.raises(quench.UsageError, match="example inputs"):
        quench.compile(Counting())


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(4, 4), function

    def forward(self, x):
        return self.function(self.layer(x))


BRANCHES = {
    "none": lambda y: y.softmax(1),
    "crop": lambda y: y[:, -8:] if y.shape[1] > 8 else y,
    "multiple": lambda y: y + 1 if y.shape[1] % 4 else y,
    "root": lambda y: y / int(y.shape[1] ** 0.5),
    "one sample": lambda y: y + 1 if y.shape[0] == 1 else y,
    "two sizes": lambda y: y + 1 if y.shape[0] < y.shape[1] else y,
    "squeeze": lambda y: y.squeeze(),
    "size as a result": lambda y: (y, y.shape[1]),
}


@pytest.mark.filterwarnings("ignore:the module's code depends")
@pytest.mark.parametrize("example", [(1, 8), (3, 5)])
@pytest.mark.parametrize("name", BRANCHES)
def test_code_that_branches_on_a_size_gives_eagers_result_or_is_refused(name, example):
    module = Calling(BRANCHES[name])
    model = quench.compile(module, torch.randn(*example, 4), tune="off")
    for size in itertools.product([1, 2, 3, 9], [1, 4, 5, 6, 8, 12, 17]):
        x = torch.randn(*size, 4)
        try:
            torch.testing.assert_close(model(x), module(x))
        except quench.InputError:
            assert size != example
            assert name != "none"


def test_one_sample_after_the_tokens_leaves_the_batch_open():
    module = nn.TransformerEncoderLayer(16, 2, 32).eval()
    model, x = quench.compile(module, torch.randn(5, 1, 16), tune="off"), torch.randn(7, 3, 16)
    torch.testing.assert_close(model(x), module(x))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_a_query_whose_keys_are_all_masked_gives_zeros_in_one_step(dtype):
    class Attention(nn.Module):
        def forward(self, x, mask):
            return nn.functional.scaled_dot_product_attention(x, x, x, mask)

    x, visible = torch.randn(2, 2, 5, 8), torch.ones(5, 5).tril(-1)
    mask = visible.bool() if dtype == torch.bool else visible.log()
    model = quench.compile(Attention(), (x, mask), tune="off")
    torch.testing.assert_close(model(x, mask), Attention()(x, mask))
    assert "attention" in [step.ops for step in model.steps()]
