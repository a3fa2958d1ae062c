"""torch.compile(backend="quench"), against eager."""

import warnings

import pytest

import quench
from models import snr, torch_that_exports

torch = torch_that_exports()
nn = torch.nn


pytestmark = pytest.mark.usefixtures("fresh_torch")


def compiled(function, **options):
    return torch.compile(
        function, backend="quench", options={"strict": True, "tune": "off", **options}
    )


def fake_quantized(x):
    scales, zeros = torch.tensor([0.1, 0.02, 0.5, 0.3]), torch.tensor([0, 3, -9, 100]).int()
    return torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -128, 127)


FUNCTIONS = {
    "concat": lambda x, y: torch.cat([x + y, y]).sin(),
    "variance": lambda x, _: torch.var(x.double(), dim=1, correction=2, keepdim=True),
    "diagonals": lambda x, y: (torch.diag(x, 1), torch.diag(y[0], -1)),
    "softmax": lambda x, y: (x * 50).softmax(0) + y.log_softmax(-1),
    "fake quantization": lambda x, _: fake_quantized(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_match_eager(name):
    x, y = torch.randn(4, 6), torch.randn(4, 6)
    torch.testing.assert_close(compiled(FUNCTIONS[name])(x, y), FUNCTIONS[name](x, y))


def test_graph_breaks_and_changing_shapes():
    def function(x, count):
        y = x.reshape(x.shape[0] * 2, -1).cos() * count
        rows = y.shape[0]
        if y.sum() > 0:
            return y / rows
        return y - rows

    fast = compiled(function)
    for rows, count in [(2, 1), (5, 1), (9, -2), (1, 3), (4, -2)]:
        x = torch.rand(rows, 6)
        torch.testing.assert_close(fast(x, count), function(x, count))


def test_each_module_and_each_checkpoint_gets_its_own_weights():
    def make():
        module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
        module[1].running_mean.normal_()
        return module

    first, second, x = make(), make(), torch.randn(2, 3, 9, 9)
    fast = compiled(first)
    torch.testing.assert_close(fast(x), first(x))
    torch.testing.assert_close(compiled(second)(x), second(x))
    first.load_state_dict(second.state_dict())
    torch.testing.assert_close(fast(x), second(x))


def test_options_reach_the_compiler():
    module, x = nn.MultiheadAttention(64, 4, batch_first=True).eval(), torch.randn(1, 9, 64)
    assert 25 < snr(compiled(module, quant="int8")(x, x, x)[0], module(x, x, x)[0]) < 60
    with pytest.raises(Exception, match='no option "quantize"'):
        compiled(lambda x: x + 1, quantize="int8")(x)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w: (x * w).sum(), "gradients"),
        (lambda x, _: x.add_(1) * 2, "in place"),
        (lambda x, _: torch.special.airy_ai(x), "airy_ai"),
    ],
)
def test_a_graph_that_cannot_be_taken_runs_in_pytorch_with_one_warning(function, reason):
    weight = nn.Parameter(torch.ones(3))
    fast = compiled(function, strict=False)
    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            mine, theirs = torch.arange(3.0), torch.arange(3.0)
            got, expected = fast(mine, weight), function(theirs, weight)
            torch.testing.assert_close((got, mine), (expected, theirs))
            assert got.requires_grad == expected.requires_grad
    (message,) = [str(w.message) for w in caught if w.category is quench.QuenchWarning]
    assert reason in message
    torch.compiler.reset()
    with torch.enable_grad(), pytest.raises(quench.UnsupportedError, match=reason):
        compiled(function)(torch.arange(3.0), weight)


def test_views_and_strides_last_across_a_graph_break():
    layer = nn.Linear(4, 4)

    def function(x):
        y = layer(x)
        first, _ = y.chunk(2, dim=2)
        turned, scaled = y.transpose(1, 2), x.transpose(0, 1) * 2
        torch._dynamo.graph_break()
        first.zero_()
        return y + 1, turned.transpose(1, 2).view(-1, 4), scaled.transpose(0, 1).view(-1)

    fast = compiled(function, strict=False)
    for rows in (2, 3, 5):
        x = torch.randn(rows, 3, 4)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*in place")
            warnings.filterwarnings("error", "(?!.*in place)", quench.QuenchWarning)
            torch.testing.assert_close(fast(x), function(x))


def test_weights_that_change_behind_pytorchs_back_are_noticed():
    module, x = nn.Linear(8, 8), torch.randn(2, 8)
    fast = compiled(module)
    fast(x)
    module.weight.data.mul_(2)
    torch.testing.assert_close(fast(x), module(x))


@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
def test_the_fast_path_of_an_encoder_layer(settings):
    module = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **settings).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) > torch.tensor([[4], [2]])
    causal = torch.ones(5, 5).triu(1).bool()
    for masks in ({}, {"src_key_padding_mask": padding}, {"src_mask": causal}):
        torch.testing.assert_close(compiled(module)(x, **masks), module(x, **masks))
