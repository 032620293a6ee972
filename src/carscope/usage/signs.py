"""Signs, in the raw inputs, that a comparison of a concept's two sides would mislead."""

import numpy as np

from carscope.usage.contrast import left_over
from carscope.util.arrays import Array

RESAMPLES = 40
CLEAR = 4.5  # standard errors, as an image has thousands of inputs to pass by chance


def causes_class(
    raw: Array, has_concept: Array, level: Array, others: Array, groups: Array, seed: int
) -> bool:
    """Whether balancing classes would make the two sides differ where they were alike.

    Among patients with the same outcome, those with one risk factor have fewer of the others. So
    if the concept is a cause of the class, balancing would cancel most of its effect. ``level``
    holds the classes and the ``others``.
    """
    random, codes = np.random.default_rng(seed), np.unique(groups, return_inverse=True)[1]
    draws = [random.exponential(size=codes.max() + 1)[codes] for _ in range(RESAMPLES)]
    balanced, plain = (
        np.stack([_weights(has_concept, held, draw) for draw in draws]).astype(raw.dtype) @ raw
        for held in (level, others)
    )
    taken = plain - balanced
    by_class = abs(taken.mean(axis=0)) > CLEAR * taken.std(axis=0) + 1e-5 * raw.std(axis=0)
    if not by_class.any():
        return False
    # How much of what balancing takes away must be put back, for most of those inputs to be level.
    ratios, sizes = -balanced[:, by_class] / taken[:, by_class], abs(taken[:, by_class])
    shares = np.quantile(ratios, 0.5, axis=1, weights=sizes, method="inverted_cdf")
    return bool(np.quantile(shares, 0.05) > 0.3 and 0.5 < np.median(shares) < 1.5)


def companion(raw: Array, has_concept: Array, level: Array) -> Array | None:
    """Each example's amount of something that goes with the concept but is no part of it.

    That is a direction which varies much within the sides and differs between them, and without
    which they are still far apart.
    """
    design = np.column_stack([has_concept, level]).astype(raw.dtype)
    fitted = np.linalg.pinv(design, rcond=1e-5) @ raw
    residuals, difference = raw - design @ fitted, fitted[0]
    direction = difference
    for _ in range(2):  # towards the part of the difference that varies most within the sides
        direction = (residuals @ direction) @ residuals
        direction = direction / (np.linalg.norm(direction) or 1)
    rest, amounts = difference - direction * (direction @ difference), raw @ direction
    differs = abs(direction @ difference) > 0.3 * (residuals @ direction).std()
    apart = rest @ rest > 3 * (residuals @ rest).std()
    if differs and apart and left_over(has_concept, np.column_stack([level, amounts])) > 0.2:
        return (amounts - amounts.mean()) / amounts.std()
    return None


def _weights(has_concept: Array, level: Array, weights: Array) -> Array:
    """Those that turn a sum over examples into the sides' difference, with ``level`` held level."""
    root = np.sqrt(weights)
    spare = has_concept - level @ np.linalg.lstsq(level * root[:, None], has_concept * root)[0]
    return weights * spare / (weights * spare @ has_concept or 1)
