"""The remedies for an estimator with scikit-learn's interface."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from carscope.errors import InputError, user_code
from carscope.estimators import Blind, blanked, log_of
from carscope.examples.rows import rows_at
from carscope.models.predictor import Predictor
from carscope.repairing import cloning
from carscope.repairing.choosing import Chosen, Remedy
from carscope.repairing.design import RepairDesign
from carscope.repairing.hiding import hidden_of
from carscope.repairing.mixture import UNKNOWN, Mixture
from carscope.repairing.trials import RepairRows
from carscope.util.arrays import Array, as_numpy
from carscope.util.seeds import derive_seed

WRAPPED = 0.002  # in Brier score, which each further part of a model must gain
BLENDED = 0.3  # the share of a refitted clone, beside the averaged original
EXACT, MOST_COPIES = 1e-9, 20  # in probability; of one row


class Estimators:
    """Fits estimators on the design's rows, which it holds as the model takes them."""

    def __init__(
        self, predictor: Predictor, design: RepairDesign, rows: RepairRows, seed: int
    ) -> None:
        self.predictor, self.design, self.seed = predictor, design, seed
        self.original, self.given = (
            predictor.model,
            design.dataset.inputs.take(design.rows).selected(),
        )
        edited, self.hidden = [rows.edits[sides.concept] for sides in design.paired], None
        edited += [rows.columns[s.concept] for s in design.concepts if s.concept in rows.columns]
        if all(edited) and not self.predictor.preprocess:
            examples = self.predictor.selected(self.examples(design.examples))
            is_table = getattr(examples, "ndim", 0) == 2
            read = pd.DataFrame(as_numpy(examples)).columns if is_table else []
            self.hidden = hidden_of(filter(None, edited), as_numpy(examples), read)

    def examples(self, rows: Array) -> Any:
        return rows_at(self.given, self.design.at(rows))

    def copy_of_original(self) -> Any:
        with user_code("Copying the model", "A repair needs one that copy.deepcopy can copy"):
            return copy.deepcopy(self.original)

    def holding(self, model: Any) -> Predictor:
        return replace(self.predictor, model=model)

    def logits(self, model: Any, rows: Array) -> Array:
        with user_code("Running the refitted model", "Give more examples of every value"):
            return as_numpy(self.holding(model).logits(self.examples(rows), len(rows)))

    def refits(self) -> Iterator[Remedy]:
        """Each fits the same estimator where the concepts tell nothing of the class."""
        design, repeatable = self.design, not cloning.splits_its_rows(self.original)
        ways: dict[str, Callable[[RepairDesign], Mixture]]
        if self.hidden:
            ways = {"dropped": self._given_rows}
        elif design.paired:
            ways = {"randomised": self._one_version}
            ways |= {"augmented": lambda part: part.mixture} if repeatable else {}
        else:
            ways = {"": self._given_rows}
        for way, entries in ways.items():
            if self._is_balanced(entries(design)):
                yield Remedy(way, cache(partial(self._refit, entries, None)))
                continue
            weighted = cloning.takes_weights(self.original)
            for balancing in ["reweighted"] if weighted else ["resampled"] * repeatable:
                yield Remedy(f"{way} {balancing}".strip(), partial(self._refit, entries, balancing))
            yield Remedy(f"{way} subsampled".strip(), partial(self._refit, entries, "subsampled"))

    def averaged(self, refits: list[Remedy]) -> list[Remedy]:
        """The original, with all that it learned from its own examples, if that can be kept."""
        hidden, model, rows = self.hidden, self.original, self.design.examples
        if not hidden or self.predictor.method != "predict_proba":
            return []
        # Recalibrating would lose a tuned threshold.
        likeliest = np.asarray(model.classes_)[self.logits(model, rows).argmax(axis=1)]
        decided = np.ravel(model.predict(self.predictor.prepared(self.examples(rows))))
        if np.mean(decided != likeliest) > 0.005 or hasattr(model, "response_method"):
            return []
        given = (
            self.copy_of_original(),
            hidden.settings,
            hidden.shares,
            hidden.deleted,
            (1.0, [0.0]),
        )

        def fit(refit: Remedy | None, design: RepairDesign) -> FittedEstimator:
            refitted = (refit.fit(design).model, BLENDED) if refit else None
            return FittedEstimator(self, Blind(*given, refitted))

        # A strong shortcut leaves the original with little else, and a refit then adds to it.
        ways = {"averaged": None, "averaged blended": refits[0]}
        return [
            Remedy(method, partial(fit, refit), calibrates=True, handicap=WRAPPED * number)
            for number, (method, refit) in enumerate(ways.items(), 1)
        ]

    def as_given(self, rows: Array, seed: int) -> "FittedEstimator":
        """A clone fitted on these examples with nothing changed."""
        return FittedEstimator(self, self._clone(self.examples(rows), rows, None, seed))

    def delivered(self, chosen: Chosen) -> Any:
        """The remedy, fitted on all the examples. It has no wrapper unless it needs one."""
        model = chosen.remedy.fit(self.design).model
        if chosen.calibration:
            factor, shifts = chosen.calibration
            model.calibration = factor, shifts[0].tolist()
        elif isinstance(model, Blind):
            try:
                bare, wrapped = (
                    softmax(self.logits(own, self.design.rows), axis=1)
                    for own in (model.estimator, model)
                )
            except InputError:  # its encoder refuses the values that it has not seen
                return model
            return model.estimator if abs(bare - wrapped).max() <= EXACT else model
        return model

    def _given_rows(self, design: RepairDesign) -> Mixture:
        """The examples as they are, which only the observed concepts need balancing."""
        mixture, rows = design.mixture, design.examples
        observed = [not sides.paired for sides in design.concepts]
        levels = np.full((len(design.classes), sum(observed)), UNKNOWN)
        levels[mixture.origins] = mixture.levels[:, observed]
        return Mixture(rows, rows, design.classes[rows], levels[rows], mixture.class_shares)

    def _one_version(self, design: RepairDesign) -> Mixture:
        """Of each example. The values are dealt in turn within each class."""
        mixture, random = design.mixture, self._random("versions")
        origins, codes, counts = np.unique(mixture.origins, return_inverse=True, return_counts=True)
        order = np.lexsort([random.random(len(origins)), counts, design.classes[origins]])
        turns = np.argsort(order) % counts
        version = pd.Series(codes).groupby(codes).cumcount().to_numpy()
        return mixture.take(version == turns[codes])

    def _weights(self, mixture: Mixture) -> Array:
        """For ``fit``, which applies any class weights of its own. An example's come to about 1."""
        if cloning.weights_its_classes(self.original):
            counts = np.bincount(mixture.classes, mixture.plain_weights, len(mixture.class_shares))
            mixture = replace(mixture, class_shares=counts)
        return mixture.weights * mixture.plain_weights.sum()

    def _is_balanced(self, mixture: Mixture) -> bool:
        return bool(abs(self._weights(mixture) - 1).max() < 0.05)

    def _refit(
        self,
        entries: Callable[[RepairDesign], Mixture],
        balancing: str | None,
        design: RepairDesign,
    ) -> "FittedEstimator":
        mixture = entries(design)
        places, weights = np.arange(len(mixture)), self._weights(mixture)
        if balancing == "subsampled":
            places = mixture.subsample(self._random("subsample"), by_class=False)
        elif balancing == "resampled":
            copies = np.rint(weights / np.quantile(weights, 0.1)).clip(1, MOST_COPIES)
            places = np.repeat(places, copies.astype(int))
        places = places[np.argsort(mixture.origins[places], kind="stable")]
        examples, origins = self.examples(mixture.rows[places]), mixture.origins[places]
        if hidden := self.hidden:
            examples = blanked(as_numpy(examples), hidden.blank, hidden.deleted)
        given = weights[places] if balancing == "reweighted" else None
        model = self._clone(examples, origins, given, self.seed)
        return FittedEstimator(
            self, Blind(model, [hidden.blank], deleted=hidden.deleted) if hidden else model
        )

    def _clone(self, examples: Any, origins: Array, weights: Array | None, seed: int) -> Any:
        classes, known = self.design.classes[origins], np.asarray(self.original.classes_)
        if len(np.unique(classes)) < len(known):
            raise InputError("It would leave a class with no rows.")
        groups, prepared = self.design.dataset.groups[origins], self.predictor.prepared(examples)
        return cloning.fitted_clone(self.original, prepared, known[classes], weights, groups, seed)

    def _random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, "estimator", purpose))


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    estimators: Estimators
    model: Any

    def logits(self, rows: Array) -> Array:
        return self.estimators.logits(self.model, rows)


def intended_weights(design: RepairDesign, original: Array) -> Array:
    """How much each class counts, for a model that weights them, going by its probabilities."""
    logs = log_of(softmax(original[design.at(design.examples)].astype(np.float64), axis=1))
    wanted = np.eye(logs.shape[1])[design.classes[design.examples]]
    weights = np.ones(logs.shape[1])
    for _ in range(50):  # until, weighted by class, its mean probabilities are the labels' shares
        each = wanted @ weights
        weights *= each @ np.exp(logs) / (each @ wanted)
        weights /= weights.mean()
    return weights
