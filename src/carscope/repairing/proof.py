"""Judging a repair, by examples, values, places and donors that the fit behind each did not see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from carscope.concepts.sets import each_set
from carscope.concepts.sides import comparison_table
from carscope.config.params import RepairParams
from carscope.effects.groups import side_by_side
from carscope.effects.judging import CANNOT_TELL
from carscope.outputs.activations import Activations
from carscope.repairing import harm, outcomes, reduction
from carscope.repairing.outcomes import AS_GIVEN, MET, SKIPPED, Check, Trial
from carscope.repairing.plan import Planned, Test
from carscope.repairing.planning import region_correct
from carscope.repairing.quality import auc
from carscope.repairing.seen import Seen
from carscope.repairing.trials import BY_ITS_COLUMN, ON_CHECK_DATA
from carscope.stats.estimates import share_interval
from carscope.studies.shared.findings import Findings
from carscope.util.arrays import Array
from carscope.util.names import escape

ON_OTHER_DONORS, AS_DELIVERED = "with materials that the fit did not see", "in the delivered model"
SEEN_NOTE = (
    "The original model seems to have been trained on these examples. Its figures here are too "
    "good, so the repair was not built on them or held to them."
)


@dataclass(frozen=True, eq=False)
class RepairedLogits:
    """A repair's logits, for the design's rows."""

    cross_fitted: Array
    delivered: Array  # of the model itself, which was fitted on all the examples
    on_other_donors: Mapping[str, Array]
    yardstick: tuple[Array, Array] | None  # cross-fitted, and fitted on all the examples
    cuts: Sequence[float]  # of the delivered model's decisions, as a refit may tune its threshold


@dataclass(frozen=True, eq=False)
class Proof:
    planned: Planned
    logits: RepairedLogits
    changed: bool  # False if the original comes back
    seen: Seen
    regions: pd.DataFrame
    skipped: Mapping[str, str]
    problems: list[Check]  # with the delivered file
    params: RepairParams

    def findings(self, before: Activations, after: Activations) -> Findings:
        """``after`` holds the head's input, if there is a head, and ``before`` that at least."""
        planned, (first, second) = self.planned, self._audits
        design, level = planned.design, planned.usage.level
        groups = side_by_side(first.tables["group_accuracy"], second.tables["group_accuracy"])
        groups["repaired"] = groups["concept"].isin([sides.concept for sides in design.concepts])
        both = planned.original, self.logits.cross_fitted
        costs = harm.costs(design, *both, self._repaired.network.kind, groups, level)
        quality = pd.concat([*self._quality()], ignore_index=True)
        harms = [*self._harm_checks(quality, costs), *self.problems]
        by_concept, checks = self._concepts()
        harmless = all(check.outcome == MET for check in harms)
        outcome = outcomes.overall(by_concept["outcome"], harmless, self.changed)
        gates = pd.DataFrame([*checks, *harms])
        gates.insert(0, "gate", np.arange(len(gates)) + 1)
        gates.insert(4, "breached", gates["outcome"] != MET)
        tables = second.tables | {
            **{f"{name}_before": first.tables[name] for name in ("verdicts", "effects", "values")},
            "changed_pairs": first.tables["changed_pairs"],
            "repair": pd.DataFrame({"outcome": [outcome]}),
            "outcomes": by_concept,
            "tests": self._trial_table(),
            "groups": groups,
            "costs": costs,
            "quality": quality,
            "gates": gates,
            "regions": self.regions,
            "encoding": pd.DataFrame(self._encoding(before, after)),
        }
        metrics = second.metrics | dict(_metrics(tables))
        return Findings(tables, metrics, first.arrays, [SEEN_NOTE] * bool(self.seen))

    @cached_property
    def _repaired(self) -> Planned:
        """For auditing the repaired model's logits, by its own threshold."""
        network = self.planned.network
        assert network.head
        head = replace(network.head, kind=network.kind.with_cuts(self.logits.cuts))
        return replace(self.planned, network=replace(network, head=head))

    @cached_property
    def _audits(self) -> tuple[Findings, Findings]:
        test = Test(self.planned.compared)
        first = self.planned.audit(self.planned.original, test)
        return first, self._repaired.audit(
            self.logits.cross_fitted, test
        ) if self.changed else first

    @cached_property
    def _trials(self) -> dict[str, dict[str, Trial]]:
        """By concept, and then by the name of the trial."""
        planned, logits = self.planned, self.logits
        tests = [(AS_GIVEN, Test(planned.compared), logits.cross_fitted)]
        for trial, test in planned.tests().items():
            after = logits.delivered if trial == ON_CHECK_DATA else logits.cross_fitted
            tests.append((trial, test, after))
        for sides, donors in planned.donor_halves() if self.changed else ():
            after = logits.on_other_donors[sides.concept]
            tests.append((ON_OTHER_DONORS, planned.by_donor(sides, donors), after))
        if self.changed and (paired := planned.design.paired):
            tests.append((AS_DELIVERED, Test(comparison_table(paired)), logits.delivered))
        found: dict[str, dict[str, Trial]] = {s.concept: {} for s in planned.design.concepts}
        for trial, test, after in tests:
            both = planned.original, after
            audits = self._audits
            if trial:
                audits = planned.audit(planned.original, test), self._repaired.audit(after, test)
            old, new = (own.tables["verdicts"].set_index("concept") for own in audits)
            for name in found.keys() & {*new.index}:
                if effect_on := planned.effect_on(name, test):
                    chances = (softmax(own.astype(np.float64), axis=1) for own in both)
                    fall = reduction.on_same_examples(effect_on, planned.usage.level, *chances)
                else:
                    effects = (own.tables["effects"] for own in audits)
                    fall = reduction.from_intervals(*(t[t["concept"] == name] for t in effects))
                found[name][trial] = Trial(old.loc[name], new.loc[name], fall)
        return found

    def _trial_table(self) -> pd.DataFrame:
        figures = [
            "verdict",
            "basis",
            "reason",
            "label",
            "effect",
            "effect_low",
            "effect_high",
            "flipped",
        ]
        return pd.DataFrame(
            {
                "concept": name,
                "test": trial,
                "examples": after["examples"],
                **{
                    f"{key}_before": before[key]
                    for key in figures
                    if key not in ("basis", "reason", "label")
                },
                **after[figures],
            }
            for name, trials in self._trials.items()
            for trial, (before, after, _) in trials.items()
        )

    def _concepts(self) -> tuple[pd.DataFrame, list[Check]]:
        accuracies, rows, every = self.regions.set_index("concept")["accuracy"], [], []
        for name, trials in self._trials.items():
            checks = outcomes.concept_checks(
                name, trials, accuracies.get(name, 1), self.planned.bound
            )
            outcome = outcomes.concept_outcome(trials, checks)
            rows.append({"concept": name, **outcome, "untested": self._untested(name)})
            every += checks
        for name, reason in self.skipped.items():
            rows.append(
                {
                    "concept": name,
                    "outcome": SKIPPED,
                    "test": "",
                    "untested": f"{reason[0].upper()}{reason[1:]}.",
                }
            )
            every.append(Check(name, "must be repaired", CANNOT_TELL, f"it was skipped: {reason}"))
        return pd.DataFrame(rows), every

    def _untested(self, name: str) -> str:
        (sides,) = (own for own in self.planned.design.concepts if own.concept == name)
        if not sides.paired:
            observed = "Any edit. Its effect is as observed, within each class."
            return observed * (BY_ITS_COLUMN not in self._trials[name])
        if (donors := self.planned.donors.get(name)) is None:
            return ""
        if sides.origins is None:
            return "Any form of it that the pairs do not show."
        if ON_OTHER_DONORS in self._trials[name]:
            return (
                f"Other kinds of material or place. Its function draws on about {donors.count} "
                "materials, and each half of them was tested by a fit on the other half."
            )
        return "Other materials, places or strengths than its edit gives. None was varied."

    def _quality(self) -> Iterator[pd.DataFrame]:
        planned, logits = self.planned, self.logits
        parts = {AS_GIVEN: (planned.design, logits.cross_fitted)}
        parts |= {ON_CHECK_DATA: (planned.check, logits.delivered)} if planned.check else {}
        for number, (trial, (design, after)) in enumerate(parts.items()):
            refitted = logits.yardstick[number] if logits.yardstick else None
            # The check data does not say who has an observed concept, which the original may use.
            fair = len(design.paired) == len(design.concepts) if trial else not self.seen
            rivals = harm.yardsticks(design, refitted, planned.original, is_fair=fair)
            kind, level = self._repaired.network.kind, planned.usage.level
            table = harm.quality(design, planned.original, after, rivals, kind, level)
            yield table.assign(test=trial)

    def _harm_checks(self, quality: pd.DataFrame, costs: pd.DataFrame) -> Iterator[Check]:
        if not self.changed:
            return
        design = self.planned.design
        for trial, table in quality.groupby("test", sort=False):
            yield from harm.quality_checks(table, self.params, trial)
        ranking = auc(harm.of_entries(design, self.logits.cross_fitted), design.mixture)
        half = ranking.half(design.dataset.groups[design.mixture.origins], self.planned.usage.level)
        yield from harm.cost_checks(costs, self.params, (ranking.value, ranking.value - half))
        both = self.logits.cross_fitted, self.logits.delivered
        yield harm.delivery_check(design, *both, self.params.max_brier_loss)
        if self.seen is Seen.THESE_AND_MORE and not self.planned.check:
            detail = (
                "the original seems to have been trained on these examples and more, so they "
                "cannot show it; give all of its training rows, or examples that it has not seen, "
                "or such examples as check"
            )
            yield Check("the refit", "must be as good as the original", CANNOT_TELL, detail, True)

    def _encoding(self, before: Activations, after: Activations) -> Iterator[dict[str, object]]:
        for drawn in each_set(self.planned.sets, "fit"):
            for layer in after.by_layer if drawn.repeat == 0 else ():
                old, new = (region_correct(own, layer, drawn) for own in (before, after))
                low, high = share_interval(new, drawn.groups, 1 - self.planned.usage.level)
                yield {
                    "concept": drawn.concept,
                    "layer": layer,
                    "accuracy_before": old.mean(),
                    "accuracy_after": new.mean(),
                    "accuracy_after_low": low,
                    "accuracy_after_high": high,
                    "encoded": low > 0.5,
                }


def _metrics(tables: Mapping[str, pd.DataFrame]) -> Iterator[tuple[str, Any]]:
    yield "gates/breached", tables["gates"]["breached"].sum()
    for when, name in {"before": "verdicts_before", "after": "verdicts"}.items():
        for row in tables["costs"].to_dict("records"):
            yield f"repair/{row['measure']}/{when}", row[f"accuracy_{when}"]
        for row in tables[name].itertuples():
            yield f"repair/concept/{escape(row.concept)}/effect/{when}", abs(row.effect)
    for row in tables["quality"].query("label == ''").itertuples():
        figures = {"before": row.original, "after": row.repaired, "yardstick": row.yardstick}
        for when, value in figures.items():
            yield f"repair/{'check/' * bool(row.test)}{row.measure}/{when}", value
