"""Matching labels, as users write them, to a model's outputs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError, unknown
from carscope.examples.registry import ExampleRegistry
from carscope.models.base import Model
from carscope.models.settings import is_reordering
from carscope.outputs.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, OutputKind
from carscope.util.arrays import Array
from carscope.util.names import distinct
from carscope.util.spelling import NO, YES, canonical, folded
from carscope.util.wording import listed

UNLABELLED = "leave the labels out (in a spec, label: none) to use the model's predictions"


@dataclass(frozen=True)
class Labels:
    classes: tuple[str, ...]
    matrix: Array  # as ``AuditDataset.labels``
    order_assumed: bool = False


def infer_kind(given: Sequence[Any], outputs: int, squash: str | None) -> OutputKind:
    """From the labels where there are any, and otherwise from how the model ends."""
    known = known_labels(given)
    if not known:
        if outputs == 1 and squash is None:
            raise InputError(
                "The model has one output and there are no labels, so it could be a logit or a "
                "quantity. Set task to classification or regression."
            )
        return MULTILABEL if squash == "sigmoid" and outputs > 1 else CLASSIFICATION
    if isinstance(known[0], frozenset):
        return MULTILABEL
    if any(isinstance(label, str) for label in known):
        return CLASSIFICATION
    values = _numbers(known)
    levels = np.unique(values[np.isfinite(values)])
    if values.shape[1] == 1:
        if outputs > 1 and squash == "sigmoid":
            return MULTILABEL
        return REGRESSION if outputs == 1 and len(levels) > 2 else CLASSIFICATION
    if not np.isin(levels, [0, 1]).all():
        return REGRESSION
    one_hot = (values.sum(axis=1) == 1).all() and squash != "sigmoid"
    return CLASSIFICATION if one_hot else MULTILABEL


def interpret(registry: ExampleRegistry, model: Model, outputs: int) -> Labels:
    """Match each row's label to the outputs. Those of unread rows help to name the classes."""
    given, everywhere, kind = registry.labels, registry.data.labels, model.kind
    width, columns = kind.class_count(outputs), distinct([*model.settings.label_columns])
    names, listed_by_data = model.classes(width), distinct([*registry.data.classes])
    if names and len(names) != width:
        raise InputError(
            f"classes has {len(names)} names, but the model has {width}. Give one for each, in "
            "the order of its outputs."
        )
    numbered = ("output",) if width == 1 else tuple(map(str, range(width)))
    matrix = np.full((len(given), width), np.nan, dtype=np.float32)
    rows = [row for row, label in enumerate(given) if not _missing(label)]
    known = [given[row] for row in rows]
    if not rows:
        fitting = [each for each in (columns, listed_by_data) if len(each) == width]
        return Labels(tuple(names or next(iter(fitting), numbered)), matrix)
    if isinstance(known[0], frozenset):
        return _from_sets(given, {label for some in known for label in some}, names, kind, width)
    if not kind.has_classes or np.size(known[0]) > 1 or width == 1:
        values, order = _columns(known, kind, width), [*range(width)]
        if len(columns) == width:
            places = _places(dict(enumerate(columns)), width, names, width, "The labels' columns")
            order = sorted(places, key=places.__getitem__)
            names = (model.settings.classes and names) or [columns[column] for column in order]
        matrix[rows] = values[:, order]
        return Labels(tuple(names) or numbered, matrix)

    known = [np.ravel(label)[0] if np.ndim(label) else label for label in known]
    places = {}
    numbers = {label for label in known if not isinstance(label, str)}
    if numbers and numbers <= {*range(len(listed_by_data))}:
        used = {int(label): listed_by_data[int(label)] for label in numbers}
        places = _places(used, len(listed_by_data), names, width, "The dataset's classes")
        known, everywhere = [places.get(label, label) for label in known], None
        # Numbers sorted as text would be mistaken for positions.
        if (
            not names
            and len(listed_by_data) == width
            and not any(map(str.isdecimal, listed_by_data))
        ):
            names = listed_by_data
    whole = known if everywhere is None else [*known, *pd.Series(everywhere.ravel()).dropna()]
    spellings = Counter(whole)
    assumed = not names and any(isinstance(label, str) for label in spellings)
    classes = _sorted_names(spellings, width) if assumed else tuple(names) or numbered
    indices = {place: place for place in places.values() if place < width}
    if unplaced := [label for label in spellings if label not in indices]:
        indices |= _indices(unplaced, classes)
    matrix[rows] = np.array([indices[label] for label in known])[:, None] == np.arange(width)
    return Labels(classes, matrix, assumed)


