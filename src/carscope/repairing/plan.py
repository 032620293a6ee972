"""All that is settled about a repair before anything is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from carscope.concepts.definition import Premise
from carscope.concepts.sets import ConceptSet, each_set
from carscope.concepts.sides import Sides, comparison_table, each_comparison
from carscope.config.params import UsageParams
from carscope.effects.effect import Outputs
from carscope.effects.estimates import Estimate
from carscope.effects.judging import NOT_USED
from carscope.effects.on_inputs import InputReader
from carscope.effects.sides import ObservedSides
from carscope.examples.dataset import AuditDataset
from carscope.models.base import Model
from carscope.outputs.activations import Activations
from carscope.repairing.choosing import Chosen
from carscope.repairing.design import NO_CLASS, RepairDesign, classes_of, mixture_of
from carscope.repairing.donors import Donors
from carscope.repairing.reduction import EffectOn
from carscope.repairing.trials import BY_ITS_COLUMN, ON_CHECK_DATA
from carscope.studies import verdicts
from carscope.studies.shared.findings import Findings
from carscope.util.arrays import Array


@dataclass(frozen=True)
class RepairTerms:
    """What the user asked for, as far as the plan and the fits depend on it."""

    concepts: Sequence[str]  # to remove, in the order of the mixed tables' columns
    user_edits: Sequence[str]  # those that are the user's own pairs or edits
    skipped: Mapping[str, str]  # those that the intake left out, with why
    test_fraction: float
    balance_classes: bool | Literal["auto"]
    max_brier_loss: float
    max_auc_loss: float


@dataclass(frozen=True, eq=False)
class Test:
    """Comparisons to judge a model on."""

    compared: pd.DataFrame
    groups: Array | None = None  # in place of the dataset's
    # An edit that no fit has seen flips some predictions of any model, as it hides or disturbs
    # something. Only a shift towards a class shows that it is still a cue.
    flips: bool = True


@dataclass(frozen=True, eq=False)
class Planned:
    """A repair's model, examples and comparisons. ``preparing`` fills the fields with defaults."""

    model: Model
    dataset: AuditDataset
    rows: Array  # all that the model has been run on, ascending
    original: Array  # its logits for those
    terms: RepairTerms
    premises: Mapping[str, Premise]
    usage: UsageParams
    seed: int
    truth: pd.DataFrame
    sets: pd.DataFrame
    compared: pd.DataFrame  # of the watched concepts too
    trials: pd.DataFrame  # these three are as in ``RepairRows``
    mixed: pd.DataFrame
    mixed_check: pd.DataFrame
    regions: pd.DataFrame = field(default_factory=pd.DataFrame)  # those that labelled examples
    skipped: Mapping[str, str] = field(default_factory=dict)  # beyond the intake's, with why
    class_weights: Sequence[float] = (1.0,)  # one for all classes, or one for each
    notes: Sequence[str] = ()
    folds: Array = field(default_factory=lambda: np.empty(0))
    donors: Mapping[str, Donors] = field(default_factory=dict)  # of each of the user's edits

    @cached_property
    def design(self) -> RepairDesign:
        repaired = {*self.terms.concepts} - {*self.skipped}
        concepts = [sides for sides in each_comparison(self.compared) if sides.concept in repaired]
        return self._designed(self.dataset.scored, self.mixed, concepts)

    @cached_property
    def check(self) -> RepairDesign | None:
        """The design of the check data, if any was given."""
        if not len(mixed := self.mixed_check):
            return None
        pairs = self.trials[self.trials["trial"] == ON_CHECK_DATA]
        edited = {sides.concept: sides for sides in each_comparison(pairs)}
        concepts = [edited.get(s.concept) or s.unobserved() for s in self.design.concepts]
        return self._designed(np.unique(mixed["origin"]), mixed, concepts)

    def _designed(self, rows: Array, mixed: pd.DataFrame, concepts: list[Sides]) -> RepairDesign:
        dataset, classes = self.dataset, classes_of(self.dataset)
        examples = rows[classes[rows] != NO_CLASS]
        shares = np.bincount(classes[examples], minlength=len(dataset.classes))
        shares = np.where(self.terms.balance_classes is True, 1.0, shares * self.class_weights)
        mixture = mixture_of(classes, mixed, self.terms.concepts, concepts, shares)
        kind = self.model.kind
        return RepairDesign(dataset, self.rows, examples, concepts, mixture, self.folds, kind)

    @cached_property
    def bound(self) -> float:
        """The smallest effect that counts, for a typical class."""
        outputs = self._outputs(self.original, Test(self.compared))
        return float(np.median(outputs.bounds(self.usage.smallest_effect)))

    @cached_property
    def draws(self) -> dict[str, ConceptSet]:
        return {drawn.concept: drawn for drawn in each_set(self.sets, "fit") if drawn.repeat == 0}

    def audit(self, model: Model, logits: Array, test: Test) -> Findings:
        """Judge the concepts of ``test`` by these logits, at the model's own threshold."""
        outputs = self._outputs(logits, test)
        usage = self.usage.model_copy(update={} if test.flips else {"smallest_flipped": np.inf})
        given = self.truth, self.sets, test.compared, self.premises, usage, self.seed
        return verdicts.of_outputs(replace(outputs, model=model), *given, may_edit=False)

    def effect_on(self, concept: str, test: Test) -> EffectOn | None:
        """Make the verdict's estimator of the effect on any values by row. None for a spread."""
        comparisons, at = [*each_comparison(test.compared)], self.design.at
        (sides,) = (sides for sides in comparisons if sides.concept == concept)
        outputs, draws = self._outputs(self.original, test), self.draws
        if sides.values or (self.premises.get(concept) is True and not sides.paired):
            return None
        if sides.paired:
            groups = outputs.dataset.groups[sides.absent]
            return lambda values: Estimate.of_mean(
                values[at(sides.present)] - values[at(sides.absent)], groups, outputs.level
            )
        reader = InputReader(outputs, self.truth, draws, [s for s in comparisons if not s.paired])
        part = ObservedSides.of(outputs, reader, sides, [*draws]).labelled_part()
        if not (within := part.adjusted(labels=True)).separable:
            return None
        return lambda values: within.estimate(values[at(part.rows)], outputs.level)

    def _outputs(self, logits: Array, test: Test) -> Outputs:
        dataset = self.dataset if test.groups is None else replace(self.dataset, groups=test.groups)
        return Outputs(self.model, dataset, Activations(self.rows, {}, logits), self.usage.level)

    def is_needed(self) -> bool:
        """Whether any trial fails to show that the original does not use one of the concepts."""
        tests = [Test(comparison_table(self.design.concepts)), *self.tests().values()]
        tables = (self.audit(self.model, self.original, test).tables["verdicts"] for test in tests)
        return any((table["verdict"] != NOT_USED).any() for table in tables)

    def tests(self) -> dict[str, Test]:
        """Give the comparisons that no fit sees, by the name of their trial."""
        repaired = self.trials["concept"].isin([sides.concept for sides in self.design.concepts])
        return {
            trial: Test(compared, flips=trial in (ON_CHECK_DATA, BY_ITS_COLUMN))
            for trial, compared in self.trials[repaired].groupby("trial", sort=False)
        }

    def donor_halves(self) -> list[tuple[Sides, Donors]]:
        drawn = [(sides, self.donors.get(sides.concept)) for sides in self.design.paired]
        return [(sides, donors) for sides, donors in drawn if donors and donors.can_be_held_out]

    def on_other_donors(self, chosen: Chosen) -> dict[str, Array]:
        """By concept, logits in which each half's pairs are from a fit on the other half's."""
        design, by_concept = self.design, {}
        for sides, donors in self.donor_halves():
            logits = by_concept[sides.concept] = chosen.logits.copy()
            for half in (0, 1):
                rows = np.concatenate(sides.pairs_at(donors.half == half).versions)
                other = design.of_pairs(sides.pairs_at(donors.half == 1 - half))
                logits[design.at(rows)] = chosen.logits_after(other, rows)
        return by_concept

    def by_donor(self, sides: Sides, donors: Donors) -> Test:
        """Make a test of both halves' pairs, in which a donor's pairs count as one group."""
        kept, groups = donors.half >= 0, self.dataset.groups.copy()
        groups[sides.absent[kept]] = donors.donor[kept]
        return Test(comparison_table([sides.pairs_at(kept)]), groups, flips=False)
