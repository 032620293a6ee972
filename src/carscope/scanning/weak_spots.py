"""Slices of the examples on which the model is clearly worse than on the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from carscope.effects.adjustment import Adjustment, residuals
from carscope.scanning.candidates import Slice
from carscope.scanning.subject import Scanned
from carscope.util.arrays import Array

WORSE, MARGIN, MANY_TIMES = 1.25, 0.05, 2  # a ratio of errors, with a gap in their rate; or this
PROMISING, BEYOND = 2.5, 2  # standard errors, by itself and beside the slices before it
OVERLAPPING = 0.5  # the share of two slices' examples that both have
MOST_EACH, FEWEST, LARGEST = 5, 15, 0.8  # slices for a measure; examples; a share of them
MOST_CLASSES, MOST_MERGED = 4, 5  # that are measured one by one; names
COLUMNS = [
    *("weak_spot", "measure", "label", "examples", "share", "error", "error_elsewhere"),
    *("gap", "gap_low", "gap_high", "q_value", "subject", "also"),
]


@dataclass(frozen=True, eq=False)
class ErrorMeasure:
    name: str
    label: str  # the class that it is about, if any
    applies: Array  # to each example or not
    errors: Array


@dataclass(eq=False)
class Spot:
    where: Slice
    measure: ErrorMeasure
    also: list[str] = field(default_factory=list)


def weak_spots(scanned: Scanned, slices: Sequence[Slice]) -> tuple[pd.DataFrame, list[Array]]:
    """Choose slices on one half and test them on the other. Also return the members of each."""
    spots = [spot for measure in _measures(scanned) for spot in _chosen(scanned, slices, measure)]
    tested = {spot: record for spot in spots if (record := _tested(scanned, spot))}
    table = pd.DataFrame([*tested.values()], columns=[*COLUMNS, "p_value"])
    table["q_value"] = false_discovery_control([*table["p_value"]]) if tested else []
    holds = table["q_value"] <= scanned.outputs.level
    holds &= _is_worse(table["error"], table["error_elsewhere"], scanned.kind.has_classes)
    # The errors that would go if it were like the rest, as a share of all the errors.
    excess = table["gap"] * table["share"]
    order = (excess / (table["error_elsewhere"] + excess))[holds].sort_values(ascending=False).index
    members = [[*tested][place].where.members for place in order]
    return table.loc[order, COLUMNS].reset_index(drop=True), members


def _measures(scanned: Scanned) -> Iterator[ErrorMeasure]:
    known, kind, outputs = scanned.labelled, scanned.kind, scanned.outputs
    if not known.any():
        return
    if not kind.has_classes:
        for place, name in enumerate(outputs.dataset.classes[:MOST_CLASSES]):
            yield ErrorMeasure(
                "mean absolute error",
                name,
                known,
                abs(scanned.responses - scanned.labels)[:, place],
            )
        return
    everyone = np.arange(len(scanned))
    yield ErrorMeasure("error rate", "", known, 1 - outputs.correct(everyone, everyone))
    predicted, actual = kind.predictions(scanned.logits), scanned.labels == 1
    sizes = actual.sum(axis=0)
    # The error rate of two classes is mostly that of the commoner.
    places = [int(sizes.argmin())] if kind.exclusive and len(sizes) == 2 else range(len(sizes))
    for place in places if len(places) <= MOST_CLASSES else ():
        name, is_wrong = outputs.dataset.classes[place], 1.0 * (predicted != actual)[:, place]
        yield ErrorMeasure("missed", name, actual[:, place], is_wrong)
        yield ErrorMeasure("false alarms", name, known & predicted[:, place], is_wrong)


def _chosen(scanned: Scanned, slices: Sequence[Slice], measure: ErrorMeasure) -> list[Spot]:
    """Take the clearest slice, and then each time the one that is worst beyond those before it."""
    rows = scanned.proposing[measure.applies[scanned.proposing]]
    if not slices or len(rows) < 2 * FEWEST:
        return []
    has, errors = np.array([some.members[rows] for some in slices]), measure.errors[rows]
    scores = _scores(has, errors, scanned.kind.has_classes)
    order = [n for n in np.argsort(-scores, kind="stable") if scores[n] >= PROMISING]
    terms, spots = [np.ones(len(rows))], list[Spot]()
    while order and len(spots) < MOST_EACH:
        rest = residuals(np.vstack([errors, has[order]]).T, np.column_stack(terms))
        beyond = (
            rest[:, 0] @ rest[:, 1:] / (np.linalg.norm(rest[:, 1:], axis=0) * errors.std() + 1e-9)
        )
        if beyond.max() < BEYOND:
            break
        subject = slices[best := order[beyond.argmax()]].subject
        shared = (has & has[best]).sum(axis=1) / (has | has[best]).sum(axis=1)
        merged = [
            n
            for n in order
            if shared[n] >= OVERLAPPING or (shared[n] and slices[n].subject == subject)
        ]
        names = {
            slices[n].subject: slices[n].name for n in merged[::-1] if slices[n].subject != subject
        }
        spots.append(Spot(slices[best], measure, [*names.values()][::-1][:MOST_MERGED]))
        order, terms = [n for n in order if n not in merged], [*terms, has[best]]
    return spots


def _scores(has: Array, errors: Array, are_rates: bool) -> Array:
    """Count the standard errors by which each slice is worse, if it is so by enough."""
    sizes, count = has.sum(axis=1), len(errors)
    inside = has @ errors / sizes.clip(1)
    outside = (errors.sum() - has @ errors) / (count - sizes).clip(1)
    noise = errors.std() * np.sqrt(1 / sizes.clip(1) + 1 / (count - sizes).clip(1)) + 1e-300
    counts = (sizes >= FEWEST) & (sizes <= LARGEST * count) & _is_worse(inside, outside, are_rates)
    return np.where(counts, (inside - outside) / noise, 0)


def _is_worse(inside: Any, outside: Any, are_rates: bool) -> Any:
    if not are_rates:
        return inside > WORSE * outside
    gap = inside - outside
    is_wide = (gap >= 2 * MARGIN) | (inside > MANY_TIMES * outside)
    return is_wide | ((gap >= MARGIN) & (inside >= WORSE * outside))


def _tested(scanned: Scanned, spot: Spot) -> dict[str, Any] | None:
    measure, members = spot.measure, spot.where.members
    rows = scanned.testing[measure.applies[scanned.testing]]
    if not scanned.can_compare(members, rows):
        return None
    has, errors, outputs = members[rows], measure.errors[rows], scanned.outputs
    plain = Adjustment(has, outputs.dataset.groups[rows], [], np.empty((len(rows), 0)), [])
    gap = plain.estimate(errors[:, None], outputs.level, errors.std(keepdims=True))
    return {
        "weak_spot": spot.where.name,
        "measure": measure.name,
        "label": measure.label,
        "examples": int(has.sum()),
        "share": has.mean(),
        "error": errors[has].mean(),
        "error_elsewhere": errors[~has].mean(),
        "gap": gap.effect[0],
        "gap_low": gap.low[0],
        "gap_high": gap.high[0],
        "p_value": gap.p_value[0],
        "subject": spot.where.subject,
        "also": "; ".join(spot.also),
    }
