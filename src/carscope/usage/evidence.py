"""For each concept: who lacks it, who shows what it does, and what else differs between them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from carscope.data.concept_sets import ConceptSet, each_set
from carscope.data.dataset import AuditDataset
from carscope.data.examples import Activations
from carscope.model.tap import Network
from carscope.probes.car import CAR
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import ProbeKey, out_of_fold
from carscope.probes.probe import Probe
from carscope.stats.folds import assign_folds
from carscope.usage.classes import Guess, View, guess_classes
from carscope.usage.contrast import MOST_OTHERS, ClassOffsets, Contrast, obstacles
from carscope.usage.raw import raw_features
from carscope.usage.signs import causes_class, companion
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

MOST_ROWS = 1000  # a side
RELIABLE = 0.9  # a region this accurate can say which other examples have its concept
INFORMATIVE = 0.7  # below this, a region's shape is mostly noise
NEARLY_EXACT = 0.02  # guessed classes with no more errors than this are treated as labels
MOSTLY = 0.9  # of the examples must have a value for the rest to be done without
FEWEST_TARGETS = 10
CLASSES = "the classes"


class ContrastBuilder:
    def __init__(
        self,
        network: Network,
        dataset: AuditDataset,
        truth: pd.DataFrame,
        sets: pd.DataFrame,
        activations: Activations,
        probes: Mapping[ProbeKey, Probe],
        seed: int,
    ) -> None:
        self._network, self._dataset, self._sets, self._seed = network, dataset, sets, seed
        self._activations, self._probes = activations, probes
        self._kind = network.kind
        self.draws = {d.concept: d for d in each_set(sets, "fit") if d.repeat == 0}
        self._truth = {name: truth[name].to_numpy(np.float64) for name in self.draws}
        self._accuracy = {name: self._accuracies(drawn) for name, drawn in self.draws.items()}
        # Where the region is most accurate; of equals, where the model has changed least.
        self.best_layer = {n: max(by, key=by.__getitem__) for n, by in self._accuracy.items()}
        self._best = {name: max(by.values()) for name, by in self._accuracy.items()}

    def region(self, concept: str, layer: str) -> CAR | None:
        """The region to follow: the saved one, or the default if that has another kernel."""
        if self._accuracy[concept][layer] < INFORMATIVE:
            return None
        probe = self._probes[ProbeKey(layer, concept, 0, "car")]
        assert isinstance(probe, CAR)
        return (
            probe
            if probe.kernel == "rbf"
            else CAR().fit(np.asarray(probe.examples_), probe.has_concept_)
        )

    def has(self, concept: str, rows: Array) -> Array:
        """As given where that is known, and otherwise by the region, if that can say."""
        known, layer = self._truth[concept][rows], self.best_layer[concept]
        if (unknown := np.isnan(known)).any() and self._best[concept] >= INFORMATIVE:
            region = self._probes[ProbeKey(layer, concept, 0, "car")]
            known[unknown] = region.predict(self._activations.of(layer, rows[unknown]))
        return np.nan_to_num(known).astype(int)

    def contrast(self, concept: str, most_targets: int) -> Contrast | None:
        """None if too few of the audited examples lack the concept."""
        random = np.random.default_rng(derive_seed(self._seed, "usage", concept))
        dataset, paired = self._dataset, self.draws[concept].paired
        lacking = dataset.scored[self.has(concept, dataset.scored) == 0]
        if len(lacking) < FEWEST_TARGETS:
            return None
        targets = random.permutation(lacking)[:most_targets]
        rows, has_concept = self._pairs(concept) if paired else self._sides(concept, random)
        basic = Contrast(
            rows, has_concept, dataset.groups[rows], targets, dataset.groups[targets], paired
        )
        return basic if paired else self._levelled(concept, basic)

    def _levelled(self, concept: str, contrast: Contrast) -> Contrast:
        """With the classes and the other concepts held level between its sides."""
        dataset, rows, side = self._dataset, contrast.rows, contrast.has_concept
        both = np.concatenate([rows, contrast.targets])
        known = ~np.isnan(dataset.labels[rows].sum(axis=1))
        labelled = min(known[side == which].mean() for which in (0, 1)) >= MOSTLY
        guessing = not labelled and self._kind.has_classes
        audited = dataset.scored[self._references] if guessing else rows[:0]
        inputs = dataset.inputs.take(np.concatenate([rows, audited]))
        raw, raw_audited = np.split(raw_features(self._network.module, inputs), [len(rows)])
        others = {name: self.has(name, both) for name in self._others_known_on(concept, rows)}
        if guessing:
            guess = self._guess(concept, contrast, View(raw_audited, raw), [*others][:MOST_OTHERS])
        else:
            classes = np.nan_to_num(dataset.labels[both])
            classes = classes[:, :0] if not self._kind.has_classes else classes
            guess = Guess(classes, classes, 0.0)
        classes = guess.likeliest[:, guess.likeliest[: len(rows)].any(axis=0)]

        names, obstacle = obstacles(side, classes, others, guess.error)
        if obstacle:  # all that can be measured is their joint effect
            strata, level = np.zeros(len(both), dtype=int), np.ones((len(both), 1))
            return replace(contrast, obstacle=obstacle, strata=strata, level=level)
        rest = np.column_stack([np.ones(len(both)), *(others[name] for name in names)])
        level, offsets = np.column_stack([rest, classes]), None
        held = [CLASSES] * bool(classes.size) + names
        if classes.size:
            seed, count = derive_seed(self._seed, "signs", concept), len(rows)
            if causes_class(raw, side, level[:count], rest[:count], contrast.groups, seed):
                level, classes, held = rest, classes[:, :0], names
            elif guess.error > NEARLY_EXACT:
                offsets = self._offsets(guess, [concept, *names])
        extra = companion(raw, side, level[: len(rows)])
        strata = np.zeros(len(both), dtype=int)
        if classes.size and not offsets:
            strata = np.unique(classes, axis=0, return_inverse=True)[1].ravel()
        return replace(
            contrast,
            strata=strata,
            level=rest if offsets else level,
            offsets=offsets,
            adjusted_for=tuple(held),
            companion=extra,
        )

    def _others_known_on(self, concept: str, rows: Array) -> list[str]:
        given = {name: np.isfinite(truth[rows]).mean() for name, truth in self._truth.items()}
        known = (n for n in self.draws if given[n] >= MOSTLY or self._best[n] >= RELIABLE)
        return [name for name in known if name != concept]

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

    def _guess(self, concept: str, contrast: Contrast, raw: View, others: list[str]) -> Guess:
        """Over the rows and then the targets, whose classes are known."""
        dataset, audited, at = (
            self._dataset,
            self._dataset.scored[self._references],
            self._activations.of,
        )
        layers = [View(at(n, audited), at(n, contrast.rows)) for n in self._activations.by_layer]
        labels, inside = self._members[self._references], self.has(concept, audited)
        flags = View(
            *(
                np.reshape([self.has(n, rows) for n in others], (-1, len(rows))).T
                for rows in (audited, contrast.rows)
            )
        )
        guess = guess_classes(
            [raw, *layers], labels, dataset.groups[audited], inside, contrast.has_concept, flags
        )
        own = self._members[np.searchsorted(dataset.scored, contrast.targets)]
        return Guess(
            np.vstack([guess.likeliest, own]), np.vstack([guess.unbiased, own]), guess.error
        )

    def _offsets(self, guess: Guess, concepts: list[str]) -> ClassOffsets:
        audited, labels = self._dataset.scored[self._references], self._members[self._references]
        seen = labels.any(axis=0)
        design = np.column_stack([labels[:, seen], *(self.has(name, audited) for name in concepts)])
        weights = np.linalg.pinv(design - design.mean(axis=0), rcond=1e-8)[: seen.sum()]
        return ClassOffsets(guess.unbiased[:, seen], audited, weights)

    @cached_property
    def _members(self) -> Array:
        return self._dataset.members(self._kind, self._activations)

    @cached_property
    def _references(self) -> Array:
        """Places among the scored rows."""
        random = np.random.default_rng(derive_seed(self._seed, "usage references"))
        return random.permutation(len(self._dataset.scored))[:MOST_ROWS]
