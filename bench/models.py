"""The models that are quantized and compared: their ONNX files, and their samples."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import data_sets
import pretrained_models
from data_sets import IMAGE_SIZE, TOKENS
from environment import cache_folder, progress, staged
from exporting import Export, exported_file
from samples import Split

# "dynamo" and "legacy" are PyTorch's two exporters. "eager" is the legacy one with attention
# as plain products, not scaled_dot_product_attention. "ready" is a file that others published.
EXPORTERS = ("dynamo", "legacy", "eager", "ready")

VIT = "google/vit-base-patch16-224"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT_INPUTS = ("input_ids", "attention_mask")
MINILM_INPUTS = (*DISTILBERT_INPUTS, "token_type_ids")

# From the data folder to an ONNX file, which is made first if it is missing.
OnnxFile = Callable[[Path], Path]


@dataclass(frozen=True)
class Encoder:
    """What ONNX Runtime's transformer optimizer asks about a model."""

    model_type: str
    heads: int
    width: int


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    files: Mapping[str, OnnxFile]  # by exporter; quench reads the first unless told otherwise
    # The file that the peers read: the one that ONNX Runtime's optimizer fuses best. It finds no
    # attention in "dynamo" or "legacy" files, nor in any file of ViT.
    peer_exporter: str
    read_samples: Callable[[Path], Split]
    is_classifier: bool = False
    has_attention: bool = True
    encoder: Encoder | None = None
    # The input that is 0 at the padded positions of the outputs.
    output_mask: str | None = None

    def exporter_or_default(self, exporter: str | None) -> str:
        return exporter or next(iter(self.files))


def _example_inputs(names: tuple[str, ...]) -> dict[str, Any]:
    """Two samples, one padded: tracing would freeze a batch of one and drop a mask of all ones."""
    import torch

    if "input_ids" not in names:
        return {names[0]: torch.zeros(2, 3, IMAGE_SIZE, IMAGE_SIZE)}
    inputs = {name: torch.zeros(2, TOKENS, dtype=torch.int64) for name in names}
    inputs["attention_mask"][0] = 1
    inputs["attention_mask"][1, : TOKENS // 2] = 1
    return inputs


def _encoder_files(
    name: str, repository: str, auto_class: str, inputs: tuple[str, ...], output: str
) -> dict[str, OnnxFile]:
    """With an open batch and token count."""

    def describe(exporter: str) -> Export:
        import transformers

        model = getattr(transformers, auto_class).from_pretrained(
            repository, attn_implementation="eager" if exporter == "eager" else "sdpa"
        )
        axes = {0: "batch", 1: "tokens"} if "input_ids" in inputs else {0: "batch"}
        return Export(
            model,
            lambda **tensors: model(**tensors)[output],
            examples=_example_inputs(inputs),
            open_axes=dict.fromkeys(inputs, axes),
            outputs=(output,),
        )

    def file(exporter: str, _: Path) -> Path:
        return exported_file(name, exporter, partial(describe, exporter))

    return {exporter: partial(file, exporter) for exporter in EXPORTERS if exporter != "ready"}


def _published_minilm(_: Path) -> Path:
    path = cache_folder("models") / "minilm.ready.onnx"
    if not path.exists():
        from huggingface_hub import hf_hub_download

        progress(f"making {path}")
        with staged(path) as target:
            shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), target)
    return path


MODELS = {
    model.name: model
    for model in (
        Model(
            name="resnet50",
            title="ResNet-50",
            files={"dynamo": pretrained_models.resnet_file},
            peer_exporter="dynamo",
            read_samples=partial(data_sets.labelled_photos, pretrained_models.RESNET),
            is_classifier=True,
            has_attention=False,
        ),
        Model(
            name="vit",
            title="ViT-B/16",
            files=_encoder_files(
                "vit", VIT, "AutoModelForImageClassification", ("pixel_values",), "logits"
            ),
            peer_exporter="legacy",
            read_samples=partial(data_sets.labelled_photos, VIT),
            is_classifier=True,
            encoder=Encoder("vit", heads=12, width=768),
        ),
        Model(
            name="distilbert",
            title="DistilBERT",
            files=_encoder_files(
                "distilbert",
                DISTILBERT,
                "AutoModelForSequenceClassification",
                DISTILBERT_INPUTS,
                "logits",
            ),
            peer_exporter="eager",
            read_samples=partial(data_sets.labelled_sentences, DISTILBERT, DISTILBERT_INPUTS),
            is_classifier=True,
            encoder=Encoder("bert", heads=12, width=768),
        ),
        Model(
            name="minilm",
            title="MiniLM",
            files=_encoder_files("minilm", MINILM, "AutoModel", MINILM_INPUTS, "last_hidden_state")
            | {"ready": _published_minilm},
            peer_exporter="ready",
            read_samples=partial(data_sets.labelled_sentences, MINILM, MINILM_INPUTS),
            encoder=Encoder("bert", heads=12, width=384),
            output_mask="attention_mask",
        ),
        Model(
            name="detr",
            title="DETR",
            files={"dynamo": pretrained_models.detr_file},
            peer_exporter="dynamo",
            read_samples=data_sets.detr_scenes,
        ),
        Model(
            name="fastestdet",
            title="FastestDet",
            files={"ready": lambda data: data / "onnx_wild" / "fastestdet" / "model.onnx"},
            peer_exporter="ready",
            read_samples=data_sets.fastestdet_scenes,
            has_attention=False,
        ),
    )
}
