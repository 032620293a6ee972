"""Which examples a repair is fitted and judged on, and which of them have each concept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from carscope.data.comparisons import Sides, comparison_table, each_comparison
from carscope.data.concept_sets import ConceptSet, each_set
from carscope.data.dataset import AuditDataset
from carscope.data.examples import Activations
from carscope.errors import InputError
from carscope.probes.car import CAR
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import out_of_fold
from carscope.stats.folds import assign_folds
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed
from carscope.util.wording import counted, listed, quoted

FOLDS, HELD_OUT, UNKNOWN = 4, -1, 2  # for validation; the fold of judged rows; a concept's level
FEWEST, FEWEST_PAIRS = 6, 30  # examples in a group; pairs
KNOWN = 0.9  # of the examples, below which a concept's region labels the rest
LARGE_CLASS = 0.15  # of the examples
SPARED = 0.9  # the quantile of the weights from which a subsample keeps every row


@dataclass(frozen=True, eq=False)
class RepairDesign:
    dataset: AuditDataset
    truth: pd.DataFrame  # by row and concept: 1, 0 or NaN
    compared: pd.DataFrame
    folds: Array  # by row
    repaired: Sequence[str]  # the other concepts are only watched

    @cached_property
    def classes(self) -> Array:
        """By row. It is -1 where there is no label."""
        labels = self.dataset.labels
        return np.where(np.isfinite(labels).all(axis=1), np.nan_to_num(labels).argmax(axis=1), -1)

    @cached_property
    def concepts(self) -> list[Sides]:
        return [own for own in each_comparison(self.compared) if own.concept in self.repaired]

    @cached_property
    def levels(self) -> Array:
        """By row and repaired concept: 1, 0 or UNKNOWN."""
        levels = np.full((len(self.classes), len(self.concepts)), UNKNOWN)
        for column, sides in zip(levels.T, self.concepts, strict=True):
            column[sides.absent], column[sides.present] = 0, 1
        for column, sides in zip(levels.T, self.concepts, strict=True):
            for edit in self.concepts if not sides.paired else ():
                if edit.paired:  # an edited example keeps the other concepts of its original
                    both = np.stack([edit.present, edit.absent])
                    column[both] = np.where(
                        column[both] == UNKNOWN, column[both].min(axis=0), column[both]
                    )
        return levels

    @cached_property
    def used(self) -> Array:
        """The rows that are audited, or are compared for a repaired concept."""
        return np.union1d(self.dataset.scored, np.flatnonzero((self.levels != UNKNOWN).any(axis=1)))

    @property
    def fitting(self) -> Array:
        return self.used[self.folds[self.used] != HELD_OUT]

    @property
    def judging(self) -> Array:
        return self.used[self.folds[self.used] == HELD_OUT]

    def weights(self, rows: Array) -> Array:
        """They add up to 1, count every class alike, and make each concept tell nothing of it."""
        classes, levels = self.classes[rows], self.levels[rows]
        unknown = (levels == UNKNOWN).mean(axis=0)
        wanted = np.where(levels == UNKNOWN, unknown, (1 - unknown) / 2).prod(axis=1)
        _, cells, counts = np.unique(
            np.column_stack([classes, levels]), axis=0, return_inverse=True, return_counts=True
        )
        weights = wanted / np.maximum(counts[cells.ravel()], 2) * (classes >= 0)
        weights /= np.maximum(np.bincount(classes + 1, weights), 1e-300)[classes + 1]
        return weights / weights.sum()

    def subsample(self, rows: Array, random: np.random.Generator) -> Array:
        """Rows in which the groups of class and concept are about as large as the rarest."""
        weights, groups = self.weights(rows), self.dataset.groups
        rarest = np.sort(weights)[np.searchsorted(np.sort(weights).cumsum(), SPARED)]
        draws = random.random(groups.max() + 1)[groups[rows]]  # so that a pair stays whole
        return rows[draws < weights / rarest]

    def contrasts(self, values: Array, rows: Array) -> list[Array]:
        """For each concept, how ``values`` differ with it: in each pair, or once within classes.

        ``values`` has a line for each of ``rows``, which ascend.
        """
        found = []
        for sides, levels in zip(self.concepts, self.levels[rows].T, strict=True):
            if sides.paired:
                kept = np.isin(sides.present, rows) & np.isin(sides.absent, rows)
                present, absent = (
                    np.searchsorted(rows, s[kept]) for s in (sides.present, sides.absent)
                )
                found.append(values[present] - values[absent])
                continue
            known = (levels != UNKNOWN) & (self.classes[rows] >= 0)
            has = pd.Series(levels[known], dtype=float)
            has = (has - has.groupby(self.classes[rows][known]).transform("mean")).to_numpy()
            found.append((has @ values[known] / max(has @ has, 1e-9))[None])
        return [own for own in found if len(own)]


def with_regions(
    dataset: AuditDataset,
    truth: pd.DataFrame,
    compared: pd.DataFrame,
    sets: pd.DataFrame,
    activations: Activations,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The truth and comparisons, with the audited examples labelled by any region that is needed.

    The third table gives each such region's layer and cross-validated accuracy.
    """
    draws = {drawn.concept: drawn for drawn in each_set(sets, "fit") if drawn.repeat == 0}
    truth, comparisons, regions = truth.copy(), {}, []
    for sides in each_comparison(compared):
        name, known = sides.concept, truth[sides.concept].to_numpy(np.float64, copy=True)
        unknown = dataset.scored[np.isnan(known[dataset.scored])]
        comparisons[name] = sides.present, sides.absent, sides.paired
        if sides.paired or len(unknown) <= (1 - KNOWN) * len(dataset.scored):
            continue
        if not activations.by_layer:
            raise InputError(
                f"This model has no layers in which to recognise {quoted(name)}. Give it as a mask."
            )
        drawn = draws[name]
        scores = {n: region_correct(activations, n, drawn).mean() for n in activations.by_layer}
        layer = max(scores, key=lambda own: scores[own])
        region = CAR(C=10).fit(activations.of(layer, drawn.rows), drawn.has_concept)
        known[unknown] = region.predict(activations.of(layer, unknown))
        truth[name], own = known, known[dataset.scored]
        comparisons[name] = dataset.scored[own == 1], dataset.scored[own == 0], False
        regions.append((name, layer, scores[layer], len(unknown)))
    table = pd.DataFrame(regions, columns=["concept", "layer", "accuracy", "examples"])
    return truth, comparison_table(comparisons), table


