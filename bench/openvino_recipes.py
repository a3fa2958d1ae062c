"""OpenVINO's files, in float and as NNCF quantizes them."""

from typing import Any

import numpy as np

from contender import MAX_DROP_POINTS, Job, labels_beside
from samples import load_tensors, one_by_one


def converted(job: Job) -> None:
    _save(_read(job), job)


def int8(job: Job) -> None:
    import nncf

    # The mixed preset gives activations a zero point. It is the default only for transformers.
    _quantize(job, preset=nncf.QuantizationPreset.MIXED)


def fp8(job: Job) -> None:
    import nncf

    _quantize(job, mode=nncf.QuantizationMode.FP8_E4M3)


def int8_weights(job: Job) -> None:
    import nncf

    _save(nncf.compress_weights(_read(job)), job)


def accuracy_aware(job: Job) -> None:
    import nncf

    samples = one_by_one(load_tensors(job.calibration))
    labelled = list(zip(samples, np.load(labels_beside(job.calibration)), strict=True))
    dataset = nncf.Dataset(labelled, lambda item: item[0])

    def accuracy(model: Any, items: Any) -> float:
        return float(np.mean([model(sample)[0].argmax() == label for sample, label in items]))

    quantized = nncf.quantize_with_accuracy_control(
        _read(job),
        calibration_dataset=dataset,
        validation_dataset=dataset,
        validation_fn=accuracy,
        max_drop=MAX_DROP_POINTS / 100,
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER if job.model.has_attention else None,
    )
    _save(quantized, job)


def _quantize(job: Job, **options: Any) -> None:
    import nncf

    samples = one_by_one(load_tensors(job.calibration))
    quantized = nncf.quantize(
        _read(job),
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER if job.model.has_attention else None,
        **options,
    )
    _save(quantized, job)


def _read(job: Job) -> Any:
    import openvino

    model = openvino.Core().read_model(job.source)
    if job.fixes_sizes:
        sample = load_tensors(job.calibration, 1)
        model.reshape({name: list(tensor.shape) for name, tensor in sample.items()})
    return model


def _save(model: Any, job: Job) -> None:
    import openvino

    openvino.save_model(model, job.target, compress_to_fp16=False)
