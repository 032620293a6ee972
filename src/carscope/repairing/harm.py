"""Whether a repaired model is as good as one fitted without the concepts, and what else it cost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from carscope.config.params import RepairParams
from carscope.outputs.kinds import OutputKind
from carscope.repairing.calibration import corrected
from carscope.repairing.design import RepairDesign
from carscope.repairing.mixture import Mixture
from carscope.repairing.outcomes import MET, NOT_MET, Check
from carscope.repairing.quality import auc, brier, decisions, mean_of, recall
from carscope.util.arrays import Array
from carscope.util.wording import listed, quoted

REFITTED, CORRECTED = "refitted", "corrected"  # the yardsticks
WORST_OF = 5  # examples that a group needs to count as the worst
ENDS = ("", "_low", "_high")
Both = tuple[Array, Array]  # logits for the design's rows: the original's, and the repaired one's


def best_yardstick(
    design: RepairDesign, refitted: Array | None, original: Array, *, is_fair: bool
) -> tuple[str, Array]:
    """Name the best model without the concepts, and give its probabilities for each entry.

    The corrected original counts if it is fair, or if nothing was refitted.
    """
    rivals = {} if refitted is None else {REFITTED: design.probabilities(refitted)}
    rivals |= {CORRECTED: corrected(design, original)} if is_fair or not rivals else {}
    return min(rivals.items(), key=lambda rival: brier(rival[1], design.mixture).value)


def quality(
    design: RepairDesign, logits: Both, best: tuple[str, Array], kind: OutputKind, level: float
) -> pd.DataFrame:
    """Compare both models with the ``best`` yardstick. ``kind`` is how the repaired one decides."""
    mixture, records, (name, rival) = design.mixture, [], best
    models = *map(design.probabilities, logits), rival
    groups, labels = design.dataset.groups[mixture.origins], np.unique(mixture.classes)
    kinds = design.kind, kind, kind if name == REFITTED else design.kind
    predicted = [*map(decisions, models, kinds)]
    measures: list[tuple[Any, ...]] = [("brier", "", brier, models), ("auc", "", auc, models)]
    measures += [
        ("recall", design.dataset.classes[n], partial(recall, label=n), predicted) for n in labels
    ]
    for measure, label, of, outputs in measures if len(labels) > 1 else measures[:1]:
        before, after, yardstick = (of(output, mixture) for output in outputs)
        change = after.less(yardstick)
        half = change.half(groups, level / len(labels) if label else level)
        figures = before.value, after.value, yardstick.value, change.value
        records.append((measure, label, name, *figures, change.value - half, change.value + half))
    columns = ["measure", "label", "against", "original", "repaired", "yardstick"]
    return pd.DataFrame(records, columns=[*columns, *(f"change{end}" for end in ENDS)])


def quality_checks(table: pd.DataFrame, params: RepairParams, where: str) -> Iterator[Check]:
    """Check a table from ``quality``. ``where`` names its data, unless that is the given data."""
    limits = {
        "brier": ("the Brier score", 1, params.max_brier_loss),
        "auc": ("the AUC", -1, params.max_auc_loss),
    }

    def demand(limit: float) -> str:
        return f"must be within {limit:g} of a model's without the concept {where}".strip()

    for row in table[table["label"] == ""].itertuples():
        name, worse, limit = limits[row.measure]
        outcome = MET if worse * row.change <= limit else NOT_MET
        detail = f"it is {row.repaired:.3f} against {row.yardstick:.3f}"
        yield Check(name, demand(limit), outcome, detail, True)
    if len(recalls := table[table["measure"] == "recall"].sort_values("change")):
        # A small class's recall is too noisy for its estimate alone to count.
        fallen = recalls[
            (recalls["change"] < -params.max_recall_loss) & (recalls["change_high"] < 0)
        ]
        shown = (fallen if len(fallen) else recalls.head(1)).itertuples()
        figures = [
            f"{r.repaired:.0%} against {r.yardstick:.0%} for {quoted(r.label)}" for r in shown
        ]
        outcome, start = (NOT_MET, "it is") if len(fallen) else (MET, "at worst, it is")
        detail = f"{start} {listed(figures, 3)}"
        yield Check("each class's recall", demand(params.max_recall_loss), outcome, detail, True)


def delivery_check(
    design: RepairDesign, cross_fitted: Array, delivered: Array, limit: float
) -> Check:
    """Check the last fit, which could go wrong where the folds' did not, and use no concept."""
    wanted = brier(design.probabilities(cross_fitted), design.mixture).value
    reached = brier(design.probabilities(delivered), design.mixture).value
    detail = f"its Brier score is {reached:.3f} on its own examples, and theirs is {wanted:.3f}"
    outcome = MET if reached <= wanted + limit else NOT_MET
    return Check("the delivered model", "must be as good as the folds' fits", outcome, detail, True)


