"""The models of the GPU comparison. Their weights are random, so nothing is downloaded.

As a script, `cuda_models.py MODEL SIZE FOLDER` writes one's ONNX file, samples and float outputs.
"""

# mypy: disable-error-code="import-not-found"

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from exporting import Export, write_onnx
from media import noise
from samples import Tensor, save_tensors
from seeded_models import settle_batch_norms

INPUT = "input"
OUTPUT = "output"
# Larger batches repeat them, so that every row can be checked at little cost.
SAMPLES = 8
VOCABULARY = 30522


@dataclass(frozen=True)
class Size:
    image_side: int
    tokens: int
    encoder: dict[str, int]  # what differs from the base models' configuration
    resnet_blocks: tuple[int, ...]


SIZES = {
    "full": Size(224, 128, {}, (3, 4, 6, 3)),
    "tiny": Size(
        32,
        16,
        {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 2},
        (1, 1, 1, 1),
    ),
}


@dataclass(frozen=True)
class CudaModel:
    title: str
    make_module: Callable[[Size], Any]
    make_samples: Callable[[Size, int], Tensor]  # from a seed
    is_convolutional: bool = False

    def module(self, size: Size) -> Any:
        import torch

        torch.manual_seed(0)
        return self.make_module(size).eval()


@dataclass(frozen=True)
class ModelFiles:
    folder: Path

    @property
    def onnx(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def calibration(self) -> Path:
        return self.folder / "calibration.npz"

    @property
    def evaluation(self) -> Path:
        """Both the input and the float model's output."""
        return self.folder / "evaluation.npz"


def _encoder_settings(size: Size) -> dict[str, Any]:
    """Under torch.compile, "sdpa" gets a mask of all ones, which rules out flash attention.

    An implementation of another name gets no mask.
    """
    import transformers

    registry = transformers.AttentionInterface
    registry.register("unmasked", registry()["sdpa"])
    return {"attn_implementation": "unmasked", **size.encoder}


def _with_random_vectors(model: Any) -> Any:
    """Biases start as zeros and gains as ones, which a compiler would drop."""
    import torch

    with torch.no_grad():
        for vector in (x for x in model.parameters() if x.ndim == 1):
            vector += 0.02 * torch.randn_like(vector)
    return model


def _vit(size: Size) -> Any:
    import transformers

    settings = _encoder_settings(size)
    config = transformers.ViTConfig(num_labels=1000, image_size=size.image_side, **settings)
    return _with_random_vectors(transformers.ViTForImageClassification(config))


def _bert(size: Size) -> Any:
    import transformers

    config = transformers.BertConfig(vocab_size=VOCABULARY, **_encoder_settings(size))
    return _with_random_vectors(transformers.BertModel(config, add_pooling_layer=False))


def _resnet(size: Size) -> Any:
    from torchvision.models import resnet

    model = resnet.ResNet(resnet.Bottleneck, size.resnet_blocks)
    settle_batch_norms(model)
    return model


def _images(size: Size, seed: int) -> Tensor:
    return noise(seed, (SAMPLES, 3, size.image_side, size.image_side))


def _token_ids(size: Size, seed: int) -> Tensor:
    """Without a mask, which would keep PyTorch from its fastest attention."""
    return np.random.default_rng(seed).integers(1, VOCABULARY, (SAMPLES, size.tokens))


MODELS = {
    "vit": CudaModel("ViT-B/16", _vit, _images),
    "bert": CudaModel("BERT-base", _bert, _token_ids),
    "resnet50": CudaModel("ResNet-50", _resnet, _images, is_convolutional=True),
}


def first_output(result: Any) -> Any:
    return result[0] if isinstance(result, dict) else result


def repeated(samples: Tensor, batch: int) -> Tensor:
    return np.resize(samples, (batch, *samples.shape[1:]))


def write_files(model: CudaModel, size: Size, files: ModelFiles) -> None:
    import torch

    module = model.module(size)
    samples = model.make_samples(size, 0)
    export = Export(
        module,
        lambda **inputs: first_output(module(inputs[INPUT])),
        examples={INPUT: torch.from_numpy(samples[:2])},
        open_axes={INPUT: {0: "batch"}},
        outputs=(OUTPUT,),
    )
    with torch.no_grad():
        outputs = first_output(module(torch.from_numpy(samples))).numpy()
    save_tensors(files.evaluation, {INPUT: samples, OUTPUT: outputs})
    save_tensors(files.calibration, {INPUT: model.make_samples(size, 1)})
    write_onnx(export, "legacy", files.onnx)


if __name__ == "__main__":
    model_name, size_name, folder = sys.argv[1:]
    write_files(MODELS[model_name], SIZES[size_name], ModelFiles(Path(folder)))