def _from_sets(
    given: Sequence[Any], used: set[Any], names: Sequence[str], kind: OutputKind, width: int
) -> Labels:
    """Read labels that are a set of classes for each example."""
    if kind.exclusive or not kind.has_classes:
        raise InputError("The labels list several classes an example. Set task to multilabel.")
    assumed = not names and any(isinstance(label, str) for label in used)
    classes = (
        _sorted_names(Counter(used), width) if assumed else (*names,) or (*map(str, range(width)),)
    )
    indices = _indices([*used], classes) if used else {}
    matrix = np.full((len(given), width), np.nan, dtype=np.float32)
    for row, some in enumerate(given):
        if not _missing(some):
            matrix[row] = np.isin(np.arange(width), [indices[label] for label in some])
    return Labels(classes, matrix, assumed)


def _places(
    named: dict[int, str], count: int, classes: Sequence[str], width: int, what: str
) -> dict[int, int]:
    """The model's output for each of some of the data's ``count`` classes, by name if possible."""
    outputs = {folded(name): place for place, name in enumerate(classes)}
    outputs |= {name: place for place, name in enumerate(classes)}
    places = {n: outputs.get(name, outputs.get(folded(name), -1)) for n, name in named.items()}
    if -1 not in places.values():
        return places
    in_order = [named.get(place, "") for place in range(count)]
    if count >= width and not is_reordering(in_order, classes):
        return {place: place for place in named}
    known = f"{listed(map(repr, classes))}" if classes else f"{width} classes"
    raise InputError(
        f"{what} are {listed(repr(named[n]) for n in sorted(named))}, and the model has {known}, "
        "so it is not known which is which. List all the model's in classes, in the order of its "
        "outputs and as the data spells them."
    )


def _indices(labels: list[Any], classes: Sequence[str]) -> dict[Any, int]:
    # The index 1 is not the class called "yes", but a column's "Y" is.
    numeric = not any(isinstance(label, str) for label in labels)
    by_name = {
        canonical(name): index
        for index, name in enumerate(classes)
        if not (numeric and folded(name) in YES + NO)
    }
    by_number = {str(n): n for n in range(len(classes))}
    exact = {name: index for index, name in enumerate(classes)}
    readings = [
        {label: exact.get(label, known[canonical(label)]) for label in labels}
        for known in (by_name, by_number)
        if all(canonical(label) in known for label in labels)
    ]
    if numeric and readings and readings[0] != readings[-1]:
        raise InputError(
            "The labels could be the numbers in classes, or positions in that list. Give the "
            "labels as positions from 0, and name the classes in words."
        )
    if readings:
        return readings[0]
    if words := [w for w in labels if isinstance(w, str) and canonical(w) not in by_name]:
        if namesakes := [
            c for n, c in enumerate(classes) if folded(c) == f"{folded(words[0])} ({n})"
        ]:
            raise InputError(
                f"Several classes are called {words[0]!r}. Write that label as one of "
                f"{listed(map(repr, namesakes))}, or give the labels as positions from 0."
            )
        raise InputError(
            f"{unknown('class', words[0], classes, where=' among the labels')} Correct the label "
            f"or classes, or {UNLABELLED}."
        )
    raise InputError(
        f"The labels run from {min(labels):g} to {max(labels):g}, but the model has "
        f"{len(classes)} classes. Number them from 0, or list them in classes, in the order of the "
        "model's outputs. If they are quantities, set task to regression."
    )


def _sorted_names(spellings: Counter[Any], width: int) -> tuple[str, ...]:
    """In the order that ImageFolder and LabelEncoder give them, each in its commonest spelling."""
    commonest = {canonical(label): str(label) for label, _ in reversed(spellings.most_common())}
    if len(commonest) != width:
        raise InputError(
            f"The labels name {len(commonest)} classes ({listed(map(repr, commonest.values()))}), "
            f"but the model has {width}. List the model's in classes, in the order of its "
            f"outputs, or {UNLABELLED}."
        )
    if all(name.lstrip("-").isdecimal() for name in commonest):
        return tuple(commonest[name] for name in sorted(commonest, key=int))
    return tuple(sorted(commonest.values()))


def _columns(known: list[Any], kind: OutputKind, width: int) -> Array:
    values = _numbers(known)
    if values.shape[1] != width:
        raise InputError(
            f"The labels have {values.shape[1]} columns, but the model has {width} outputs. Give "
            "one column for each output, or a class or a set of classes for each example."
        )
    if kind.has_classes and not np.isin(values[np.isfinite(values)], [0, 1]).all():
        raise InputError(
            "Labels in columns must be 0 or 1. For quantities, set task to regression."
        )
    return values


def _numbers(known: list[Any]) -> Array:
    try:
        return np.array([np.ravel(label) for label in known], dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(
            "The labels must be one class for each example, or a number for each of the model's "
            "outputs. Check them, and the task."
        ) from None


def known_labels(given: Sequence[Any]) -> list[Any]:
    return [label for label in given if not _missing(label)]


def _missing(label: Any) -> bool:
    missing = pd.isna(label)
    return missing if isinstance(missing, bool) else bool(np.all(missing))
