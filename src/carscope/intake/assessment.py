"""Measuring a user's model's accuracy, which also reveals classes in the wrong order."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from carscope.errors import InputError
from carscope.examples.dataset import AuditDataset
from carscope.outputs.kinds import OutputKind
from carscope.util.arrays import Array
from carscope.util.wording import listed

MISMATCH = 0.2  # accuracy that another order of the classes would add
LITTLE_MASS = 0.1  # of a language model's probability, on average


def little_mass(mass: float) -> list[str]:
    note = (
        f"The choices hold only {mass:.2%} of the model's probability, so it would mostly write "
        "something else. Check their leading spaces and capitals, and how the prompts end."
    )
    return [note] * (mass < LITTLE_MASS)


def assess(
    dataset: AuditDataset, kind: OutputKind, logits: Array, order_assumed: bool
) -> tuple[dict[str, float], list[str]]:
    """Figures by name, and notes."""
    labels = dataset.labels[dataset.scored]
    known = np.isfinite(labels).all(axis=1)
    if not known.any():
        return {}, []
    labels, logits = labels[known].astype(np.float64), logits[known]
    if not kind.has_classes:
        error, spread = ((logits - labels) ** 2).mean(), labels.var(axis=0).mean()
        fit = {"r2": float(1 - error / spread)} if spread else {}
        return {"rmse": float(np.sqrt(error)), **fit}, []
    predicted = kind.predictions(logits)
    if not kind.exclusive:
        return {"accuracy": float((predicted == (labels == 1)).mean())}, []
    confusion = labels.T @ predicted / len(labels)
    accuracy = float(np.mean(predicted.argmax(axis=1) == labels.argmax(axis=1)))
    by_label, by_output = linear_sum_assignment(confusion, maximize=True)
    best = confusion[by_label, by_output].sum()
    # With few examples a class, some order always looks better.
    if best - accuracy < MISMATCH + np.sqrt(labels.any(axis=0).sum() / len(labels)):
        chance = confusion.sum(axis=0) @ confusion.sum(axis=1)
        doubt = (
            f"The model gets {accuracy:.0%} of the labels right, about as guessing would. "
            "Check the labels, the weights and the preprocessing."
        )
        return {"accuracy": accuracy}, [doubt] if accuracy - chance < 0.1 * (1 - chance) else []
    order = listed(repr(dataset.classes[label]) for label in np.argsort(by_output))
    message = (
        f"The model gets {accuracy:.0%} of the labels right, and would get {best:.0%} if its "
        f"outputs were {order}. Check the labels, and list the model's order in classes."
    )
    if order_assumed:
        raise InputError(message)
    return {"accuracy": accuracy}, [message]
