"""How far a contender's outputs are from the float reference, and from the labels."""

import math
from dataclasses import dataclass

import numpy as np

from samples import Tensor

# Standard deviations to each side of a 95% interval.
Z = 1.96


@dataclass(frozen=True)
class Estimate:
    """A share of the samples, with its 95% interval."""

    value: float
    low: float
    high: float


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


def top1_accuracy(logits: Tensor, labels: Tensor) -> Estimate:
    """With Wilson's score interval."""
    count = len(labels)
    share = float(np.mean(logits.argmax(axis=-1) == labels))
    centre = (count * share + Z**2 / 2) / (count + Z**2)
    reach = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4) / (count + Z**2)
    return Estimate(share, centre - reach, centre + reach)


def top1_drop(reference: Tensor, logits: Tensor, labels: Tensor) -> Estimate:
    """The reference's accuracy less this one's, with Agresti and Min's interval for pairs.

    Only samples on which the two disagree widen it, so it is far narrower than either accuracy's.
    """
    was_right, is_right = (x.argmax(axis=-1) == labels for x in (reference, logits))
    lost = int(np.sum(was_right & ~is_right))
    gained = int(np.sum(is_right & ~was_right))
    count = len(labels) + 2  # half a sample is added to each of the four cases
    centre = (lost - gained) / count
    reach = Z * math.sqrt(lost + gained + 1 - (lost - gained) ** 2 / count) / count
    return Estimate((lost - gained) / len(labels), centre - reach, centre + reach)
