"""``Concept``, and turning what the user gave into a definition of each concept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.edits import Edits
from carscope.concepts.values import as_category, rows_by_value
from carscope.effects.label_role import BY_SCAN, Premise
from carscope.errors import InputError
from carscope.pytorch.batch import Source
from carscope.util.arrays import Array, as_numpy

LARGEST_SIDE = 1_000_000  # examples offered; only a sample is read


@dataclass(frozen=True, eq=False)
class Concept:
    """A concept, given by examples with and without it, or by an edit that adds or removes it.

    Parameters
    ----------
    positives, negatives : examples in any form that ``audit`` takes its inputs in, or a boolean
        mask over those inputs. With no negatives, they are the rest of a mask, or else drawn from
        the audit's inputs. Or, alone, each input's value of a category, such as its site.
    groups : an id, such as a patient, for each positive and then each negative; or a pair of such
        lists; or, if ``paired``, one for each pair. The ids mean the same as the audit's.
    labels : the examples' classes, in the same layout.
    paired : each positive is the negative in the same place, with the concept added.
    add, remove : in place of examples, functions that take one audited example, before any
        preprocessing, and return it with the concept or without. Give either or both.
        ``carscope.edits`` has ready ones.
    causes_label : whether having the concept changes an example's true label. It decides whether
        unpaired sides are compared within each label. None judges that from the data.

    Examples
    --------
    >>> import carscope, torch
    >>> plain = torch.zeros(20, 3, 8, 8)
    >>> carscope.Concept(plain + 0.5, plain, paired=True).paired
    True
    >>> carscope.Concept(add=str.upper, remove=str.lower).add("quiet")
    'QUIET'
    """

    positives: Any = None
    negatives: Any = None
    _: KW_ONLY
    groups: Any = None
    labels: Any = None
    paired: bool = False
    add: Callable[[Any], Any] | None = None
    remove: Callable[[Any], Any] | None = None
    causes_label: bool | None = None

    def edits(self, source: Source, *, whole: bool = False) -> Edits | None:
        """Its edits of these examples, if it has any. A repair asks for the ``whole`` of it."""
        if self.add is None and self.remove is None:
            return None
        return Edits([self.remove, self.add])


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadyEdit(Concept):
    """One of ``carscope.edits``, which knows more of itself than its two functions show."""

    known: Edits

    def edits(self, source: Source, *, whole: bool = False) -> Edits:
        return self.known

    @classmethod
    def of(cls, edits: Edits) -> "ReadyEdit":
        remove, add = (None, None) if edits.values else edits.each
        return cls(add=add, remove=remove, known=edits)


class ScanMembers(Concept):
    """The examples that have a scan's finding. The scan compared them within classes."""


@dataclass(frozen=True, eq=False)
class Data:
    """The examples that the model is audited on."""

    source: Source
    labels: Array | None = None  # as given: names, indices, or one column for each output
    groups: Array | None = None


@dataclass(frozen=True, eq=False)
class Side:
    """Some of a source's examples. Those of the audited data have their groups and labels there."""

    source: Source
    index: Array
    groups: Sequence[Any] | None = None  # one for each index; None where it is not known
    labels: Sequence[Any] | None = None

    @classmethod
    def whole(cls, source: Source, groups: Any = None, labels: Any = None) -> "Side":
        return cls(source, np.arange(source.length), groups, labels)


@dataclass(frozen=True, eq=False)
class Definition:
    positives: Side
    negatives: Side | None
    meaning: str  # for the report
    paired: bool = False
    edits: Edits | None = None  # if each side is the audited data, or an edit of it
    causes_label: Premise = None
    values: Mapping[str, Side] = field(default_factory=dict)  # if it has several
    remarks: Sequence[str] = ()
    column: Edits | None = None  # for a repair: if it is observed, but is one of the model's inputs

    @property
    def edited(self) -> bool:
        return self.edits is not None

    @property
    def sides(self) -> list[Side]:
        """Those of each value, or without the concept and then with it."""
        return [*self.values.values()] or [*filter(None, (self.negatives, self.positives))]

    @classmethod
    def by_edits(cls, data: Data, edits: Edits, name: str, meaning: str) -> "Definition":
        sides = [*map(Side.whole, edits.sources(data.source, name))]
        values = dict(zip(edits.values, sides, strict=False))
        return cls(sides[-1], sides[0], meaning, True, edits, None, values, edits.remarks)

    @classmethod
    def by_category(cls, data: Data, cells: pd.Series, name: str, meaning: str) -> "Definition":
        """Its regions tell the first value from all the others."""
        rows, remarks = rows_by_value(cells, name)
        first, *others = rows.values()
        sides = Side(data.source, first), Side(data.source, np.concatenate(others))
        values = {value: Side(data.source, index) for value, index in rows.items()}
        return cls(*sides, meaning, values=values, remarks=remarks)

    @classmethod
    def on_rows(cls, data: Data, has_concept: Array, meaning: str) -> "Definition":
        """``has_concept`` is 1, 0 or NaN for each of the data's rows."""
        sides = (Side(data.source, np.flatnonzero(has_concept == side)) for side in (1, 0))
        return cls(next(sides), next(sides), meaning)


