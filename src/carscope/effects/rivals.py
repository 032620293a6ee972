"""Looking for a better explanation of an observed effect, among the words or the inputs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth
from sklearn.feature_extraction.text import CountVectorizer

from carscope.concepts.sides import Sides
from carscope.effects.adjustment import Adjustment, indicators
from carscope.effects.effect import Basis, Effect, Evidence, Outputs
from carscope.effects.located import effect_by_edit
from carscope.effects.on_inputs import InputReader
from carscope.effects.sides import CLASSES, ObservedSides
from carscope.util.arrays import Array
from carscope.util.wording import counted
from carscope.util.words import words_in

MOST_WORDS, TRIED = 2000, 3
APART = 0.05  # of each side must have a rival, and lack it. Otherwise it is a part of the concept


def second_look(
    outputs: Outputs, reader: InputReader, sides: Sides, effect: Effect, bounds: Array, seed: int
) -> Effect:
    """Test an observed effect that would count as use, or that is undecided for want of labels."""
    estimate, basis = effect.estimate, effect.obstacle[0] if effect.obstacle else None
    counts = (estimate.least > 0) & (abs(estimate.effect) >= bounds) & (basis is None)
    is_undecided = basis is None and not (counts.any() or (estimate.most < bounds).all())
    lacks_labels = bool(
        outputs.dataset.labelled and np.isnan(outputs.dataset.labels[sides.present]).all()
    )
    lacks_labels = lacks_labels and (is_undecided or basis is Basis.UNLABELLED)
    if not (lacks_labels or (counts.any() and not effect.by_proxy)):
        return effect
    label = int(np.argmax((abs(estimate.effect) + 1e-6 * estimate.effect) / bounds * counts))
    if not (made := effect_by_edit(outputs, sides, seed)):
        return (
            effect if lacks_labels else _with_rival(outputs, reader, sides, effect, label, bounds)
        )
    tested, inputs = made[0], f"the {counted(made[1], 'input')} that showed the concept"
    if lacks_labels:
        assumed = f"The sets have no labels, so {inputs} were edited. It is no more than those."
        return replace(tested, evidence=Evidence.INFERRED, pairs=effect.pairs, assumed=assumed)
    by_edit = f"an edit of {inputs} gives {tested.estimate.effect[label]:+.3f}"
    if (tested.estimate.most < bounds).all() or _explains(
        tested.estimate.effect, estimate.effect, bounds
    ):
        return replace(
            effect, obstacle=(Basis.RIVAL, f"{by_edit}, so the difference comes from others")
        )
    return replace(effect, assumed=f"{effect.assumed} As a check, {by_edit}.")


def _explains(left: Array, observed: Array, bounds: Array) -> bool:
    """Whether what is ``left`` of the observed effect is under half, and too small to count."""
    return bool((abs(left) < bounds).all() and abs(left).max() < abs(observed).max() / 2)


def _with_rival(
    outputs: Outputs, reader: InputReader, sides: Sides, effect: Effect, label: int, bounds: Array
) -> Effect:
    """Adjust for whatever goes with both the concept and the output, and name it if that is all."""
    compared = ObservedSides.of(outputs, reader, sides, [])
    if within := CLASSES in effect.adjusted_for:
        compared = compared.labelled_part()
    rows, has = compared.rows, compared.has
    if not (len(rows) and 0 < has.mean() < 1):  # it was recognised among other examples
        return effect
    names, rivals = _cues(outputs, reader, rows)
    shares = np.array([rivals[has == side].mean(axis=0) for side in (False, True)])
    factors, numbers = compared.label_terms() if within else ([], np.empty((len(rows), 0)))
    basis = orth(np.column_stack([np.ones(len(rows)), numbers, *map(indicators, factors), has]))
    responses, rest = outputs.responses(rows), rivals - basis @ (basis.T @ rivals)
    slopes = responses[:, label] @ rest / ((rest**2).sum(axis=0) + 1)
    carried = slopes * (shares[1] - shares[0]) * np.sign(effect.estimate.effect[label])
    carried *= (np.minimum(shares, 1 - shares) >= APART).all(axis=0)
    for place in np.argsort(-carried)[: min(TRIED, (carried > 0).sum())]:
        adjusted = Adjustment(
            has, compared.groups, factors, numbers, [rivals[:, place].astype(int)]
        )
        if adjusted.separable and _explains(
            left := adjusted.weights @ responses, effect.estimate.effect, bounds
        ):
            reason = (
                f"{names[place]} goes with the concept and explains the difference better: beside "
                f"it, the effect is {left[label]:+.3f}"
            )
            return replace(effect, obstacle=(Basis.RIVAL, reason))
    return effect


def _cues(outputs: Outputs, reader: InputReader, rows: Array) -> tuple[list[str], Array]:
    """Tell which rows have each common word, each value of a column, or each input high."""
    inputs = outputs.dataset.inputs.take(rows)
    if isinstance(inputs.raw(0), str):
        counter = CountVectorizer(analyzer=words_in, binary=True, max_features=MOST_WORDS)
        # One word more, as texts that have none are refused.
        has = counter.fit_transform([*map(inputs.raw, range(len(rows))), "a"])[:-1].toarray()
        return [f'the word "{word}"' for word in counter.get_feature_names_out()], has * 1.0
    if isinstance(
        table := inputs.selected() if inputs.source().has_columns else None, pd.DataFrame
    ):
        sides = [(name, side) for name, cells in table.items() for side in _divisions(cells)]
        return [f'column "{name}"' for name, _ in sides], np.array(
            [s for _, s in sides], float
        ).reshape(-1, len(rows)).T
    features = reader.features(rows)
    return ["another part of the input"] * features.shape[1], (
        features > features.mean(axis=0)
    ) * 1.0


def _divisions(cells: pd.Series) -> list[Any]:
    if cells.dtype.kind in "iufM" and cells.nunique() > 2:
        return [(cells > cut).fillna(False) for cut in cells.quantile([0.25, 0.5, 0.75])] + [
            cells.isna()
        ]
    text = cells.astype(str)
    return [text == value for value in text.value_counts().index[:10]]
