"""For each concept: who lacks it, who shows what it does, and what else differs between them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from carscope.arrays import Array
from carscope.concept_sets import ConceptSet, each_set
from carscope.examples import Activations
from carscope.fitting import ProbeKey, out_of_fold
from carscope.method.car import CAR
from carscope.method.folds import assign_folds
from carscope.method.gram import Gram
from carscope.method.head import Head
from carscope.method.probe import Probe
from carscope.method.tap import Network
from carscope.pool import Pool
from carscope.seeds import derive_seed
from carscope.usage.classes import View, guess_classes
from carscope.usage.contrast import Contrast, held_level
from carscope.usage.raw import raw_features

MOST_ROWS = 1000  # a side
RELIABLE = 0.9  # a region this accurate can say which other examples have its concept
MOSTLY = 0.9  # of the examples must have a value for the rest to be done without
FEWEST_TARGETS = 10


class Evidence:
    def __init__(
        self,
        network: Network,
        pool: Pool,
        truth: pd.DataFrame,
        sets: pd.DataFrame,
        activations: Activations,
        probes: Mapping[ProbeKey, Probe],
        seed: int,
    ) -> None:
        self._network, self._pool, self._sets, self._seed = network, pool, sets, seed
        self._activations, self._probes = activations, probes
        self._head = network.head or Head()
        self.draws = {d.concept: d for d in each_set(sets, "fit") if d.repeat == 0}
        self._truth = {name: truth[name].to_numpy(np.float64) for name in self.draws}
        accuracies = {name: self._accuracies(drawn) for name, drawn in self.draws.items()}
        # Where the region is most accurate; of equals, where the model has changed least.
        self.best_layer = {name: max(by, key=by.__getitem__) for name, by in accuracies.items()}
        self._reliable = {name: max(by.values()) >= RELIABLE for name, by in accuracies.items()}

    def region(self, concept: str, layer: str) -> CAR:
        """The saved region, or the default one if that has no gradient to follow."""
        probe = self._probes[ProbeKey(layer, concept, 0, "car")]
        assert isinstance(probe, CAR)
        return probe if probe.kernel == "rbf" else CAR().fit(probe.examples_, probe.has_concept_)

    def has(self, concept: str, rows: Array) -> Array:
        """As given where that is known, and otherwise by the region."""
        known, layer = self._truth[concept][rows], self.best_layer[concept]
        if (unknown := np.isnan(known)).any():
            region = self._probes[ProbeKey(layer, concept, 0, "car")]
            known[unknown] = region.predict(self._activations.of(layer, rows[unknown]))
        return known.astype(int)

    def contrast(self, concept: str, most_targets: int) -> Contrast | None:
        """None if too few of the audited examples lack the concept."""
        random = np.random.default_rng(derive_seed(self._seed, "usage", concept))
        pool, paired = self._pool, self.draws[concept].paired
        lacking = pool.scored[self.has(concept, pool.scored) == 0]
        if len(lacking) < FEWEST_TARGETS:
            return None
        targets = random.permutation(lacking)[:most_targets]
        rows, has_concept = self._pairs(concept) if paired else self._sides(concept, random)
        basic = Contrast(
            rows, has_concept, pool.groups[rows], targets, pool.groups[targets], paired
        )
        if paired:
            return basic
        both = np.concatenate([rows, targets])
        classes, error = self._classes(concept, rows, has_concept, targets)
        others = {
            other: self.has(other, both)
            for other in self.draws
            if other != concept
            and (self._reliable[other] or np.isfinite(self._truth[other][rows]).mean() >= MOSTLY)
        }
        classes = classes[:, classes[: len(rows)].any(axis=0)]
        level, adjusted, obstacle = held_level(has_concept, classes, others, error)
        strata = (
            np.unique(classes, axis=0, return_inverse=True)[1].ravel() if classes.size else 0 * both
        )
        return replace(basic, strata=strata, level=level, adjusted_for=adjusted, obstacle=obstacle)

    def _accuracies(self, drawn: ConceptSet) -> dict[str, float]:
        if drawn.folds is None:
            drawn = replace(drawn, folds=assign_folds(drawn.has_concept, drawn.groups, 5))
        found = {}
        for layer in self._activations.by_layer:
            probe = self._probes[ProbeKey(layer, drawn.concept, 0, "car")]
            predicted = out_of_fold(probe, Gram(self._activations.of(layer, drawn.rows)), drawn)
            found[layer] = float(np.mean(predicted == drawn.has_concept))
        return found

    def _pairs(self, concept: str) -> tuple[Array, Array]:
        draws = [d.rows.reshape(2, -1) for d in each_set(self._sets, "fit") if d.concept == concept]
        rows = np.unique(np.concatenate(draws, axis=1), axis=1).ravel()
        return rows, (np.arange(len(rows)) < len(rows) // 2).astype(int)

    def _sides(self, concept: str, random: np.random.Generator) -> tuple[Array, Array]:
        """Every example whose side is known, and not only one draw's: more make tighter bounds."""
        side, members = self._truth[concept].copy(), self._sets[self._sets["concept"] == concept]
        side[members["row"]] = members["has_concept"]
        rows = self._activations.rows
        chosen = [random.permutation(rows[side[rows] == which])[:MOST_ROWS] for which in (1, 0)]
        return np.concatenate(chosen), np.repeat([1, 0], [*map(len, chosen)])

    def _classes(
        self, concept: str, rows: Array, has_concept: Array, targets: Array
    ) -> tuple[Array, float]:
        """A column for each class, over the rows and then the targets; and the share misjudged."""
        pool, both = self._pool, np.concatenate([rows, targets])
        if self._head.task == "regression":
            return np.empty((len(both), 0)), 0.0
        known = np.isfinite(pool.labels[rows]).all(axis=1)
        if min(known[has_concept == side].mean() for side in (0, 1)) >= MOSTLY:
            return np.nan_to_num(pool.labels[both]), 0.0
        members = pool.members(self._head, self._activations)
        audited = pool.scored[self._references]
        inside = self.has(concept, audited)
        raw = np.split(
            raw_features(self._network.module, pool.inputs.take(np.concatenate([audited, rows]))),
            [len(audited)],
        )
        views = [View(*raw)] + [
            View(self._activations.of(layer, audited), self._activations.of(layer, rows))
            for layer in self._activations.by_layer
        ]
        guessed, error = guess_classes(
            views, members[self._references], pool.groups[audited], inside, has_concept
        )
        return np.concatenate([guessed, members[np.searchsorted(pool.scored, targets)]]), error

    @cached_property
    def _references(self) -> Array:
        """Places among the scored rows."""
        random = np.random.default_rng(derive_seed(self._seed, "usage references"))
        return random.permutation(len(self._pool.scored))[:MOST_ROWS]
