"""The remedies for an estimator with scikit-learn's interface."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from carscope.errors import InputError, user_code
from carscope.estimators import Blind, blanked
from carscope.examples.rows import rows_at
from carscope.models.predictor import Predictor
from carscope.repairing import cloning
from carscope.repairing.choosing import Chosen, Fitted, Remedy
from carscope.repairing.design import RepairDesign
from carscope.repairing.hiding import hidden_of
from carscope.repairing.mixture import UNKNOWN, Mixture
from carscope.repairing.trials import RepairRows
from carscope.repairing.weights import deep_copy
from carscope.util.arrays import Array, as_numpy
from carscope.util.seeds import derive_seed

WRAPPED = 0.002  # in Brier score, which each further part of a model must gain
BLENDED = 0.3  # the share of a refitted clone, beside the averaged original
EXACT, MOST_COPIES = 1e-9, 20  # in probability; of one row
RELOADED = 1e-6  # in probability, by which a saved model may differ
SAVING = "Give the pipeline's functions names in a module, or use only scikit-learn's own steps"


class Estimators:
    """Fits estimators on the design's rows, which it holds as the model takes them."""

    def __init__(
        self, predictor: Predictor, design: RepairDesign, rows: RepairRows, seed: int
    ) -> None:
        self.predictor, self.design, self.seed = predictor, design, seed
        self.original = predictor.model
        self.given = design.dataset.inputs.take(design.rows).selected()
        edited, self.hidden = [rows.edits[sides.concept] for sides in design.paired], None
        edited += [rows.columns[s.concept] for s in design.concepts if s.concept in rows.columns]
        if all(edited) and not self.predictor.preprocess:
            examples = self.predictor.selected(self.examples(design.examples))
            is_table = getattr(examples, "ndim", 0) == 2
            read = pd.DataFrame(as_numpy(examples)).columns if is_table else []
            self.hidden = hidden_of(filter(None, edited), as_numpy(examples), read)

    def examples(self, rows: Array) -> Any:
        return rows_at(self.given, self.design.at(rows))

    def holding(self, model: Any) -> Predictor:
        return replace(self.predictor, model=model)

    def logits(self, model: Any, rows: Array) -> Array:
        with user_code("Running the refitted model", "Give more examples of every value"):
            return as_numpy(self.holding(model).logits(self.examples(rows), len(rows)))

    def probabilities(self, model: Any, rows: Array) -> Array:
        return self.design.kind.responses(self.logits(model, rows))

    def refits(self) -> Iterator[Remedy]:
        """Yield the ways to refit the estimator where the concepts tell nothing of the class."""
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
            if abs(self._weights(entries(design)) - 1).max() < 0.05:  # it is balanced already
                yield Remedy(way, cache(partial(self._refit, entries, "")))
                continue
            weighted = cloning.takes_weights(self.original)
            for balancing in ["reweighted"] if weighted else ["resampled"] * repeatable:
                yield Remedy(f"{way} {balancing}".strip(), partial(self._refit, entries, balancing))
            yield Remedy(f"{way} subsampled".strip(), partial(self._refit, entries, "subsampled"))

    def averaged(self, refits: list[Remedy]) -> list[Remedy]:
        """List the remedies that keep the original, by averaging it over the hidden columns."""
        hidden, model, rows = self.hidden, self.original, self.design.examples
        if not hidden or self.predictor.method != "predict_proba":
            return []
        # Recalibrating would lose a tuned threshold.
        likeliest = np.asarray(model.classes_)[self.logits(model, rows).argmax(axis=1)]
        decided = np.ravel(model.predict(self.predictor.prepared(self.examples(rows))))
        if np.mean(decided != likeliest) > 0.005 or hasattr(model, "response_method"):
            return []
        given = deep_copy(model), hidden.settings, hidden.shares, hidden.deleted, (1.0, [0.0])

        def fit(refit: Remedy | None, design: RepairDesign) -> Fitted:
            blind = Blind(*given, (refit.fit(design).model, BLENDED) if refit else None)
            return Fitted(blind, partial(self.logits, blind))

        # A strong shortcut leaves the original with little else, and a refit then adds to it.
        ways = {"averaged": None, "averaged blended": refits[0]}
        return [
            Remedy(method, partial(fit, refit), calibrates=True, handicap=WRAPPED * number)
            for number, (method, refit) in enumerate(ways.items(), 1)
        ]

    def as_given(self, rows: Array, seed: int) -> Any:
        """Fit a clone on these examples, with nothing changed."""
        return self._clone(self.examples(rows), rows, None, seed)

    def delivered(self, chosen: Chosen) -> Any:
        """Fit the chosen remedy on all the examples. It has no wrapper unless it needs one."""
        model = chosen.remedy.fit(self.design).model
        if chosen.calibration:
            factor, shifts = chosen.calibration
            model.calibration = factor, shifts[0].tolist()
        elif isinstance(model, Blind):
            with suppress(InputError):  # its encoder may refuse the values that it has not seen
                if self._difference(model.estimator, model) <= EXACT:
                    return model.estimator
        return model

    def saved(self, model: Any) -> bytes:
        """Write a model in skops' format. Raise InputError unless it loads and predicts alike."""
        from skops import io

        with user_code("Saving it with skops and loading it back", SAVING):
            content = io.dumps(model)
            loaded = io.loads(content, trusted=io.get_untrusted_types(data=content))
        if not self._difference(model, loaded) <= RELOADED:  # NaN fails too
            raise InputError(f"Saved with skops and loaded back, it predicts otherwise. {SAVING}.")
        return content

    def _difference(self, first: Any, second: Any) -> float:
        rows = self.design.rows
        return abs(self.probabilities(first, rows) - self.probabilities(second, rows)).max()

    def _given_rows(self, design: RepairDesign) -> Mixture:
        """Take the examples as they are, so that only the observed concepts need balancing."""
        mixture, rows, observed = design.mixture, design.examples, design.observed
        levels = np.full((len(design.classes), sum(observed)), UNKNOWN)
        levels[mixture.origins] = mixture.levels[:, observed]
        return Mixture(rows, rows, design.classes[rows], levels[rows], mixture.class_shares)

    def _one_version(self, design: RepairDesign) -> Mixture:
        """Take one version of each example. The values are dealt in turn within each class."""
        mixture, random = design.mixture, self._random("versions")
        origins, codes, counts = np.unique(mixture.origins, return_inverse=True, return_counts=True)
        order = np.lexsort([random.random(len(origins)), counts, design.classes[origins]])
        turns = np.argsort(order) % counts
        version = pd.Series(codes).groupby(codes).cumcount().to_numpy()
        return mixture.take(version == turns[codes])

    def _weights(self, mixture: Mixture) -> Array:
        """Weights for ``fit``, which applies its own class weights. An example's sum to about 1."""
        if cloning.weights_its_classes(self.original):
            counts = np.bincount(mixture.classes, mixture.plain_weights, len(mixture.class_shares))
            mixture = replace(mixture, class_shares=counts)
        return mixture.weights * mixture.plain_weights.sum()

    def _refit(
        self, entries: Callable[[RepairDesign], Mixture], balancing: str, design: RepairDesign
    ) -> Fitted:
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
        model = Blind(model, [hidden.blank], deleted=hidden.deleted) if hidden else model
        return Fitted(model, partial(self.logits, model))

    def _clone(self, examples: Any, origins: Array, weights: Array | None, seed: int) -> Any:
        classes, known = self.design.classes[origins], np.asarray(self.original.classes_)
        if len(np.unique(classes)) < len(known):
            raise InputError("It would leave a class with no rows.")
        groups, prepared = self.design.dataset.groups[origins], self.predictor.prepared(examples)
        return cloning.fitted_clone(self.original, prepared, known[classes], weights, groups, seed)

    def _random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, "estimator", purpose))
