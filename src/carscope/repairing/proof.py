"""Judging a repair, by examples, values, places and donors that the fit behind each did not see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.sides import comparison_table
from carscope.config.params import RepairParams
from carscope.effects.groups import side_by_side
from carscope.effects.judging import CANNOT_TELL
from carscope.models.base import Model
from carscope.outputs.activations import Activations
from carscope.repairing import harm, outcomes, reduction
from carscope.repairing.fitting import Fit
from carscope.repairing.outcomes import AS_GIVEN, MET, NOT_MET, SKIPPED, Check, Trial
from carscope.repairing.plan import Planned, Test
from carscope.repairing.preparing import region_correct
from carscope.repairing.quality import auc
from carscope.repairing.seen import Seen
from carscope.repairing.trials import BY_ITS_COLUMN, ON_CHECK_DATA
from carscope.stats.estimates import share_interval
from carscope.studies.shared.findings import Findings
from carscope.util.arrays import Array
from carscope.util.names import escape

ON_OTHER_DONORS, AS_DELIVERED = "with materials that the fit did not see", "in the delivered model"
NO_REMEDY = "none"  # the method, where the original comes back
FIGURES = ["effect", "effect_low", "effect_high", "flipped"]
SEEN_NOTE = (
    "The original model seems to have been trained on these examples. Its figures here are too "
    "good, so the repair was not built on them or held to them."
)


@dataclass(frozen=True, eq=False)
class Proof:
    planned: Planned
    fit: Fit
    before: Activations
    after: Activations  # of the delivered model, with the head's input if it has a head
    unsaved: Sequence[str]  # why it has no file
    params: RepairParams

    @property
    def changed(self) -> bool:
        return self.fit.method != NO_REMEDY

    def findings(self) -> Findings:
        planned, fit, (first, second) = self.planned, self.fit, self._as_given
        design, level = planned.design, planned.usage.level
        groups = side_by_side(first.tables["group_accuracy"], second.tables["group_accuracy"])
        groups["repaired"] = groups["concept"].isin([sides.concept for sides in design.concepts])
        both = planned.original, fit.logits
        costs = harm.costs(design, both, self._repaired.kind, groups, level)
        quality = pd.concat([*self._quality()], ignore_index=True)
        harms = [*self._harm_checks(quality, costs)]
        harms += [Check("the model", "must be saved", NOT_MET, why) for why in self.unsaved]
        by_concept, checks = self._concepts()
        harmless = all(check.outcome == MET for check in harms)
        outcome = outcomes.overall(by_concept["outcome"], harmless, self.changed)
        gates = pd.DataFrame([*checks, *harms])
        gates.insert(0, "gate", np.arange(len(gates)) + 1)
        gates.insert(4, "breached", gates["outcome"] != MET)
        about = {
            "outcome": outcome,
            "method": fit.method,
            "layer": "; ".join(fit.layers),
            "fitted": len(design.examples) * self.changed,
            "judged": len(design.dataset.scored),
            "folds": len(design.without_fold),
        }
        tables = second.tables | {
            **{f"{name}_before": first.tables[name] for name in ("verdicts", "effects", "values")},
            "changed_pairs": first.tables["changed_pairs"],
            "repair": pd.DataFrame([about]),
            "outcomes": by_concept,
            "tests": self._trial_table(),
            "groups": groups,
            "costs": costs,
            "quality": quality,
            "gates": gates,
            "regions": planned.regions,
            "encoding": pd.DataFrame(self._encoding()),
            "repair_trials": fit.trials,
        }
        notes = [*planned.notes, *[SEEN_NOTE] * bool(fit.seen), *fit.notes]
        return Findings(tables, second.metrics | dict(_metrics(tables)), first.arrays, notes)

    @cached_property
    def _repaired(self) -> Model:
        """The model that reads the repaired logits, by the repaired model's own threshold."""
        model = self.planned.model
        return replace(model, head=replace(model.head, kind=model.kind.with_cuts(self.fit.cuts)))

    @cached_property
    def _delivered(self) -> Array:
        """The logits of the model itself, which was fitted on all the examples."""
        return self.after.logits(self.planned.rows) if self.changed else self.planned.original

    def _audits(self, test: Test, logits: Array) -> tuple[Findings, Findings]:
        first = self.planned.audit(self.planned.model, self.planned.original, test)
        return first, self.planned.audit(self._repaired, logits, test) if self.changed else first

    @cached_property
    def _as_given(self) -> tuple[Findings, Findings]:
        return self._audits(Test(self.planned.compared), self.fit.logits)

    @cached_property
    def _trials(self) -> dict[str, dict[str, Trial]]:
        """Every trial's verdicts, by concept and then by the name of the trial."""
        planned, fit = self.planned, self.fit
        tests = [(AS_GIVEN, Test(planned.compared), fit.logits)]
        for trial, test in planned.tests().items():
            tests.append((trial, test, self._delivered if trial == ON_CHECK_DATA else fit.logits))
        for sides, donors in planned.donor_halves() if self.changed else ():
            after = fit.on_other_donors[sides.concept]
            tests.append((ON_OTHER_DONORS, planned.by_donor(sides, donors), after))
        if self.changed and (paired := planned.design.paired):
            tests.append((AS_DELIVERED, Test(comparison_table(paired)), self._delivered))
        trials: dict[str, dict[str, Trial]] = {s.concept: {} for s in planned.design.concepts}
        for trial, test, after in tests:
            audits = self._audits(test, after) if trial else self._as_given
            old, new = (audit.tables["verdicts"].set_index("concept") for audit in audits)
            for name in trials.keys() & {*new.index}:
                if effect_on := planned.effect_on(name, test):
                    chances = map(planned.model.kind.responses, (planned.original, after))
                    fall = reduction.on_same_examples(effect_on, planned.usage.level, *chances)
                else:
                    effects = (audit.tables["effects"] for audit in audits)
                    fall = reduction.from_intervals(*(t[t["concept"] == name] for t in effects))
                trials[name][trial] = Trial(old.loc[name], new.loc[name], fall)
        return trials

    def _trial_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "concept": name,
                "test": trial,
                "examples": after["examples"],
                **before[["verdict", *FIGURES]].add_suffix("_before"),
                **after[["verdict", "basis", "reason", "label", *FIGURES]],
            }
            for name, trials in self._trials.items()
            for trial, (before, after, _) in trials.items()
        )

    def _concepts(self) -> tuple[pd.DataFrame, list[Check]]:
        planned, rows, every = self.planned, [], []
        accuracies = planned.regions.set_index("concept")["accuracy"]
        for name, trials in self._trials.items():
            checks = outcomes.concept_checks(name, trials, accuracies.get(name, 1), planned.bound)
            outcome = outcomes.concept_outcome(trials, checks)
            rows.append({"concept": name, **outcome, "untested": self._untested(name)})
            every += checks
        for name, reason in {**planned.terms.skipped, **planned.skipped}.items():
            untested = f"{reason[0].upper()}{reason[1:]}."
            rows.append({"concept": name, "outcome": SKIPPED, "test": "", "untested": untested})
            every.append(Check(name, "must be repaired", CANNOT_TELL, f"it was skipped: {reason}"))
        return pd.DataFrame(rows), every

    def _untested(self, name: str) -> str:
        (sides,) = (sides for sides in self.planned.design.concepts if sides.concept == name)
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
        planned, fit = self.planned, self.fit
        parts = {AS_GIVEN: (planned.design, fit.logits)}
        parts |= {ON_CHECK_DATA: (planned.check, self._delivered)} if planned.check else {}
        for number, (trial, (design, after)) in enumerate(parts.items()):
            refitted = None if fit.yardstick is None else fit.yardstick[number]
            # The check data does not say who has an observed concept, which the original may use.
            fair = not any(design.observed) if trial else not fit.seen
            best = harm.best_yardstick(design, refitted, planned.original, is_fair=fair)
            kind, level = self._repaired.kind, planned.usage.level
            table = harm.quality(design, (planned.original, after), best, kind, level)
            yield table.assign(test=trial)

    def _harm_checks(self, quality: pd.DataFrame, costs: pd.DataFrame) -> Iterator[Check]:
        if not self.changed:
            return
        design = self.planned.design
        for trial, table in quality.groupby("test", sort=False):
            yield from harm.quality_checks(table, self.params, trial)
        ranking = auc(design.probabilities(self.fit.logits), design.mixture)
        half = ranking.half(design.dataset.groups[design.mixture.origins], self.planned.usage.level)
        yield from harm.cost_checks(costs, self.params, (ranking.value, ranking.value - half))
        both = self.fit.logits, self._delivered
        yield harm.delivery_check(design, *both, self.params.max_brier_loss)
        if self.fit.seen is Seen.THESE_AND_MORE and not self.planned.check:
            detail = (
                "the original seems to have been trained on these examples and more, so they "
                "cannot show it; give all of its training rows, or examples that it has not seen, "
                "or such examples as check"
            )
            yield Check("the refit", "must be as good as the original", CANNOT_TELL, detail, True)

    def _encoding(self) -> Iterator[dict[str, object]]:
        for drawn in self.planned.draws.values():
            for layer in self.after.by_layer:
                old, new = (region_correct(a, layer, drawn) for a in (self.before, self.after))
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
