"""What a repair is fitted and judged on, and the parts of it that each fit may see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from carscope.concepts.sides import Sides
from carscope.examples.dataset import AuditDataset
from carscope.outputs.kinds import OutputKind
from carscope.repairing.mixture import UNKNOWN, Mixture, level_column, version_lines
from carscope.repairing.quality import decisions
from carscope.stats.folds import assign_folds
from carscope.util.arrays import Array

NO_CLASS = -1


@dataclass(frozen=True, eq=False)
class RepairDesign:
    dataset: AuditDataset
    rows: Array  # all that the model has been run on, ascending. Logits have a line for each
    examples: Array  # the labelled ones, as they were given
    concepts: Sequence[Sides]  # those to remove
    mixture: Mixture
    folds: Array  # by row
    kind: OutputKind  # how the original model decides

    @cached_property
    def classes(self) -> Array:
        return classes_of(self.dataset)

    @property
    def paired(self) -> list[Sides]:
        return [sides for sides in self.concepts if sides.paired]

    @property
    def observed(self) -> list[bool]:
        return [not sides.paired for sides in self.concepts]

    def at(self, rows: Array) -> Array:
        """Find the places of ``rows`` among ``self.rows``."""
        return np.searchsorted(self.rows, rows)

    def entries(self, values: Array) -> Array:
        """Take a line for each entry of the mixture, from values with one for each row."""
        return values[self.at(self.mixture.rows)]

    def probabilities(self, logits: Array) -> Array:
        """Turn logits for the rows into probabilities for the mixture's entries."""
        return self.kind.responses(self.entries(logits))

    def part(self, seen: Array) -> "RepairDesign":
        """Keep only the examples that ``seen``, a mask over the rows, marks."""
        kept = [s.pairs_at(seen[s.labelled_by[0]]) if s.paired else s for s in self.concepts]
        return replace(
            self,
            examples=self.examples[seen[self.examples]],
            concepts=kept,
            mixture=self.mixture.take(seen[self.mixture.origins]),
        )

    def of_pairs(self, sides: Sides) -> "RepairDesign":
        """Keep only these pairs, with no other concept."""
        lines = version_lines(sides, level_column(0))
        shares, names = self.mixture.class_shares, [sides.concept]
        return replace(
            self,
            examples=np.intersect1d(self.examples, sides.labelled_by[0]),
            concepts=[sides],
            mixture=mixture_of(self.classes, pd.concat(lines), names, [sides], shares),
        )

    @cached_property
    def without_fold(self) -> dict[int, "RepairDesign"]:
        folds = np.unique(self.folds[self.rows]).tolist()
        return {fold: self.part(self.folds != fold) for fold in folds}

    def contrasts(self, values: Array) -> list[Array]:
        """For each concept, lines whose squares add up to its mean squared change in ``values``."""
        lines, mixture = [], self.mixture
        for sides, levels in zip(self.concepts, mixture.levels.T, strict=True):
            if sides.paired:
                versions = np.stack([values[self.at(rows)] for rows in sides.versions])
                deviations = (versions - versions.mean(axis=0)).reshape(-1, values.shape[1])
                lines.append(deviations * np.sqrt(2 / max(len(sides.absent), 1)))
                continue
            known = levels != UNKNOWN
            has = pd.get_dummies(levels[known], dtype=float)
            has = (has - has.groupby(mixture.classes[known]).transform("mean")).to_numpy().T
            slopes = has @ values[self.at(mixture.rows[known])]
            lines.append(slopes / np.maximum((has**2).sum(axis=1), 1)[:, None] / np.sqrt(2))
        return lines

    def largest_effect(self, probabilities: Array) -> float:
        """The largest effect of any concept on any class, with no interval. It ranks remedies."""
        mixture, spreads = self.mixture, [0.0]
        for sides, levels in zip(self.concepts, mixture.levels.T, strict=True):
            if sides.paired and len(sides.absent):
                means = [probabilities[self.at(rows)].mean(axis=0) for rows in sides.versions]
            else:
                entries = self.entries(probabilities)
                means = [
                    np.average(entries[levels == n], axis=0, weights=mixture.weights[levels == n])
                    for n in np.unique(levels[levels != UNKNOWN])
                ]
            spreads += [float(np.ptp(means, axis=0).max())] if means else []
        return max(spreads)

    def most_flipped(self, probabilities: Array) -> float:
        """The largest share of predictions that any value of an edit changes from the first's."""
        predicted = decisions(probabilities, self.kind)
        shares = [
            np.mean(predicted[self.at(rows)] != predicted[self.at(sides.absent)])
            for sides in self.paired
            for rows in sides.versions
            if len(rows)
        ]
        return float(max(shares, default=0))


def classes_of(dataset: AuditDataset) -> Array:
    """Return each row's class, or ``NO_CLASS``."""
    labels = dataset.labels
    return np.where(np.isfinite(labels).all(axis=1), np.nan_to_num(labels).argmax(axis=1), NO_CLASS)


def mixture_of(
    classes: Array,
    mixed: pd.DataFrame,
    numbered: Sequence[str],
    concepts: Sequence[Sides],
    class_shares: Array,
) -> Mixture:
    """Build a mixture from ``mixed``, which has paired concepts by their places in ``numbered``."""
    mixed = mixed[classes[mixed["origin"]] != NO_CLASS]
    origins, levels = mixed["origin"].to_numpy(), []
    for sides in concepts:
        by_row = np.full(len(classes), UNKNOWN)
        for level, rows in enumerate(sides.versions):
            by_row[rows] = level
        column = level_column(numbered.index(sides.concept))
        levels.append(mixed[column].to_numpy() if sides.paired else by_row[origins])
    rows = mixed["row"].to_numpy()
    return Mixture(rows, origins, classes[origins], np.column_stack(levels), class_shares)


def dealt(design: RepairDesign, count: int, random: np.random.Generator) -> Array:
    """Give each row a fold. Groups stay whole, and classes and observed values spread evenly."""
    groups, mixture = design.dataset.groups, design.mixture
    cells = np.column_stack([mixture.classes, mixture.levels[:, design.observed]])
    codes = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    order = random.permutation(len(mixture))
    by_group = random.integers(count, size=groups.max() + 1)
    members = groups[mixture.origins[order]]
    by_group[members] = assign_folds(codes[order], members, count)
    return by_group[groups]
