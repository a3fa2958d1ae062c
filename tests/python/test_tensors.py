"""Models from ONNX on torch's tensors, which works with any version of PyTorch."""

import onnx
import pytest

import models
import quench
from models import CLASSES, WEIGHTS, samples, snr

torch = pytest.importorskip("torch", reason="PyTorch is not installed; `make test-torch` brings it")

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=on_gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_strided_inputs_and_out(device):
    model, x = quench.compile(models.linear(), target=device, tune="off"), samples(10)
    strided = torch.tensor(x.T.tolist(), device=device, requires_grad=True).T[::2]
    assert snr(model(strided).tolist(), x[::2] @ WEIGHTS) > 100
    y = torch.zeros(5, CLASSES, device=device)
    for _ in range(2):
        assert model.run({"x": strided}, out={"y": y.zero_()})["y"] is y
        assert snr(y.tolist(), x[::2] @ WEIGHTS) > 100
    with pytest.raises(quench.InputError, match='output "y"'):
        model.run({"x": strided}, out={"y": y[:4]})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("element_type", "dtype"),
    [(onnx.TensorProto.BFLOAT16, torch.bfloat16), (onnx.TensorProto.FLOAT16, torch.float16)],
)
def test_halves_come_back_as_they_went(element_type, dtype, device):
    model = quench.compile(models.identity(element_type, 2), target=device, tune="off")
    x = torch.randn(3, 5).to(device, dtype)
    y = model(x)
    assert (y.dtype, y.device, y.tolist()) == (dtype, x.device, x.tolist())


def test_a_pytorch_too_old_to_export_is_told_the_version_needed(monkeypatch):
    if models.torch_version() >= (2, 6):
        monkeypatch.setattr(torch, "__version__", "2.1.0")
    with pytest.raises(quench.UnsupportedError, match=r"needs PyTorch 2\.6 or later, and this is"):
        quench.compile(torch.nn.Linear(2, 2), torch.zeros(2))


@on_gpu
def test_work_goes_into_the_current_stream():
    model = quench.compile(models.linear(), target="cuda", tune="off")
    x = torch.tensor(samples(8), device="cuda")
    for factor in range(1, 6):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            y = model(x * factor).cpu()
        assert snr(y, factor * samples(8) @ WEIGHTS) > 100


@on_gpu
def test_a_bad_index_is_raised_by_wait_or_by_a_later_call():
    model = quench.compile(models.language_model(samples(10)), target="cuda", tune="off")
    bad = torch.tensor([[3, 77]], device="cuda")
    for later in (model.wait, lambda: model(bad % 10)):
        model(bad)
        torch.cuda.synchronize()
        with pytest.raises(quench.InputError, match="77"):
            later()
