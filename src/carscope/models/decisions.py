"""Checking that the decisions read from a model's scores are those that it makes itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.models.base import ContradictionError, Model
from carscope.outputs.kinds import OutputKind
from carscope.util.arrays import Array
from carscope.util.spelling import canonical

M = TypeVar("M", bound=Model)
COMPARED, COMPARED_IF_COSTLY = 1024, 64  # examples of each source


def with_its_decisions(model: M, inputs: Selection, classes: Sequence[str] = ()) -> M:
    """Give the model the kind of output whose predictions on ``inputs`` are its own.

    That is the threshold which the model states, or the usual one, or else one that is measured
    on all the inputs. ``classes`` name the outputs of a model that does not name them itself.
    """
    if not (model.kind.has_classes and model.decides):
        return model
    usual, sample = model.kind.with_cuts(()), _sample(inputs, model.batch_size)
    stated = [usual.with_cuts([cut]) for cut in model.stated_cuts() if usual.exclusive]
    for examples in (sample, inputs):
        logits = model.run(examples)[1]
        if (wanted := _decisions(model, examples, classes, logits.shape[1])) is None:
            return model
        if wanted.shape != logits.shape:
            raise ContradictionError(
                f"The model gives {logits.shape[1]} scores for {wanted.shape[1]} classes."
            )
        measured = _measured(usual, logits, wanted) if examples is inputs else ()
        for kind in (*stated, usual, *measured):
            if (kind.predictions(logits) == wanted).all():
                return replace(model, head=replace(model.head, kind=kind))
    assert wanted is not None
    if usual.exclusive and (wanted.sum(axis=1) != 1).any():
        raise InputError(
            "The model gives an example several labels, or none. Set task to multilabel."
        )
    differing = np.flatnonzero((usual.predictions(logits) != wanted).any(axis=1))
    raise ContradictionError(
        f"The model's own decisions differ from those of its scores on {len(differing):,} of "
        f"{len(inputs):,} examples, such as {inputs.described(differing[0])}, and no threshold "
        "explains that. Pass as the model a function that returns the one that you mean to audit."
    )


def are_decisions(values: Array) -> bool:
    """In some libraries, ``predict`` gives probabilities."""
    if values.ndim == 2:
        return values.dtype.kind in "biuf" and bool(np.isin(values, [0, 1]).all())
    return values.ndim == 1 and (values.dtype.kind != "f" or bool((values % 1 == 0).all()))


def _sample(inputs: Selection, batch_size: int) -> Selection:
    most = COMPARED if batch_size >= COMPARED else COMPARED_IF_COSTLY
    parts = [np.flatnonzero(inputs.part == part) for part in np.unique(inputs.part)]
    rows = np.concatenate([rows[:: -(-len(rows) // most)] for rows in parts])
    return inputs if len(rows) == len(inputs) else inputs.take(rows)


def one_hot(decided: Array, classes: Sequence[str]) -> Array:
    """Decisions are classes' names or, unless those are numbers, their positions."""
    places = {canonical(name): place for place, name in enumerate(classes)}
    if not any(name.lstrip("-").isdecimal() for name in places):
        places |= {str(place): place for place in range(len(classes))}
    places |= {name: place for place, name in enumerate(classes)}
    columns = [places.get(str(value), places.get(canonical(value))) for value in decided.tolist()]
    if None in columns:
        raise InputError(
            f"The model predicts {decided.tolist()[columns.index(None)]!r}, which is not a known "
            "class. List them all in classes. If it predicts quantities, set task to regression."
        )
    return (np.array(columns)[:, None] == np.arange(len(classes))).astype(np.float64)


def _decisions(model: Model, inputs: Selection, classes: Sequence[str], width: int) -> Array | None:
    """Whether the model puts each example in each class. None if its ``predict`` does not say."""
    places, parts = [], []
    for rows, examples, index in inputs.chunks(model.batch_size):
        decided = model.decisions(examples, index)
        if not are_decisions(decided) or len(decided) != len(rows):
            return None
        places.append(rows)
        parts.append(decided)
    decided = np.concatenate(parts)[np.argsort(np.concatenate(places))]
    if decided.ndim == 2 or width == 1:
        return decided.reshape(len(decided), -1) == 1
    names = model.seen_classes
    if not names and decided.dtype.kind in "biuf" and np.isin(decided, range(width)).all():
        return decided[:, None] == np.arange(width)
    try:
        return one_hot(decided, names or classes) == 1
    except InputError as error:
        raise ContradictionError(str(error)) from None


def _measured(usual: OutputKind, logits: Array, wanted: Array) -> Iterator[OutputKind]:
    """With each cut halfway between the last example that is turned down and the first taken."""
    if usual.exclusive and logits.shape[1] > 2:
        return
    margins, taken = usual.margins(logits), wanted[:, usual.exclusive :]
    below = np.where(taken, -np.inf, margins).max(axis=0)
    above = np.where(taken, margins, np.inf).min(axis=0)
    cuts = np.where((below <= 0) & (above > 0), 0, (below + above) / 2)
    if np.isfinite(cuts).all():
        yield usual.with_cuts(cuts.tolist())
