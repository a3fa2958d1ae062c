"""How far a contender's outputs are from the float reference, and from the labels."""

import math

import numpy as np

from samples import Tensor


def snr_db(reference: Tensor, outputs: Tensor, token_mask: Tensor | None) -> float:
    """10 log10(sum of reference^2 / sum of error^2) over real tokens; infinite if equal."""
    if outputs.shape != reference.shape:
        raise ValueError(f"outputs have shape {outputs.shape}, the reference {reference.shape}")
    if token_mask is not None:
        reference, outputs = reference[token_mask != 0], outputs[token_mask != 0]
    signal = reference.astype(np.float64)
    noise = float(np.square(outputs - signal).sum())
    if noise == 0:
        return math.inf
    return 10 * (math.log10(np.square(signal).sum()) - math.log10(noise))


def top1_accuracy(logits: Tensor, labels: Tensor) -> float:
    return float(np.mean(logits.argmax(axis=-1) == labels))
