"""The benchmarked models, and their ONNX files with a dynamic batch and token count."""

import shutil
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from environment import cache_folder, progress, staged

# "dynamo" and "legacy" are PyTorch's two exporters. "eager" is the legacy one with attention
# as plain products, not scaled_dot_product_attention. "ready" is a file that others published.
EXPORTERS = ("dynamo", "legacy", "eager", "ready")
TOKENS = 64
IMAGE_SIZE = 224


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    repository: str
    auto_class: str
    inputs: tuple[str, ...]
    output: str
    heads: int
    width: int
    # The file that the peers read: the one that ONNX Runtime's optimizer fuses best. It finds no
    # attention in "dynamo" or "legacy" files, nor in any file of ViT.
    peer_exporter: str
    ready_repository: str | None = None

    @property
    def reads_text(self) -> bool:
        return "input_ids" in self.inputs

    @property
    def is_classifier(self) -> bool:
        return self.output == "logits"

    @property
    def exporters(self) -> tuple[str, ...]:
        return tuple(x for x in EXPORTERS if x != "ready" or self.ready_repository)


MODELS = {
    model.name: model
    for model in (
        Model(
            name="vit",
            title="ViT-B/16",
            repository="google/vit-base-patch16-224",
            auto_class="AutoModelForImageClassification",
            inputs=("pixel_values",),
            output="logits",
            heads=12,
            width=768,
            peer_exporter="legacy",
        ),
        Model(
            name="distilbert",
            title="DistilBERT",
            repository="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            auto_class="AutoModelForSequenceClassification",
            inputs=("input_ids", "attention_mask"),
            output="logits",
            heads=12,
            width=768,
            peer_exporter="eager",
        ),
        Model(
            name="minilm",
            title="MiniLM",
            repository="sentence-transformers/all-MiniLM-L6-v2",
            auto_class="AutoModel",
            inputs=("input_ids", "attention_mask", "token_type_ids"),
            output="last_hidden_state",
            heads=12,
            width=384,
            peer_exporter="ready",
            ready_repository="Xenova/all-MiniLM-L6-v2",
        ),
    )
}


def onnx_file(model: Model, exporter: str) -> Path:
    """The model's cached ONNX file, made first if it is missing."""
    path = cache_folder("models") / f"{model.name}.{exporter}.onnx"
    if not path.exists():
        progress(f"making {path}")
        # The exporters report on standard output, which belongs to the tables.
        with staged(path) as target, redirect_stdout(sys.stderr):
            if exporter == "ready":
                _download(model, target)
            else:
                _export(model, exporter, target)
    return path


def _download(model: Model, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    assert model.ready_repository is not None
    shutil.copyfile(hf_hub_download(model.ready_repository, "onnx/model.onnx"), target)


def _export(model: Model, exporter: str, target: Path) -> None:
    import torch
    import transformers

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, model.auto_class).from_pretrained(
                model.repository, attn_implementation="eager" if exporter == "eager" else "sdpa"
            )

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(model.inputs, inputs, strict=True)))[model.output]

    axes = {0: "batch", 1: "tokens"} if model.reads_text else {0: "batch"}
    options: dict[str, Any]
    if exporter == "dynamo":
        symbols = {axis: torch.export.Dim(name) for axis, name in axes.items()}
        options = {"dynamo": True, "dynamic_shapes": {"inputs": (symbols,) * len(model.inputs)}}
    else:
        dynamic_axes = dict.fromkeys(model.inputs, axes)
        dynamic_axes[model.output] = {0: "batch"} if model.is_classifier else axes
        options = {"dynamo": False, "dynamic_axes": dynamic_axes, "opset_version": 17}

    with torch.no_grad():
        torch.onnx.export(
            OneOutput().eval(),
            _example_inputs(model),
            target,
            input_names=list(model.inputs),
            output_names=[model.output],
            **options,
        )


def _example_inputs(model: Model) -> tuple[Any, ...]:
    """Two samples, one padded: tracing would freeze a batch of one and drop a mask of all ones."""
    import torch

    if not model.reads_text:
        return (torch.zeros(2, 3, IMAGE_SIZE, IMAGE_SIZE),)
    inputs = {name: torch.zeros(2, TOKENS, dtype=torch.int64) for name in model.inputs}
    inputs["attention_mask"][0] = 1
    inputs["attention_mask"][1, : TOKENS // 2] = 1
    return tuple(inputs.values())
