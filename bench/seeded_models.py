"""Architectures with seeded random weights: how each is exported, and what it is run on."""

# mypy: disable-error-code="import-not-found"

from pathlib import Path
from typing import Any

import numpy as np

from exporting import Export, exported_file
from float_model import FloatModel
from media import UNIT, images, noise
from pretrained_models import IMAGE_AXES, classifier_inputs
from samples import Tensors

BIGBIRD_TOKENS = 832
BIGBIRD_VOCABULARY = 50358
UNET_CONTEXT_WIDTH = 256


def settle_batch_norms(network: Any) -> None:
    """Gives each the statistics of its input. Without them, activations vanish or explode."""
    import torch

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.normal_(layer.bias, std=0.1)
    # Like a photograph, this has large patches and fine grain.
    patches = torch.nn.functional.interpolate(torch.randn(8, 3, 4, 4), size=128, mode="bilinear")
    with torch.no_grad():
        network.train()(1.5 * patches + 0.5 * torch.randn_like(patches))
    network.eval()


def _mobilenet() -> Export:
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v3_large()
    settle_batch_norms(model)
    return Export(
        model,
        lambda pixel_values: model(pixel_values),
        examples={"pixel_values": torch.zeros(2, 3, 224, 256)},
        open_axes={"pixel_values": IMAGE_AXES},
        outputs=("logits",),
    )


def _fcos() -> Export:
    """One image of any size, which the model resizes, to detections after suppression."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.detection.fcos_resnet50_fpn(
        weights_backbone=None, min_size=256, max_size=384
    )
    with torch.no_grad():
        # Small residual branches, as training leaves them. Large ones magnify every rounding error.
        for layer in model.modules():
            if isinstance(layer, torchvision.models.resnet.Bottleneck):
                layer.bn3.weight.fill_(0.2)
        # As initialized, no score passes the threshold, and no box is large enough to overlap.
        model.head.classification_head.cls_logits.weight.mul_(2.2)
        model.head.regression_head.bbox_reg.bias.fill_(3.0)
    settle_batch_norms(model.backbone)

    def detect(image: Any) -> Any:
        (found,) = model([image])
        return found["boxes"], found["scores"], found["labels"]

    return Export(
        model,
        detect,
        examples={"image": torch.rand(3, 300, 400)},
        open_axes={"image": {1: "height", 2: "width"}},
        outputs=("boxes", "scores", "labels"),
    )


def _fcos_inputs(data: Path, case: int) -> Tensors:
    batch = ((1, 480, 640), (1, 333, 300))[case]
    return {"image": images(data / "coco", 3 + case, batch, UNIT)[0]}


def _bigbird() -> Export:
    """Two of the base model's twelve layers. The attention pattern fixes the token count."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.BigBirdConfig(
        attention_type="block_sparse", num_hidden_layers=2, vocab_size=BIGBIRD_VOCABULARY
    )
    model = transformers.BigBirdModel(config, add_pooling_layer=False)
    mask = torch.ones(2, BIGBIRD_TOKENS, dtype=torch.int64)
    mask[1, BIGBIRD_TOKENS // 2 :] = 0
    return Export(
        model,
        lambda **inputs: model(**inputs).last_hidden_state,
        examples={"input_ids": torch.ones_like(mask), "attention_mask": mask},
        open_axes={"input_ids": {0: "batch"}, "attention_mask": {0: "batch"}},
        outputs=("last_hidden_state",),
    )


def _bigbird_inputs(_: Path, case: int) -> Tensors:
    """The second sequence of a batch is padded."""
    shape = (1 + case, BIGBIRD_TOKENS)
    mask = np.ones(shape, dtype=np.int64)
    mask[1:, 700:] = 0
    tokens = np.random.default_rng(case).integers(1, BIGBIRD_VOCABULARY, shape)
    return {"input_ids": tokens * mask, "attention_mask": mask}


def _unet() -> Export:
    """Stable Diffusion's kind of denoiser, with three narrow levels."""
    import diffusers
    import torch

    torch.manual_seed(0)
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(64, 128, 256),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        attention_head_dim=4,
        cross_attention_dim=UNET_CONTEXT_WIDTH,
    )
    return Export(
        model,
        lambda **inputs: model(**inputs).sample,
        examples={
            "sample": torch.zeros(2, 4, 24, 32),
            "timestep": torch.zeros(2, dtype=torch.int64),
            "encoder_hidden_states": torch.zeros(2, 7, UNET_CONTEXT_WIDTH),
        },
        open_axes={
            "sample": IMAGE_AXES,
            "timestep": {0: "batch"},
            "encoder_hidden_states": {0: "batch", 1: "tokens"},
        },
        outputs=("noise",),
    )


def _unet_inputs(_: Path, case: int) -> Tensors:
    batch, height, width, tokens = ((1, 32, 32, 77), (2, 16, 24, 20))[case]
    return {
        "sample": noise(case, (batch, 4, height, width)),
        "timestep": np.array([500, 20][:batch], dtype=np.int64),
        "encoder_hidden_states": noise(case + 2, (batch, tokens, UNET_CONTEXT_WIDTH)),
    }


SEEDED_MODELS = (
    FloatModel(
        "mobilenet_v3",
        lambda _: exported_file("mobilenet_v3", "dynamo", _mobilenet),
        classifier_inputs,
        openvino=True,
    ),
    FloatModel("unet", lambda _: exported_file("unet", "dynamo", _unet), _unet_inputs),
    # The current exporter fails on these two.
    FloatModel(
        "fcos", lambda _: exported_file("fcos", "legacy", _fcos), _fcos_inputs, detects=True
    ),
    FloatModel(
        "bigbird",
        lambda _: exported_file("bigbird", "legacy", _bigbird),
        _bigbird_inputs,
        optimizer_type="bert",
    ),
)
