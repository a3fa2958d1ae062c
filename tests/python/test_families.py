"""Models of many families, with seeded weights, against eager."""

import pytest

import quench
from models import snr, torch_that_exports

torch = torch_that_exports()
reason = "it is not installed; `make test-torch` brings it"
timm, torchvision, transformers = (
    pytest.importorskip(name, reason=f"{name}: {reason}")
    for name in ("timm", "torchvision", "transformers")
)

TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def from_timm(name, side, **settings):
    module = timm.create_model(name, **settings)
    # Those that start as zeros would hide the layers ahead of them.
    for parameter in module.parameters():
        parameter += 0.02 * torch.randn_like(parameter)
    return module, {"x": torch.randn(2, 3, side, side)}


def text(batch=2, tokens=12):
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[-1, tokens // 2 :] = 0
    return {"input_ids": torch.randint(3, 99, (batch, tokens)), "attention_mask": mask}


def from_transformers(family, inputs, **settings):
    config = transformers.AutoConfig.for_model(family, use_cache=False, **settings)
    return transformers.AutoModel.from_config(config), inputs


def unet():
    diffusers = pytest.importorskip("diffusers", reason=f"diffusers: {reason}")
    module = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=24,
    )
    return module, {
        "sample": torch.randn(2, 4, 16, 16),
        "timestep": torch.tensor([10, 500]),
        "encoder_hidden_states": torch.randn(2, 7, 24),
    }


def whisper():
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 20}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    inputs = {"input_features": torch.randn(2, 80, 40), "decoder_input_ids": text()["input_ids"]}
    return from_transformers("whisper", inputs, **sizes, **heads)


FAMILIES = {
    "resnet": lambda: from_timm("resnet10t", 64),
    "efficientnet": lambda: from_timm("test_efficientnet", 64),
    "convnext": lambda: from_timm("test_convnext", 64),
    "swin": lambda: from_timm(
        "swin_tiny_patch4_window7_224", 56, img_size=56, depths=(2, 2), num_heads=(3, 6)
    ),
    "mixer": lambda: from_timm("resmlp_12_224", 32, img_size=32),
    "bert": lambda: from_transformers("bert", text(), intermediate_size=64, **TEXT),
    "gpt2": lambda: from_transformers("gpt2", text(), **TEXT),
    "llama": lambda: from_transformers(
        "llama", text(), intermediate_size=64, num_key_value_heads=2, **TEXT
    ),
    "t5": lambda: from_transformers(
        "t5", text() | {"decoder_input_ids": text(2, 5)["input_ids"]}, d_ff=64, **TEXT
    ),
    "whisper": whisper,
    "unet": unet,
}


pytestmark = pytest.mark.usefixtures("fresh_torch")


def first_of(result):
    return result if isinstance(result, torch.Tensor) else result[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_torch_compile_matches_eager_in_strict_mode(family):
    module, inputs = FAMILIES[family]()
    fast = torch.compile(module.eval(), backend="quench", options={"strict": True, "tune": "off"})
    assert snr(first_of(fast(**inputs)), first_of(module(**inputs))) > 80


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_hugging_face_outputs_keep_their_class_at_other_sizes(family):
    module, inputs = FAMILIES[family]()
    model = quench.compile(module.eval(), inputs, tune="off")
    other = text(3, 21)
    got, expected = model(**other), module(**other)
    assert (type(got), got.keys()) == (type(expected), expected.keys())
    assert snr(got.last_hidden_state, expected.last_hidden_state) > 80


def test_fcos_goes_through_the_older_exporter():
    settings = {"num_classes": 3, "min_size": 64, "max_size": 64, "detections_per_img": 10}
    module = torchvision.models.detection.fcos_resnet50_fpn(
        weights_backbone=None, score_thresh=0, **settings
    ).eval()
    with pytest.warns(quench.QuenchWarning, match="traced"):
        model = quench.compile(module, ([torch.rand(3, 64, 64)],), tune="off")
    images = [torch.rand(3, 64, 64)]
    torch.testing.assert_close(model(images), module(images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torchvisions_vit_in_int8_by_both_routes(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    module = torchvision.models.vit_b_16().eval().to(device)
    torch.nn.init.normal_(module.heads.head.weight, std=0.02)
    x = torch.randn(1, 3, 224, 224, device=device)
    # The form of int8, and so its SNR, would otherwise follow the machine.
    options = {"quant": "int8", "tune": "off", "target": "cpu:dot" if device == "cpu" else "cuda"}
    model = quench.compile(module, x, **options)
    assert model.report.quantized_products == model.report.products
    assert model.report.weighted_share == 1
    fast = torch.compile(module, backend="quench", options={"strict": True, **options})
    expected, direct = module(x).cpu(), model(x).cpu()
    assert 25 < snr(direct, expected) < 50
    assert snr(fast(x).cpu(), expected) == pytest.approx(snr(direct, expected), abs=1.5)