def region_correct(activations: Activations, layer: str, drawn: ConceptSet) -> Array:
    """Whether each member of the set is recognised by a region that has not seen it."""
    gram = Gram(activations.view(layer, drawn.rows))
    return (out_of_fold(CAR(C=10), gram, drawn) == drawn.has_concept).astype(np.float64)


def dealt(design: RepairDesign, held_out: float, seed: int) -> Array:
    """Each row's fold. Groups stay whole, and every class and concept is spread evenly."""
    groups, masks = design.dataset.groups, [not sides.paired for sides in design.concepts]
    cells = np.column_stack([design.classes, design.levels[:, masks]])
    codes = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    order = np.random.default_rng(derive_seed(seed, "repair split")).permutation(len(groups))
    ranks = np.empty(len(groups), int)
    ranks[order] = assign_folds(codes[order], groups[order], len(groups))
    judged_before = np.floor(ranks * held_out).astype(int)
    is_judged = np.floor((ranks + 1) * held_out) > judged_before
    return np.where(is_judged, HELD_OUT, (ranks - judged_before) % FOLDS)


def require_enough(design: RepairDesign) -> None:
    names, classes, groups = design.dataset.classes, design.classes, design.dataset.groups

    def counts(rows: Array) -> Array:
        """Of independent examples, by class."""
        pairs = np.unique(np.column_stack([classes[rows], groups[rows]]), axis=0)
        return np.bincount(pairs[:, 0] + 1, minlength=len(names) + 1)[1:]

    sizes = counts(design.dataset.scored)
    if rare := [name for name, size in zip(names, sizes, strict=True) if size < FEWEST]:
        raise InputError(
            f"A repair refits every class, and needs {FEWEST} labelled examples of each, from "
            f"different groups. Add some of {listed(map(repr, rare))}."
        )
    for sides in design.concepts:
        name = quoted(sides.concept)
        if sides.paired and (pairs := len(np.unique(groups[sides.absent]))) < FEWEST_PAIRS:
            raise InputError(
                f"Concept {name} has {counted(pairs, 'independent pair')}, and a repair needs "
                f"{FEWEST_PAIRS}. Add examples."
            )
        cells = {"without": counts(sides.absent), "with": counts(sides.present)}
        matter = (sizes >= LARGE_CLASS * sizes.sum()) | (cells["with"] == cells["with"].max())
        for side, own in () if sides.paired else cells.items():
            if (few := np.flatnonzero(matter & (own < FEWEST))).size:
                raise InputError(
                    f"Class {names[few[0]]!r} has {counted(own[few[0]], 'independent example')} "
                    f"{side} {name}, and a repair needs {FEWEST} or more. Add some, or give the "
                    "concept as an edit."
                )