def define(
    name: str, concept: Any, data: Data, read: Callable[[Any, str], Source], *, whole: bool = False
) -> Definition:
    """``read`` makes a source of the examples that it is given, under a name for messages."""
    if not isinstance(concept, Concept):
        if as_category(concept, data.source) is None and _mask(concept, name, data) is None:
            raise InputError(
                f"Concept {name!r} must be a carscope.Concept(positives, negatives), an edit "
                "such as carscope.Concept(add=function), or a boolean mask over the inputs."
            )
        concept = Concept(concept)
    if not isinstance(concept.causes_label, bool | np.bool_ | None):
        raise InputError(f"causes_label of concept {name!r} must be True, False or None.")
    edits = concept.edits(data.source, whole=whole)
    if bool(edits) == (concept.positives is not None) or (edits and concept.negatives is not None):
        raise InputError(
            f"Concept {name!r} needs either examples, or add or remove. Give one kind."
        )
    if edits:
        _refuse_extras(name, concept)
        return Definition.by_edits(data, edits, name, "Made by editing the audited examples")
    premise: Premise = None if concept.causes_label is None else bool(concept.causes_label)
    if premise is None and isinstance(concept, ScanMembers):
        premise = BY_SCAN
    return replace(_by_examples(name, concept, data, read), causes_label=premise)


def _by_examples(
    name: str, concept: Concept, data: Data, read: Callable[[Any, str], Source]
) -> Definition:
    alone = concept.negatives is None and not concept.paired
    if alone and (cells := as_category(concept.positives, data.source)) is not None:
        _refuse_extras(name, concept)
        return Definition.by_category(data, cells, name, "A category of the audited examples")
    mask = _mask(concept.positives, name, data)
    if mask is not None and alone:
        _refuse_extras(name, concept)
        return Definition.on_rows(data, mask, "Marked among the audited examples")

    given = {"positives": concept.positives, "negatives": concept.negatives}
    sides = []
    for role, examples in given.items():
        if (mask := _mask(examples, name, data)) is not None:
            _refuse_extras(name, concept)
            sides.append(Side(data.source, np.flatnonzero(mask == 1)))
        elif examples is not None or role == "positives":
            sides.append(Side.whole(read(examples, f"{name} {role}")))
    counts = [len(side.index) for side in sides]
    groups, labels = (
        _by_side(
            getattr(concept, what), counts, concept.paired, f"{what} of concept {name!r}", complete
        )
        for what, complete in {"groups": True, "labels": False}.items()
    )
    sides = [
        Side(side.source, side.index, ids, classes)
        for side, ids, classes in zip(sides, groups, labels, strict=True)
    ]
    negatives = sides[1] if len(sides) > 1 else None
    return Definition(sides[0], negatives, "Given as examples", concept.paired)


def per_example(values: Any, count: int, what: str, *, complete: bool) -> Array:
    """``values`` as an array with a row for each of ``count`` examples."""
    plain = as_numpy(values)
    if isinstance(plain, list | tuple):
        plain = [as_numpy(value) for value in plain]
    array = np.asarray(plain)
    if array.dtype.kind not in "biuf":
        array = np.asarray(plain, dtype=object)
    if array.ndim == 0 or len(array) != count or (complete and array.ndim > 1):
        raise InputError(
            f"{what} has shape {array.shape}. Give one for each of {count:,} examples, which lie "
            "along the inputs' first dimension."
        )
    if complete and (missing := np.flatnonzero(pd.isna(array))).size:
        raise InputError(
            f"{len(missing):,} of the {what} are missing, the first at position {missing[0]}. "
            "Give each example one, its own if need be."
        )
    return array


def _mask(values: Any, name: str, data: Data) -> Array | None:
    """A mask as 1, 0 and NaN, or None if these are examples."""
    values = as_numpy(values)
    if isinstance(values, list) and values and isinstance(values[0], bool | int | np.generic):
        values = np.array(values)
    if not isinstance(values, np.ndarray | pd.Series) or values.ndim != 1:
        return None
    series = pd.Series(values)
    if any(isinstance(value, str) for value in series.dropna().head(1)):
        return None
    if len(series) != data.source.length or not series.dropna().isin([0, 1]).all():
        raise InputError(
            f"A mask for concept {name!r} needs True or False for each of the "
            f"{data.source.length:,} inputs. To give rows by number, pass inputs[rows]."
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
