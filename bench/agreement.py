"""Whether two runs of a float model gave the same outputs, up to rounding."""

import math

import numpy as np

from accuracy import snr_db
from samples import Tensors

# Rounding in float32 leaves about 90 dB on the most sensitive of the models.
MINIMUM_SNR_DB = 70
# Two detections are the same if they have one label and no corner differs by more pixels.
SAME_BOX_PIXELS = 0.1
# A detection whose score or overlap is within rounding of a threshold may be in only one run.
MINIMUM_SHARE_PAIRED = 0.97


class DisagreementError(Exception):
    pass


def check_agreement(reference: Tensors, outputs: Tensors, *, detects: bool) -> float:
    """The lowest SNR of the float outputs. Raises if it is too low, or if any integer differs."""
    if set(outputs) != set(reference):
        raise DisagreementError(f"the outputs are {sorted(outputs)}, not {sorted(reference)}")
    if detects:
        reference, outputs = _pair_detections(reference, outputs)
    lowest = math.inf
    for name, expected in reference.items():
        actual = outputs[name]
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            raise DisagreementError(
                f'"{name}" is {actual.dtype}{list(actual.shape)}, '
                f"not {expected.dtype}{list(expected.shape)}"
            )
        if expected.dtype.kind == "f":
            snr = snr_db(expected, actual, None)
            if not snr >= MINIMUM_SNR_DB:  # also if it is NaN
                raise DisagreementError(f'"{name}" has an SNR of {snr:.1f} dB')
            lowest = min(lowest, snr)
        elif wrong := np.count_nonzero(actual != expected):
            raise DisagreementError(f'"{name}" differs in {wrong} of {expected.size} elements')
    return lowest


def _pair_detections(reference: Tensors, outputs: Tensors) -> tuple[Tensors, Tensors]:
    """The detections that are in both runs, in the reference's order."""
    counts = (len(reference["labels"]), len(outputs["labels"]))
    if outputs["boxes"].shape != (counts[1], 4) or outputs["scores"].shape != (counts[1],):
        raise DisagreementError("the boxes, scores and labels differ in number")
    if np.any(np.diff(outputs["scores"]) > 0):
        raise DisagreementError("the detections are not in order of score")
    distances = np.abs(reference["boxes"][:, np.newaxis] - outputs["boxes"]).max(axis=-1)
    same_label = reference["labels"][:, np.newaxis] == outputs["labels"]
    # After suppression, no two boxes of one label are close enough to pair with the same box.
    in_reference, in_outputs = np.nonzero(same_label & (distances <= SAME_BOX_PIXELS))
    paired = len(set(in_reference))
    if paired < MINIMUM_SHARE_PAIRED * max(counts):
        raise DisagreementError(
            f"{paired} of {counts[1]} detections are among the {counts[0]} expected"
        )
    return (
        {name: tensor[in_reference] for name, tensor in reference.items()},
        {name: tensor[in_outputs] for name, tensor in outputs.items()},
    )