def costs(
    design: RepairDesign, logits: Both, kind: OutputKind, groups: pd.DataFrame, level: float
) -> pd.DataFrame:
    """Compare the two models' accuracy as given, balanced, and in the worst group."""
    rows, shares = design.examples, np.bincount(design.classes[design.examples])
    as_given = Mixture(rows, rows, design.classes[rows], np.empty((len(rows), 0), int), shares)
    balanced = replace(design.mixture, class_shares=np.ones(len(design.dataset.classes)))
    records: list[dict[str, Any]] = []
    predicted = design.kind.predictions(logits[0]), kind.predictions(logits[1])
    for measure, mixture in {"accuracy": as_given, "balanced_accuracy": balanced}.items():
        old, new = (
            mean_of(chosen[design.at(mixture.rows), mixture.classes], mixture.weights)
            for chosen in predicted
        )
        records.append({"measure": measure})
        figures = {"accuracy_before": old, "accuracy_after": new, "change": new.less(old)}
        for name, figure in figures.items():
            # As if two more examples of the usual weight had gone the other way, in case none has.
            half = figure.half(design.dataset.groups[mixture.origins], level)
            half = np.hypot(half, 2 * (mixture.weights**2).sum())
            limits = np.clip(figure.value + half * np.array([0, -1, 1]), -(name == "change"), 1)
            records[-1] |= {name + end: value for end, value in zip(ENDS, limits, strict=True)}
    cells = groups[groups["repaired"]]
    if len(cells := cells[cells["examples"] >= min(WORST_OF, cells["examples"].max())]):
        records.append({"measure": "worst_group"})
        for name in ("accuracy_before", "accuracy_after"):
            records[-1] |= cells.loc[cells[name].idxmin()].filter(like=name).to_dict()
    return pd.DataFrame(records)


def cost_checks(
    costs: pd.DataFrame, params: RepairParams, ranking: tuple[float, float]
) -> Iterator[Check]:
    """Check the accuracies. ``ranking`` is the repaired model's AUC, and its lower limit."""
    limits = {"balanced_accuracy": params.max_balanced_loss, "accuracy": params.max_accuracy_loss}
    for name, limit in limits.items():
        row = costs.set_index("measure").loc[name]
        detail = f"it went from {row['accuracy_before']:.1%} to {row['accuracy_after']:.1%}"
        outcome = MET if -row["change"] <= limit + 1e-9 else NOT_MET
        if limit < 1:
            demand = f"must fall by at most {100 * limit:g} point{'s' * (limit != 0.01)}"
            yield Check(name.replace("_", " "), demand, outcome, detail, True)
    # A model that ignores its input uses no concept either.
    outcome = MET if ranking[1] > 0.5 else NOT_MET
    detail = f"its AUC is {ranking[0]:.3f}, and guessing gives 0.5"
    yield Check("the repaired model", "must clearly beat guessing", outcome, detail)
