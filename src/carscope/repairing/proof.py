"""Judging a repair on the examples that neither fitting nor choosing saw."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import norm

from carscope.config.params import RepairParams, UsageParams
from carscope.data.concept_sets import each_set
from carscope.data.examples import Activations
from carscope.model.tap import Network
from carscope.repairing.design import HELD_OUT, RepairDesign, region_correct
from carscope.stats.estimates import share_interval, standard_error
from carscope.studies import verdicts
from carscope.studies.shared.findings import Findings
from carscope.usage.groups import side_by_side
from carscope.usage.verdicts import CANNOT_TELL, NOT_USED, USED
from carscope.util.arrays import Array
from carscope.util.names import escape
from carscope.util.wording import effect_phrase, quoted

RELIABLE = 0.9  # a region's accuracy, below which its labels cannot prove a repair
WORST_OF = 5  # examples that a group needs to count as the worst
Check = tuple[str, str, str, str]  # about what, the demand, the outcome, and why


@dataclass(frozen=True, eq=False)
class Proof:
    network: Network
    design: RepairDesign
    sets: pd.DataFrame
    regions: pd.DataFrame
    causes_label: Mapping[str, bool | None]
    params: RepairParams
    usage: UsageParams
    seed: int

    def of(self, before: Activations, after: Activations) -> Findings:
        """``after`` holds the head's input, if there is a head, and ``before`` that at least."""
        first, second = self._audit(before), self._audit(after)
        groups = side_by_side(first.tables["group_accuracy"], second.tables["group_accuracy"])
        costs = self._costs(before, after, groups)
        checks = [*self._concept_checks(second.tables["verdicts"]), *self._cost_checks(costs)]
        gates = pd.DataFrame(checks, columns=["concept", "demand", "outcome", "detail"])
        gates.insert(0, "gate", np.arange(len(gates)) + 1)
        gates.insert(4, "breached", gates["outcome"] != "met")
        gates["is_cost"] = gates["gate"].between(len(self.design.repaired), len(gates), "neither")
        tables = second.tables | {
            "verdicts_before": first.tables["verdicts"],
            "effects_before": first.tables["effects"],
            "changed_pairs": first.tables["changed_pairs"],
            "groups": groups.assign(repaired=groups["concept"].isin(self.design.repaired)),
            "costs": costs,
            "gates": gates,
            "regions": self.regions,
            "encoding": pd.DataFrame(self._encoding(before, after)),
        }
        metrics = second.metrics | {"gates/breached": float(gates["breached"].sum())}
        for row in costs.itertuples():
            metrics |= {
                f"repair/{row.measure}/{w}": getattr(row, f"accuracy_{w}")
                for w in ("before", "after")
            }
        for when, found in {"before": first, "after": second}.items():
            rows = found.tables["verdicts"].itertuples()
            metrics |= {
                f"repair/concept/{escape(v.concept)}/effect/{when}": abs(v.effect) for v in rows
            }
        earlier = first.tables["verdicts"]
        unused = earlier.loc[earlier["verdict"] == NOT_USED, "concept"]
        notes = [
            f"The model did not use {quoted(name)} before the repair, so you may keep the original."
            for name in unused
            if name in self.design.repaired
        ]
        return Findings(tables, metrics, first.arrays, notes)

    def _audit(self, outputs: Activations) -> Findings:
        design = self.design
        held = design.folds == HELD_OUT
        dataset = replace(design.dataset, scored=design.dataset.scored[held[design.dataset.scored]])
        compared = design.compared[held[design.compared["row"]]]
        sides = compared.groupby("concept")["has_concept"].transform("nunique")
        # Balancing within classes has already taken the concept to be no cause of the label.
        roles = {n: bool(c) if n in design.repaired else c for n, c in self.causes_label.items()}
        given = design.truth, self.sets, compared[sides == 2], roles
        return verdicts.run(self.network, dataset, outputs, *given, self.usage, self.seed)

    def _costs(self, before: Activations, after: Activations, groups: pd.DataFrame) -> pd.DataFrame:
        design, rows = self.design, self.design.judging
        rows = rows[design.classes[rows] >= 0]
        right = np.column_stack([own.logits(rows).argmax(axis=1) for own in (before, after)])
        right = (right == design.classes[rows, None]) * 1.0
        right = np.column_stack([right, right[:, 1] - right[:, 0]])
        given = np.isin(rows, design.dataset.scored)
        records = [
            {"measure": name, **self._weighted(right, weights, rows)}
            for name, weights in {
                "accuracy": given / given.sum(),
                "balanced_accuracy": design.weights(rows),
            }.items()
        ]
        cells = groups[groups["concept"].isin(design.repaired)]
        cells = cells[cells["examples"] >= min(WORST_OF, cells["examples"].max())]
        if len(cells):
            worst: dict[str, object] = {"measure": "worst_group"}
            for name in ("accuracy_before", "accuracy_after"):
                worst |= cells.loc[cells[name].idxmin()].filter(like=name).to_dict()
            records.append(worst)
        return pd.DataFrame(records)

    def _weighted(self, values: Array, weights: Array, rows: Array) -> dict[str, float]:
        means, groups = weights @ values, self.design.dataset.groups[rows]
        errors = standard_error((values - means) * weights[:, None] * len(rows), groups)
        # As if one more example of the usual weight had gone the other way, in case none has.
        halves = norm.isf(self.usage.level / 2) * np.hypot(errors, (weights**2).sum())
        names, floors = ("accuracy_before", "accuracy_after", "change"), (0, 0, -1)
        return {
            f"{name}{end}": float(np.clip(mean + side * half, floor, 1))
            for name, mean, half, floor in zip(names, means, halves, floors, strict=True)
            for end, side in (("", 0), ("_low", -1), ("_high", 1))
        }

    def _concept_checks(self, after: pd.DataFrame) -> Iterator[Check]:
        found, regions = after.set_index("concept"), self.regions.set_index("concept")["accuracy"]
        for name in self.design.repaired:
            row = found.loc[name] if name in found.index else None
            if row is None:
                outcome = CANNOT_TELL, "no held-out example has it; add examples"
            elif row["verdict"] == USED:
                outcome = "not_met", f"it is still used: {effect_phrase(row)}"
            elif row["verdict"] == CANNOT_TELL:
                found_effect = f"its effect is {effect_phrase(row)}"
                outcome = CANNOT_TELL, f"that is not proved: {found_effect}, and {row['reason']}"
            elif regions.get(name, 1) < RELIABLE:
                weak = f"its region recognises only {regions[name]:.0%} of its examples"
                remedy = "give it as a mask or an edit"
                outcome = CANNOT_TELL, f"{weak}, which could hide an effect; {remedy}"
            else:
                outcome = "met", f"its effect is {effect_phrase(row)}"
            yield name, "must be not used", *outcome

    def _cost_checks(self, costs: pd.DataFrame) -> Iterator[Check]:
        found = costs.set_index("measure")
        limits = {
            "balanced_accuracy": self.params.max_balanced_loss,
            "accuracy": self.params.max_accuracy_loss,
        }
        for name, limit in limits.items():
            row = found.loc[name]
            detail = f"it went from {row['accuracy_before']:.1%} to {row['accuracy_after']:.1%}"
            outcome = "met" if -row["change"] <= limit + 1e-9 else "not_met"
            if limit < 1:
                yield (
                    name.replace("_", " "),
                    f"must fall by at most {100 * limit:g} points",
                    outcome,
                    detail,
                )
        row, chance = found.loc["balanced_accuracy"], 1 / len(self.design.dataset.classes)
        # A model that ignores its input uses no concept either.
        outcome = "met" if row["accuracy_after_low"] > chance else "not_met"
        detail = f"its balanced accuracy is {row['accuracy_after']:.1%}, and chance is {chance:.1%}"
        yield "the repaired model", "must clearly beat guessing", outcome, detail

    def _encoding(self, before: Activations, after: Activations) -> Iterator[dict[str, object]]:
        for drawn in each_set(self.sets, "fit"):
            for layer in after.by_layer if drawn.repeat == 0 else ():
                old, new = (region_correct(own, layer, drawn) for own in (before, after))
                low, high = share_interval(new, drawn.groups, 1 - self.usage.level)
                yield {
                    "concept": drawn.concept,
                    "layer": layer,
                    "accuracy_before": old.mean(),
                    "accuracy_after": new.mean(),
                    "accuracy_after_low": low,
                    "accuracy_after_high": high,
                    "encoded": low > 0.5,
                }
