"""Giving an example a part of another one, such as its header or its background.

Every value of such a concept pastes something foreign, so each is a placebo for the others.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.concept import Concept
from carscope.concepts.edits import Edits
from carscope.errors import InputError, UnreadableError
from carscope.examples.base import Examples
from carscope.util.arrays import Array, as_numpy
from carscope.util.wording import value_names

MOST_CLASSES, FEWEST_DONORS, BANDS = 6, 4, ("a low", "a middle", "a high")
OTHERS = "the other classes"
Graft = Callable[[Any, int], Any]  # from an example and a donor's number


@dataclass(frozen=True, eq=False)
class FromDonors:
    """An edit by one of several donors. An example always gets the same one."""

    graft: Graft
    donors: Sequence[int]

    def donor_of(self, example: Any) -> int:
        return checksum(example) % len(self.donors)

    def __call__(self, example: Any) -> Any:
        first = self.donor_of(example)
        for donor in [*self.donors[first:], *self.donors[:first]]:
            try:
                return self.graft(example, donor)
            except UnreadableError:  # the intake lists damaged files
                continue
        raise InputError("No example of one class can be read. Check its files.")


class Transplant(Concept, ABC):
    """A concept with one value for each class: the part as that class's examples have it."""

    @abstractmethod
    def graft(self, examples: Examples) -> Graft: ...

    def edits(self, examples: Examples, *, whole: bool = False) -> Edits:
        return by_class(examples, self.graft(examples), whole=whole)


def by_class(examples: Examples, graft: Graft, *, whole: bool = False) -> Edits:
    """Make an edit for each class, with its examples as the donors."""
    labels = examples.labels
    labels = [*map(examples.label, range(len(examples)))] if labels is None else labels
    names = examples.classes or examples.recipient.classes
    classes = pd.Series(commonest_classes(_named(np.asarray(labels), names)))
    pools = {
        str(name): places.tolist()
        for name, places in classes.groupby(classes).indices.items()
        if len(places) >= FEWEST_DONORS
    }
    if len(pools) < 2:
        raise InputError(
            "This concept takes a part from the examples of each class in turn. Pass labels, with "
            f"{FEWEST_DONORS} examples or more in two classes."
        )

    def drawing(some: slice, **variants: Edits) -> Edits:
        return Edits(
            [FromDonors(graft, pool[some]) for pool in pools.values()], [*pools], variants=variants
        )

    if whole:  # a repair is tested on donors that it was not fitted on
        return drawing(np.s_[::2], **{"from other donors": drawing(np.s_[1::2])})
    return drawing(np.s_[:])


def _named(labels: Array, names: Sequence[str]) -> Array:
    """Replace labels that are plainly positions among the classes by those classes' names."""
    are_places = (
        labels.ndim == 1 and labels.dtype.kind in "iu" and {*labels} <= {*range(len(names))}
    )
    if not are_places or any(name.isdecimal() for name in names):
        return labels
    return np.array(names, object)[labels]


def commonest_classes(labels: Array) -> Array:
    """Name each example's class. Rare classes are pooled, and quantities cut into bands."""
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all():
        labels = np.array([f"labels {np.flatnonzero(row).tolist()}" for row in labels], object)
    cells = pd.Series(labels[:, 0] if labels.ndim == 2 else labels).infer_objects()
    if cells.dtype.kind == "f" and (cells.dropna() % 1 != 0).any():
        bands = np.ceil(cells.rank(pct=True) * len(BANDS)) - 1
        return bands.map(lambda band: f"{BANDS[int(band)]} value", "ignore").to_numpy(object)
    distinct = cells.dropna().unique().tolist()
    names = cells.map(dict(zip(distinct, value_names(distinct), strict=True))).astype(object)
    counts = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    kept = counts.index[: MOST_CLASSES - (len(counts) > MOST_CLASSES)]
    return names.where(names.isin(kept) | names.isna(), OTHERS).to_numpy(object)


def checksum(example: Any) -> int:
    """Give an example a number that depends on its content alone."""
    if isinstance(example, str | tuple | dict | pd.Series):
        cells = example.tolist() if isinstance(example, pd.Series) else example
        return zlib.crc32(ascii(cells).encode())
    return zlib.crc32(np.asarray(as_numpy(example)).tobytes())
