"""How much each class counts for the original model, and whether its repair must keep that."""

import numpy as np

from carscope.estimators import log_of
from carscope.repairing.calibration import corrected
from carscope.repairing.design import RepairDesign
from carscope.repairing.quality import decisions, recall
from carscope.util.arrays import Array

RARE = 0.5  # of the commonest class's examples
MOSTLY = 2 / 3  # of the way to equal classes, in logarithms
LOWEST, FEWEST, INFLATED = 0.2, 10, 1.5  # of the rare classes' examples; as a count; times as many
LOST = 0.5  # of a class's recall
SEEMS_BALANCED = "The original favours its rare classes, as if it was trained with balanced ones."
KEPT = (
    f"{SEEMS_BALANCED} Calibrated to their shares, it would miss most of those that it now finds, "
    "so the repair counts every class alike too. To calibrate it, set repair.balance_classes to "
    "false."
)
DROPPED = (
    f"{SEEMS_BALANCED} The repaired model is calibrated to their shares, and so favours them less. "
    "To count every class alike, set repair.balance_classes to true."
)


def intended_weights(design: RepairDesign, original: Array) -> list[float]:
    """Estimate from its logits how much each class counts for a model that weights them."""
    chances, wanted = _chances_and_labels(design, original)
    weights = np.ones(chances.shape[1])
    for _ in range(50):  # until, weighted by class, its mean probabilities are the labels' shares
        each = wanted @ weights
        weights *= each @ chances / (each @ wanted)
        weights /= weights.mean()
    return weights.tolist()


def seems_balanced(design: RepairDesign, original: Array) -> bool:
    """Whether it acts as if every class had counted alike in training, by weights or by sampling.

    A shortcut that is commoner here than in training also inflates a class, but only in the
    examples that have it. Weights inflate it everywhere, so also where it seems least likely.
    """
    chances, wanted = _chances_and_labels(design, original)
    counts, weights = wanted.sum(axis=0), np.array(intended_weights(design, original))
    rare = counts < RARE * counts.max()
    chance, is_rare = chances[:, rare].sum(axis=1), wanted[:, rare].sum(axis=1) > 0
    lowest = np.sort(chance[is_rare])[: max(int(LOWEST * is_rare.sum()), FEWEST)]
    if len(lowest) < FEWEST:
        return False
    favour, imbalance = (np.log(v[rare].mean() / v[~rare].mean()) for v in (weights, 1 / counts))
    low = chance <= lowest[-1]
    expected, seen = chance[low].sum(), is_rare[low].sum()
    is_inflated = expected >= max(INFLATED * seen, seen + 2 * np.sqrt(seen))
    return bool(is_inflated and favour >= MOSTLY * imbalance)


def needs_balance(design: RepairDesign, original: Array) -> bool:
    """Whether calibrating it to the classes' shares would cost a class most of its recall."""
    mixture = design.mixture
    before, after = (
        decisions(chances, design.kind)
        for chances in (design.probabilities(original), corrected(design, original))
    )
    return any(
        recall(after, mixture, label).value < LOST * recall(before, mixture, label).value
        for label in np.unique(mixture.classes)
    )


def _chances_and_labels(design: RepairDesign, original: Array) -> tuple[Array, Array]:
    chances = np.exp(log_of(design.kind.responses(original[design.at(design.examples)])))
    return chances, np.eye(chances.shape[1])[design.classes[design.examples]]
