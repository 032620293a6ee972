"""Tying what a user gave in Python to the audited examples, as one of the kinds of concept."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.by_edit import ByEdit
from carscope.concepts.by_observation import ByObservation
from carscope.concepts.by_pairs import ByPairs
from carscope.concepts.concept import Concept, ScanMembers
from carscope.concepts.definition import BY_SCAN, Definition, Premise, Side
from carscope.concepts.values import as_category
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.examples.per_example import per_example
from carscope.util.arrays import Array, as_numpy


def define(
    name: str,
    concept: Any,
    data: Examples,
    read: Callable[[Any, str], Examples],
    *,
    whole: bool = False,
) -> Definition:
    """``read`` makes a source of the examples that it is given, under a name for messages."""
    if not isinstance(concept, Concept):
        if as_category(concept, data) is None and _mask(concept, name, data) is None:
            raise InputError(
                f"Concept {name!r} must be a carscope.Concept(positives, negatives), an edit "
                "such as carscope.Concept(add=function), or a boolean mask over the inputs."
            )
        concept = Concept(concept)
    if not isinstance(concept.causes_label, bool | np.bool_ | None):
        raise InputError(f"causes_label of concept {name!r} must be True, False or None.")
    edits = concept.edits(data, whole=whole)
    if bool(edits) == (concept.positives is not None) or (edits and concept.negatives is not None):
        raise InputError(
            f"Concept {name!r} needs either examples, or add or remove. Give one kind."
        )
    if edits:
        _refuse_extras(name, concept)
        return ByEdit.of(data, edits, name, "Made by editing the audited examples")
    premise: Premise = None if concept.causes_label is None else bool(concept.causes_label)
    if premise is None and isinstance(concept, ScanMembers):
        premise = BY_SCAN
    return replace(_by_examples(name, concept, data, read), causes_label=premise)


def _by_examples(
    name: str, concept: Concept, data: Examples, read: Callable[[Any, str], Examples]
) -> Definition:
    alone = concept.negatives is None and not concept.paired
    if alone and (cells := as_category(concept.positives, data)) is not None:
        _refuse_extras(name, concept)
        return ByObservation.of_category(data, cells, name, "A category of the audited examples")
    mask = _mask(concept.positives, name, data)
    if mask is not None and alone:
        _refuse_extras(name, concept)
        return ByObservation.of_mask(data, mask, "Marked among the audited examples")

    given = {"positives": concept.positives, "negatives": concept.negatives}
    sides = []
    for role, examples in given.items():
        if (mask := _mask(examples, name, data)) is not None:
            _refuse_extras(name, concept)
            sides.append(Side(data, np.flatnonzero(mask == 1)))
        elif examples is not None or role == "positives":
            sides.append(Side.whole(read(examples, f"{name} {role}")))
    counts = [len(side.places) for side in sides]
    groups, labels = (
        _by_side(
            getattr(concept, what), counts, concept.paired, f"{what} of concept {name!r}", complete
        )
        for what, complete in {"groups": True, "labels": False}.items()
    )
    sides = [
        side
        if side.source is data
        else Side.whole(replace(side.source, groups=ids, labels=classes))
        for side, ids, classes in zip(sides, groups, labels, strict=True)
    ]
    kind = ByPairs if concept.paired else ByObservation
    return kind(sides[0], sides[1] if sides[1:] else None, "Given as examples")


def _mask(values: Any, name: str, data: Examples) -> Array | None:
    """A mask as 1, 0 and NaN, or None if these are examples."""
    values = as_numpy(values)
    if isinstance(values, list) and values and isinstance(values[0], bool | int | np.generic):
        values = np.array(values)
    if not isinstance(values, np.ndarray | pd.Series) or values.ndim != 1:
        return None
    series = pd.Series(values)
    if any(isinstance(value, str) for value in series.dropna().head(1)):
        return None
    if len(series) != len(data) or not series.dropna().isin([0, 1]).all():
        raise InputError(
            f"A mask for concept {name!r} needs True or False for each of the "
            f"{len(data):,} inputs. To give rows by number, pass inputs[rows]."
        )
    return series.astype("Float64").to_numpy(np.float64, na_value=np.nan)


def _refuse_extras(name: str, concept: Concept) -> None:
    if concept.groups is not None or concept.labels is not None:
        raise InputError(
            f"Concept {name!r} uses the audit's own inputs. Pass their groups and labels to audit."
        )


def _by_side(values: Any, counts: list[int], paired: bool, what: str, complete: bool) -> list[Any]:
    if values is None:
        return [None] * len(counts)
    if isinstance(values, tuple | list) and len(values) == len(counts) and np.ndim(values[0]):
        sides = zip(values, counts, strict=True)
        return [per_example(side, count, what, complete=complete) for side, count in sides]
    if paired and np.ndim(values) and len(values) == counts[0]:
        return [per_example(values, counts[0], what, complete=complete)] * len(counts)
    return np.split(per_example(values, sum(counts), what, complete=complete), counts[:-1])
