"""Trained models from Hugging Face: how each is exported, and what it is run on."""

from pathlib import Path

import numpy as np

from exporting import Export, exported_file
from float_model import FloatModel
from media import IMAGENET, SAMPLE_RATE, images, sentences, speech, transcripts
from samples import Tensors

RESNET = "microsoft/resnet-50"
DETR = "facebook/detr-resnet-50"
WHISPER = "openai/whisper-tiny"
T5 = "google-t5/t5-small"
WAV2VEC2 = "facebook/wav2vec2-base-960h"

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


def _resnet() -> Export:
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(RESNET)
    return Export(
        model,
        lambda **inputs: model(**inputs).logits,
        examples={"pixel_values": torch.zeros(2, 3, 224, 256)},
        open_axes={"pixel_values": IMAGE_AXES},
        outputs=("logits",),
    )


def resnet_file(_: Path) -> Path:
    return exported_file("resnet50", "dynamo", _resnet)


def classifier_inputs(data: Path, case: int) -> Tensors:
    batch = ((1, 224, 224), (2, 160, 200))[case]
    return {"pixel_values": images(data / "photos", case, batch, IMAGENET)}


def _detr() -> Export:
    import torch
    import transformers

    model = transformers.AutoModelForObjectDetection.from_pretrained(DETR)
    mask = torch.ones(2, 224, 256, dtype=torch.int64)
    mask[1, :, 128:] = 0
    return Export(
        model,
        lambda **inputs: model(**inputs)[:2],
        examples={"pixel_values": torch.zeros(2, 3, 224, 256), "pixel_mask": mask},
        open_axes={"pixel_values": IMAGE_AXES, "pixel_mask": {0: "batch", 1: "height", 2: "width"}},
        outputs=("logits", "pred_boxes"),
    )


def detr_file(_: Path) -> Path:
    return exported_file("detr", "dynamo", _detr)


def _detr_inputs(data: Path, case: int) -> Tensors:
    """The second photograph of a batch is padded on the right."""
    batch = ((1, 320, 416), (2, 250, 300))[case]
    mask = np.ones(batch, dtype=np.int64)
    mask[1:, :, 220:] = 0
    pixels = images(data / "coco", 3 + case, batch, IMAGENET)
    return {"pixel_values": np.where(mask[:, np.newaxis], pixels, 0), "pixel_mask": mask}


def _whisper() -> Export:
    """The encoder, and the decoder over a whole transcript. The audio is always 30 seconds."""
    import torch
    import transformers

    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    return Export(
        model,
        lambda **inputs: model(**inputs, use_cache=False).logits,
        examples={
            "input_features": torch.zeros(2, 80, 3000),
            "decoder_input_ids": torch.zeros(2, 7, dtype=torch.int64),
        },
        open_axes={"input_features": {0: "batch"}, "decoder_input_ids": {0: "batch", 1: "tokens"}},
        outputs=("logits",),
    )


def _whisper_inputs(data: Path, case: int) -> Tensors:
    import transformers

    count, tokens = ((1, 16), (2, 9))[case]
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    clips = list(speech(data, 1 + case, count, 6 * SAMPLE_RATE))
    features = processor.feature_extractor(clips, sampling_rate=SAMPLE_RATE, return_tensors="np")
    texts = transcripts(data, 1 + case, count)
    text = processor.tokenizer(texts, padding="max_length", truncation=True, max_length=tokens)
    return {
        "input_features": features["input_features"],
        "decoder_input_ids": np.array(text["input_ids"], dtype=np.int64),
    }


def _t5() -> Export:
    """The encoder, and the decoder over a whole target."""
    import torch
    import transformers

    model = transformers.T5ForConditionalGeneration.from_pretrained(T5)
    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[1, 8:] = 0
    source_axes = {0: "batch", 1: "tokens"}
    return Export(
        model,
        lambda **inputs: model(**inputs, use_cache=False).logits,
        examples={
            "input_ids": torch.zeros_like(mask),
            "attention_mask": mask,
            "decoder_input_ids": torch.zeros(2, 7, dtype=torch.int64),
        },
        open_axes={
            "input_ids": source_axes,
            "attention_mask": source_axes,
            "decoder_input_ids": {0: "batch", 1: "target_tokens"},
        },
        outputs=("logits",),
    )


def _t5_inputs(data: Path, case: int) -> Tensors:
    import transformers

    count, tokens, target_tokens = ((1, 64, 32), (3, 37, 11))[case]
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    texts = [f"summarize: {sentence}" for sentence in sentences(data, 1 + case, count)]
    encoded = tokenizer(texts, padding="max_length", truncation=True, max_length=tokens)
    inputs = {x: np.array(encoded[x], dtype=np.int64) for x in ("input_ids", "attention_mask")}
    target = inputs["input_ids"][:, 1 : 1 + target_tokens].copy()
    target[:, 0] = tokenizer.pad_token_id  # with which T5 starts to decode
    return inputs | {"decoder_input_ids": target}


def _wav2vec2() -> Export:
    import torch
    import transformers

    model = transformers.AutoModelForCTC.from_pretrained(WAV2VEC2)
    return Export(
        model,
        lambda **inputs: model(**inputs).logits,
        examples={"input_values": torch.zeros(2, SAMPLE_RATE)},
        open_axes={"input_values": {0: "batch", 1: "samples"}},
        outputs=("logits",),
    )


def _wav2vec2_inputs(data: Path, case: int) -> Tensors:
    count, length = ((1, 2 * SAMPLE_RATE), (2, 19000))[case]
    clips = speech(data, case, count, length)
    centred = clips - clips.mean(axis=1, keepdims=True)
    return {"input_values": centred / centred.std(axis=1, keepdims=True)}


PRETRAINED_MODELS = (
    FloatModel("resnet50", resnet_file, classifier_inputs, openvino=True),
    FloatModel("detr", detr_file, _detr_inputs),
    FloatModel(
        "whisper_tiny",
        lambda _: exported_file("whisper_tiny", "dynamo", _whisper),
        _whisper_inputs,
        optimizer_type="bart",
    ),
    FloatModel(
        "t5_small",
        lambda _: exported_file("t5_small", "dynamo", _t5),
        _t5_inputs,
        optimizer_type="t5",
    ),
    FloatModel(
        "wav2vec2",
        lambda _: exported_file("wav2vec2", "dynamo", _wav2vec2),
        _wav2vec2_inputs,
        optimizer_type="bert",
    ),
)
