"""A concept's two sides with what is known of their examples, and one way of comparing them."""

from typing import TypeVar

import numpy as np
import pandas as pd

from carscope.concepts.sides import Sides
from carscope.effects.adjustment import Adjustment, indicators, left_over
from carscope.effects.columns import carrying_columns
from carscope.effects.effect import Effect, Evidence, Outputs
from carscope.effects.on_inputs import InputReader
from carscope.util.arrays import Array
from carscope.util.wording import listed

K = TypeVar("K")
MOST_FACTORS, EXAMPLES_A_FACTOR = 10, 20
COVERED = 0.75  # of the examples that lack a concept must be comparable, to clear it
CLASSES = "the classes"


class ObservedSides:
    """One concept's two sides, with the labels and other concepts of their examples."""

    def __init__(
        self,
        outputs: Outputs,
        reader: InputReader,
        rows: Array,
        has_concept: Array,
        others: dict[str, Array],
    ) -> None:
        self.outputs, self.reader, self.rows, self.has = outputs, reader, rows, has_concept
        self.others, self.groups = others, outputs.dataset.groups[rows]
        self.labels = outputs.dataset.labels[rows].astype(np.float64)
        self.labelled: Array = np.isnan(self.labels).sum(axis=1) == 0

    @classmethod
    def of(
        cls, outputs: Outputs, reader: InputReader, sides: Sides, concepts: list[str]
    ) -> "ObservedSides":
        rows = np.concatenate([sides.present, sides.absent])
        has = np.arange(len(rows)) < len(sides.present)
        values = {name: reader.value(name, rows) for name in concepts if name != sides.concept}
        # One that is known only where this concept is present, or absent, says nothing more.
        # An unknown value is one more, so that no example is lost to it.
        useful = {
            name: np.nan_to_num(known, nan=max(np.nanmax(known), 1) + 1).astype(int)
            for name, known in values.items()
            if all(np.isfinite(known[has == side]).any() for side in (0, 1))
            and len(np.unique(known)) > 1
        }
        return cls(outputs, reader, rows, has, _closest(has, useful))

    def labelled_part(self) -> "ObservedSides":
        known = self.labelled
        others = {name: codes[known] for name, codes in self.others.items()}
        return ObservedSides(self.outputs, self.reader, self.rows[known], self.has[known], others)

    @property
    def has_labels(self) -> bool:
        return all(self.labelled[self.has == side].mean() >= 0.5 for side in (0, 1))

    def adjusted(self, *, labels: bool, others: bool = True) -> Adjustment:
        factors, numbers = self.label_terms() if labels else ([], self.labels[:, :0])
        more = [*self.others.values()] if others else []
        return Adjustment(self.has, self.groups, factors, numbers, more)

    def label_terms(self) -> tuple[list[Array], Array]:
        """The labels as factors, and as numbers too if they are quantities."""
        kind, labels = self.outputs.model.kind, self.labels
        if kind.exclusive:
            return [labels.argmax(axis=1)], labels[:, :0]
        if kind.has_classes:
            factors = _closest(self.has, dict(enumerate(labels.T.astype(int))))
            return [*factors.values()], labels[:, :0]
        ranks = pd.DataFrame(labels).rank(pct=True).to_numpy()
        bands = np.ceil(ranks * np.clip(len(labels) // 100, 2, 10)).astype(int)
        scaled = (labels - labels.mean(axis=0)) / (labels.std(axis=0) + 1e-300)
        return [*_closest(self.has, dict(enumerate(bands.T))).values()], scaled

    def measure(self, adjustment: Adjustment, *, labels: bool, assumed: str, seed: int) -> Effect:
        outputs, weights, targets = self.outputs, adjustment.weights, adjustment.targets
        responses = outputs.responses(self.rows)
        predicted = outputs.model.kind.predictions(outputs.logits(self.rows)).astype(np.float64)
        estimate = adjustment.estimate(responses, outputs.level, outputs.typical_jump)
        strongest = responses[:, np.argmax(abs(estimate.effect) / (outputs.spread + 1e-300))]
        columns, by_proxy = carrying_columns(outputs, self.rows, self.has, weights, strongest)
        adjusted_for = (*[CLASSES] * labels, *self.others)
        lacking = (
            f"{1 - adjustment.coverage:.0%} of the examples without it are of classes that never "
            "have it"
        )
        names = listed([*[CLASSES] * labels, *map(repr, self.others)])
        besides = f", apart from {names}" if names else ""
        sentences = [assumed, f"Nothing else that moves the output goes with the concept{besides}"]
        if adjustment.coverage < 0.99:
            sentences.append(f"The effect leaves some out: {lacking}")
        correct = outputs.correct(self.rows, self.rows)
        accuracy = float(correct[targets].mean())
        return Effect(
            Evidence.OBSERVED,
            estimate,
            responses[targets].mean(axis=0),
            weights @ predicted,
            int((self.has | targets).sum()),
            self._matched(adjustment, labels, seed),
            self._flipped(adjustment, predicted, labels),
            gap=lacking if adjustment.coverage < COVERED else "",
            assumed=" ".join(f"{sentence}." for sentence in sentences if sentence),
            adjusted_for=adjusted_for,
            robustness=adjustment.robustness(responses),
            columns=columns,
            by_proxy=by_proxy,
            accuracy=(accuracy, float(np.clip(accuracy + weights @ correct, 0, 1))),
        )

    def _flipped(
        self, adjustment: Adjustment, predicted: Array, labels: bool
    ) -> tuple[float, float, float]:
        """Limits on the net change in predictions, which may be large though no class's is."""
        if not self.outputs.model.kind.exclusive:
            return np.nan, 0, 0
        level = self.outputs.level
        shares = adjustment.estimate(predicted, level / predicted.shape[1])
        fewest, most = shares.least.sum() / 2, adjustment.estimate(predicted, level).most.sum() / 2
        if labels:  # errors in both directions cancel in the shares, but not in the accuracy
            right = (predicted * self.labels).sum(axis=1, keepdims=True)
            fewest = max(fewest, adjustment.estimate(right, level / 2).least[0])
        return np.nan, float(fewest), float(most)

    def _matched(self, adjustment: Adjustment, labels: bool, seed: int) -> Array:
        """For each example without the concept, one with it that is like it in every factor."""
        random, present = np.random.default_rng(seed), np.flatnonzero(self.has)
        factors = [*(self.label_terms()[0] if labels else []), *self.others.values()]
        codes = np.column_stack([np.zeros(len(self.has)), *factors])
        targets = random.permutation(np.flatnonzero(adjustment.targets))[:2000]
        chosen = [
            present[
                np.argmin((codes[present] != codes[row]).sum(axis=1) + random.random(len(present)))
            ]
            for row in targets
        ]
        return self.rows[np.stack([chosen, targets])]


def _closest(has_concept: Array, factors: dict[K, Array]) -> dict[K, Array]:
    """The factors that go most with the concept, as many as there are examples for."""
    order = sorted(factors, key=lambda name: left_over(has_concept, indicators(factors[name])))
    most = min(MOST_FACTORS, max(len(has_concept) // EXAMPLES_A_FACTOR, 1))
    return {name: factors[name] for name in order[:most]}
