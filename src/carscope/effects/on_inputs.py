"""What an audit's raw inputs say, with no model, about concepts and classes that were not given."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from carscope.concepts.sets import ConceptSet
from carscope.concepts.sides import Sides
from carscope.effects.adjustment import Adjustment
from carscope.effects.effect import Outputs
from carscope.effects.raw import raw_features
from carscope.probes.car import CAR
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import out_of_fold
from carscope.util.arrays import Array

WIDEST, MOST_VALUES = 4096, 50_000_000  # for an example; in all
RELIABLE = 0.97  # accuracy, at which a concept's region on the inputs may stand in for a mask
LEGIBLE = 0.2  # the share of the labels' variance that the inputs must predict
MOST_FITTED = 1500


class InputReader:
    def __init__(
        self,
        outputs: Outputs,
        truth: pd.DataFrame,
        draws: Mapping[str, ConceptSet],
        observed: list[Sides],
    ) -> None:
        self._outputs, self._truth, self._draws = outputs, truth, draws
        self._categories = {
            concept.concept: concept.versions for concept in observed if concept.values
        }
        sides = [rows for concept in observed for rows in concept.versions]
        drawn = [d.rows for d in draws.values() if d.folds is not None]
        self._rows = np.unique(np.concatenate([outputs.dataset.scored, *sides, *drawn]))
        self._regions: dict[str, tuple[CAR | None, float]] = {}

    def features(self, rows: Array) -> Array:
        return self._features[np.searchsorted(self._rows, rows)]

    def value(self, concept: str, rows: Array) -> Array:
        """As ``has``, but for a category it is the number of each row's value."""
        if concept not in self._categories:
            return self.has(concept, rows)
        codes = np.full(len(self._truth), np.nan)
        for code, members in enumerate(self._categories[concept]):
            codes[members] = code
        return codes[rows]

    def has(self, concept: str, rows: Array) -> Array:
        """1, 0 or NaN: as it was given, or else by its region on the inputs if that is reliable."""
        known = self._truth[concept].to_numpy(np.float64)[rows]
        # An empty cell of a mask stays empty.
        is_mask = self._truth[concept].iloc[self._outputs.dataset.scored].notna().mean() > 0.5
        wanted = np.isnan(known) & ~(is_mask & np.isin(rows, self._outputs.dataset.scored))
        if wanted.any() and (region := self._region(concept)[0]):
            known[wanted] = region.predict(self.features(rows[wanted]))
        return known

    def error(self, concept: str) -> float:
        return self._region(concept)[1]

    def same_classes(self, rows: Array, comparison: Adjustment) -> bool:
        """Whether the inputs show the labels, and the two sides look alike in that respect."""
        dataset = self._outputs.dataset
        audited = dataset.scored[np.isfinite(dataset.labels[dataset.scored]).all(axis=1)]
        audited = audited[:: -(-len(audited) // MOST_FITTED)]
        inputs, labels = self.features(audited), dataset.labels[audited].astype(np.float64)
        labels, compared = labels[:, np.ptp(labels, axis=0) > 0], self.features(rows)
        if not labels.size:
            return True
        # The concept's own inputs would predict the labels that it goes with.
        within = np.mean(
            [compared[comparison.weights * s > 0].std(axis=0) for s in (1, -1)], axis=0
        )
        rest = abs(comparison.weights @ compared) <= 2 * within
        if not rest.any():
            return False
        scale = inputs[:, rest].var(axis=0).sum() or 1
        ridge = RidgeCV(scale * np.logspace(-1, 2, 4)).fit(inputs[:, rest], labels)
        if 1 + ridge.best_score_ / labels.var(axis=0).mean() < LEGIBLE:
            return False
        guesses = ridge.predict(compared[:, rest]).reshape(len(rows), -1)
        return bool(comparison.estimate(guesses, 0.05).p_value.min() * guesses.shape[1] > 0.02)

    def _region(self, concept: str) -> tuple[CAR | None, float]:
        """With its cross-validated error."""
        if concept not in self._regions and (drawn := self._draws[concept]).folds is not None:
            inputs = self.features(drawn.rows)
            error = np.mean(out_of_fold(CAR(), Gram(inputs), drawn) != drawn.has_concept)
            region = CAR().fit(inputs, drawn.has_concept) if 1 - error >= RELIABLE else None
            self._regions[concept] = region, float(error)
        return self._regions.get(concept, (None, 1.0))

    @cached_property
    def _features(self) -> Array:
        inputs = self._outputs.dataset.inputs.take(self._rows)
        widest = min(WIDEST, MOST_VALUES // len(self._rows))
        return raw_features(self._outputs.model, inputs, widest)
