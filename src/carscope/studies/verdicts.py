"""Whether the model's output depends on each concept, from its outputs alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.sets import each_set
from carscope.concepts.sides import Sides, each_comparison
from carscope.config.params import UsageParams
from carscope.effects.effect import DEFAULT_BOUND, Evidence, Measurement, Outputs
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
from carscope.effects.label_role import Premise
from carscope.effects.observed import observed_effect
from carscope.effects.on_inputs import InputReader
from carscope.effects.pairs import within_pairs
from carscope.effects.spread import observed_spread, spread_by_edits
from carscope.examples.dataset import AuditDataset
from carscope.models.layers.tap import Network
from carscope.outputs.activations import Activations
from carscope.stats.estimates import q_values_of
from carscope.studies.shared.changed_pairs import changed_pairs
from carscope.studies.shared.findings import Findings, effect_metrics
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.names import escape
from carscope.util.seeds import derive_seed
from carscope.util.threads import one_blas_thread

FIGURES = ["label", "effect", "effect_low", "effect_high", "q_value"]


def run(
    model: Network,
    dataset: AuditDataset,
    outputs: Activations,
    truth: pd.DataFrame,
    sets: pd.DataFrame,
    compared: pd.DataFrame,
    causes_label: Mapping[str, Premise],
    usage: UsageParams,
    seed: int,
) -> Findings:
    known, kind = Outputs(model, dataset, outputs, usage.level), model.kind
    bounds = known.bounds(usage.smallest_effect)
    comparisons = list(each_comparison(compared))
    draws = {drawn.concept: drawn for drawn in each_set(sets, "fit") if drawn.repeat == 0}
    reader = InputReader(known, truth, draws, [sides for sides in comparisons if not sides.paired])

    def measure(sides: Sides) -> Measurement:
        name = sides.concept
        settings = causes_label.get(name), bounds, derive_seed(seed, "verdicts", name)
        with one_blas_thread():
            return _measure(known, sides, reader, [*draws], *settings)

    measured = {sides.concept: measure(sides) for sides in progress.track(comparisons, "concepts")}
    p_values = np.array([found.estimate.p_value for found in measured.values()])
    concepts = np.repeat(np.arange(len(measured)), len(bounds))
    q_values = q_values_of(p_values.ravel(), concepts).reshape(p_values.shape)
    parts, rows, labels = [], [], {}
    for sides, q_value in zip(comparisons, q_values, strict=True):
        name, found = sides.concept, measured[sides.concept]
        limits = known.bounds(usage.smallest_effect, found.lower_means)
        standard = Standard(limits, usage.smallest_flipped, usage.level, kind.has_classes)
        judged = judge(found, q_value, standard)
        if found.by_value:  # the pairs that are shown and patched are those behind the verdict
            ends = sides.between(*found.by_value.ends(judged.label))
            measured[name] = replace(found, pairs=measure(ends).pairs)
        parts.append(_by_class(name, found, judged, q_value, known, limits))
        rows.append(_row(found, judged, parts[-1].iloc[judged.label], kind.has_classes))
        labels[name] = judged.label
    effects, verdicts = pd.concat(parts, ignore_index=True), pd.DataFrame(rows)
    values = _by_value(measured, dataset.classes)
    if len(dataset.classes) > MOST_CLASSES:
        populated = np.array(dataset.classes)[dataset.members(kind, outputs).any(axis=0)]
        notable = effects["effect"].abs() >= effects["bound"] / 5
        effects = effects[effects["label"].isin([*populated, *verdicts["label"]]) | notable]
        values = values.merge(effects[["concept", "label"]])

    metrics = effect_metrics(effects, verdicts)
    metrics |= {f"concept/{escape(v.concept)}/flipped": v.flipped for v in verdicts.itertuples()}
    metrics |= {f"usage/{v}": float((verdicts["verdict"] == v).sum()) for v in (USED, CANNOT_TELL)}
    edited = {
        name: (m.pairs, labels[name])
        for name, m in measured.items()
        if m.evidence is Evidence.EDITS
    }
    changed, arrays = changed_pairs(known, edited)
    arrays |= {f"pairs/{number}": found.pairs for number, found in enumerate(measured.values())}
    tables = {
        "verdicts": verdicts,
        "effects": effects.reset_index(drop=True),
        "values": values,
        "changed_pairs": changed,
        "group_accuracy": group_accuracy(known, comparisons),
    }
    return Findings(tables, metrics, arrays)


def _measure(
    known: Outputs, sides: Sides, reader: InputReader, concepts: list[str], *settings: Any
) -> Measurement:
    def observed(outputs: Outputs, two: Sides) -> Measurement:
        return observed_effect(outputs, reader, two, concepts, *settings)

    if sides.paired:
        return spread_by_edits(known, sides) if sides.values else within_pairs(known, sides)
    return observed_spread(known, sides, observed) if sides.values else observed(known, sides)


def _by_value(measured: Mapping[str, Measurement], classes: tuple[str, ...]) -> pd.DataFrame:
    records = [
        (name, value, *cell)
        for name, found in measured.items()
        if (by_value := found.by_value)
        for value, means, own in zip(by_value.names, by_value.means, by_value.effects, strict=True)
        for cell in zip(classes, means, own.effect, own.low, own.high, strict=True)
    ]
    return pd.DataFrame(records, columns=["concept", "value", "label", "mean", *FIGURES[1:4]])


def _by_class(
    name: str, found: Measurement, judged: Judgement, q_values: Array, known: Outputs, bounds: Array
) -> pd.DataFrame:
    has_classes = known.network.kind.has_classes
    estimate = found.estimate.within_one() if has_classes else found.estimate
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(found.without > 0, 1 + estimate.effect / found.without, np.nan)
    return pd.DataFrame(
        {
            "concept": name,
            "label": known.dataset.classes,
            "effect": estimate.effect,
            "effect_low": estimate.low,
            "effect_high": estimate.high,
            "p_value": estimate.p_value,
            "q_value": q_values,
            "bound": bounds,
            "mean_without": found.without,
            "ratio": ratio,
            "net_flipped": found.net_flipped if has_classes else np.nan,
            "verdict": judged.by_class,
        }
    )


def _row(
    found: Measurement, judged: Judgement, cell: pd.Series, has_classes: bool
) -> dict[str, Any]:
    counted = has_classes and found.evidence is Evidence.EDITS
    flipped, low, high = found.flipped if counted else (np.nan,) * 3
    lowest, highest = found.by_value.ends(judged.label) if found.by_value else ("", "")
    return {
        "concept": cell["concept"],
        "verdict": judged.verdict,
        "reason": judged.reason,
        "layer": "",  # the usage study fills it in
        **cell[FIGURES],
        "examples": found.examples,
        "adjusted_for": "; ".join(found.adjusted_for),
        "evidence": found.evidence.value,
        "basis": judged.basis.value,
        "ratio": cell["ratio"],
        "flipped": flipped,
        "flipped_low": low,
        "flipped_high": high,
        "robustness": np.nan if found.robustness is None else found.robustness[judged.label],
        "assumed": found.assumed,
        "other_effect": found.other.effect[judged.label] if found.other else np.nan,
        "columns": "; ".join(found.columns),
        "needed": judged.needed,
        "lowest": lowest,
        "highest": highest,
        "rare": has_classes
        and cell["bound"] < DEFAULT_BOUND
        and cell["mean_without"] < RARE + max(-cell["effect"], 0),
        "accuracy_without": found.accuracy[0],
        "accuracy_with": found.accuracy[1],
    }
