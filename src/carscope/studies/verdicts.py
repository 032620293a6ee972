"""Whether the model's output depends on each concept, from its outputs alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.definition import Premise
from carscope.concepts.sides import Sides, each_comparison
from carscope.config.params import UsageParams
from carscope.effects.effect import DEFAULT_BOUND, Effect, Evidence, Outputs
from carscope.effects.groups import group_accuracy
from carscope.effects.judging import (
    CANNOT_TELL,
    MOST_CLASSES,
    RARE,
    USED,
    Judgement,
    Standard,
    judge,
)
from carscope.effects.observed import observed_effect
from carscope.effects.on_inputs import InputReader
from carscope.effects.pairs import within_pairs
from carscope.effects.rivals import second_look
from carscope.effects.spread import observed_spread, spread_by_edits
from carscope.examples.dataset import AuditDataset
from carscope.models.base import Model
from carscope.outputs.activations import Activations
from carscope.probes.fitting import first_draws
from carscope.studies.shared.display import changed_pairs
from carscope.studies.shared.findings import Findings, effect_metrics
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.names import escape
from carscope.util.seeds import derive_seed
from carscope.util.threads import one_blas_thread

FIGURES = ["label", "effect", "effect_low", "effect_high", "q_value"]


def run(
    model: Model,
    dataset: AuditDataset,
    outputs: Activations,
    truth: pd.DataFrame,
    sets: pd.DataFrame,
    compared: pd.DataFrame,
    causes_label: Mapping[str, Premise],
    usage: UsageParams,
    seed: int,
) -> Findings:
    known = Outputs(model, dataset, outputs, usage.level)
    return of_outputs(known, truth, sets, compared, causes_label, usage, seed, may_edit=True)


def of_outputs(
    known: Outputs,
    truth: pd.DataFrame,
    sets: pd.DataFrame,
    compared: pd.DataFrame,
    causes_label: Mapping[str, Premise],
    usage: UsageParams,
    seed: int,
    *,
    may_edit: bool,
) -> Findings:
    """Without ``may_edit``, the model is not run, so the outputs may be those of a refit."""
    dataset, kind = known.dataset, known.model.kind
    bounds = known.bounds(usage.smallest_effect)
    comparisons = list(each_comparison(compared))
    draws = {drawn.concept: drawn for drawn in first_draws(sets)}
    reader = InputReader(known, truth, draws, [sides for sides in comparisons if not sides.paired])

    def measure(sides: Sides) -> Effect:
        name = sides.concept
        settings = causes_label.get(name), bounds, derive_seed(seed, "verdicts", name)

        def observed(outputs: Outputs, two: Sides) -> Effect:
            return observed_effect(outputs, reader, two, [*draws], *settings)

        with one_blas_thread():
            if sides.paired:
                return (spread_by_edits if sides.values else within_pairs)(known, sides)
            if sides.values:
                return observed_spread(known, sides, observed)
            effect = observed(known, sides)
            return second_look(known, reader, sides, effect, *settings[1:]) if may_edit else effect

    measured = {sides.concept: measure(sides) for sides in progress.track(comparisons, "concepts")}
    limits = [known.bounds(usage.smallest_effect, e.lower_means) for e in measured.values()]
    standards = [Standard(b, usage.smallest_flipped, usage.level, kind.has_classes) for b in limits]
    parts, rows, edited, judgements = [], [], {}, judge([*measured.values()], standards)
    for sides, standard, judged in zip(comparisons, standards, judgements, strict=True):
        name, effect = sides.concept, measured[sides.concept]
        if effect.by_value:  # the pairs that are shown and patched are those behind the verdict
            ends = sides.between(*effect.by_value.ends(judged.label))
            measured[name] = replace(effect, pairs=measure(ends).pairs)
        parts.append(_by_class(name, effect, judged, known, standard.bounds))
        rows.append(_row(effect, judged, parts[-1].iloc[judged.label], kind.has_classes))
        if effect.evidence is Evidence.EDITS:
            edited[name] = measured[name].pairs, judged.label
    effects, verdicts = pd.concat(parts, ignore_index=True), pd.DataFrame(rows)
    values = _by_value(measured, dataset.classes)
    if len(dataset.classes) > MOST_CLASSES:
        populated = np.array(dataset.classes)[dataset.members(kind, known.stored).any(axis=0)]
        notable = effects["effect"].abs() >= effects["bound"] / 5
        effects = effects[effects["label"].isin([*populated, *verdicts["label"]]) | notable]
        values = values.merge(effects[["concept", "label"]])

    metrics = effect_metrics(effects, verdicts)
    metrics |= {f"concept/{escape(v.concept)}/flipped": v.flipped for v in verdicts.itertuples()}
    metrics |= {f"usage/{v}": float((verdicts["verdict"] == v).sum()) for v in (USED, CANNOT_TELL)}
    changed, arrays = changed_pairs(known, edited)
    arrays |= {f"pairs/{number}": effect.pairs for number, effect in enumerate(measured.values())}
    tables = {
        "verdicts": verdicts,
        "effects": effects.reset_index(drop=True),
        "values": values,
        "changed_pairs": changed,
        "group_accuracy": group_accuracy(known, comparisons),
    }
    return Findings(tables, metrics, arrays)


def _by_value(measured: Mapping[str, Effect], classes: tuple[str, ...]) -> pd.DataFrame:
    records = [
        (name, value, *cell)
        for name, effect in measured.items()
        if (by_value := effect.by_value)
        for value, means, gap in zip(by_value.names, by_value.means, by_value.effects, strict=True)
        for cell in zip(classes, means, gap.effect, gap.low, gap.high, strict=True)
    ]
    return pd.DataFrame(records, columns=["concept", "value", "label", "mean", *FIGURES[1:4]])


def _by_class(
    name: str, effect: Effect, judged: Judgement, known: Outputs, bounds: Array
) -> pd.DataFrame:
    has_classes = known.model.kind.has_classes
    estimate = effect.estimate.within_one() if has_classes else effect.estimate
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(effect.without > 0, 1 + estimate.effect / effect.without, np.nan)
    return pd.DataFrame(
        {
            "concept": name,
            "label": known.dataset.classes,
            "effect": estimate.effect,
            "effect_low": estimate.low,
            "effect_high": estimate.high,
            "p_value": estimate.p_value,
            "q_value": judged.q_values,
            "bound": bounds,
            "mean_without": effect.without,
            "ratio": ratio,
            "net_flipped": effect.net_flipped if has_classes else np.nan,
            "verdict": judged.by_class,
        }
    )


def _row(effect: Effect, judged: Judgement, cell: pd.Series, has_classes: bool) -> dict[str, Any]:
    counted = has_classes and effect.evidence is not Evidence.OBSERVED
    flipped, low, high = effect.flipped if counted else (np.nan,) * 3
    lowest, highest = effect.by_value.ends(judged.label) if effect.by_value else ("", "")
    return {
        "concept": cell["concept"],
        "verdict": judged.verdict,
        "reason": judged.reason,
        "layer": "",  # the usage study fills it in
        **cell[FIGURES],
        "examples": effect.examples,
        "adjusted_for": "; ".join(effect.adjusted_for),
        "evidence": effect.evidence.value,
        "basis": judged.basis.value,
        "ratio": cell["ratio"],
        "flipped": flipped,
        "flipped_low": low,
        "flipped_high": high,
        "robustness": np.nan if effect.robustness is None else effect.robustness[judged.label],
        "assumed": effect.assumed,
        "other_effect": effect.other.effect[judged.label] if effect.other else np.nan,
        "columns": "; ".join(effect.columns),
        "needed": judged.needed,
        "lowest": lowest,
        "highest": highest,
        "rare": has_classes
        and cell["bound"] < DEFAULT_BOUND
        and cell["mean_without"] < RARE + max(-cell["effect"], 0),
        "accuracy_without": effect.accuracy[0],
        "accuracy_with": effect.accuracy[1],
    }
