"""All that is settled about a repair before anything is fitted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from carscope.concepts.definition import Premise
from carscope.concepts.sets import each_set
from carscope.concepts.sides import Sides, comparison_table, each_comparison
from carscope.config.params import UsageParams
from carscope.effects.effect import Outputs
from carscope.effects.estimates import Estimate
from carscope.effects.judging import NOT_USED
from carscope.effects.on_inputs import InputReader
from carscope.effects.sides import ObservedSides
from carscope.examples.dataset import AuditDataset
from carscope.models.layers.tap import Network
from carscope.outputs.activations import Activations
from carscope.repairing.choosing import Chosen
from carscope.repairing.design import RepairDesign
from carscope.repairing.donors import Donors
from carscope.repairing.reduction import EffectOn
from carscope.repairing.trials import BY_ITS_COLUMN, ON_CHECK_DATA
from carscope.studies import verdicts
from carscope.studies.shared.findings import Findings
from carscope.util.arrays import Array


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
    network: Network  # the original
    design: RepairDesign
    check: RepairDesign | None  # the same of the check data
    original: Array  # its logits for the design's rows
    bound: float  # the smallest effect that counts, for a typical class
    most_lost: tuple[
        float, float
    ]  # in Brier score and in AUC, against a model without the concepts
    truth: pd.DataFrame
    sets: pd.DataFrame
    compared: pd.DataFrame  # of the watched concepts too
    trials: pd.DataFrame
    donors: Mapping[str, Donors]  # of each edit that is the user's own
    premises: Mapping[str, Premise]
    usage: UsageParams
    seed: int

    def audit(self, logits: Array, test: Test) -> Findings:
        """The verdicts on a model with these logits."""
        dataset, outputs = self._dataset(test), Activations(self.design.rows, {}, logits)
        usage = self.usage.model_copy(update={} if test.flips else {"smallest_flipped": np.inf})
        given = self.truth, self.sets, test.compared, self.premises, usage, self.seed
        return verdicts.run(self.network, dataset, outputs, *given)

    def effect_on(self, concept: str, test: Test) -> EffectOn | None:
        """As the verdict estimates it, for values of the design's rows. None for a spread."""
        comparisons, at = [*each_comparison(test.compared)], self.design.at
        (sides,) = (own for own in comparisons if own.concept == concept)
        original = Activations(self.design.rows, {}, self.original)
        outputs = Outputs(self.network, self._dataset(test), original, self.usage.level)
        if sides.values or (self.premises.get(concept) is True and not sides.paired):
            return None
        if sides.paired:
            groups = outputs.dataset.groups[sides.absent]
            return lambda values: Estimate.of_mean(
                values[at(sides.present)] - values[at(sides.absent)], groups, outputs.level
            )
        draws = {drawn.concept: drawn for drawn in each_set(self.sets, "fit") if drawn.repeat == 0}
        reader = InputReader(outputs, self.truth, draws, [s for s in comparisons if not s.paired])
        part = ObservedSides.of(outputs, reader, sides, [*draws]).labelled_part()
        if not (within := part.adjusted(labels=True)).separable:
            return None
        return lambda values: within.estimate(values[at(part.rows)], outputs.level)

    def _dataset(self, test: Test) -> AuditDataset:
        dataset = self.design.dataset
        return dataset if test.groups is None else replace(dataset, groups=test.groups)

    def is_needed(self) -> bool:
        """Unless the original is shown not to use any of the concepts, in any trial."""
        tests = [Test(comparison_table(self.design.concepts)), *self.tests().values()]
        found = (self.audit(self.original, test).tables["verdicts"] for test in tests)
        return any((own["verdict"] != NOT_USED).any() for own in found)

    def tests(self) -> dict[str, Test]:
        """By the name of the trial."""
        repaired = self.trials["concept"].isin([sides.concept for sides in self.design.concepts])
        return {
            trial: Test(compared, flips=trial in (ON_CHECK_DATA, BY_ITS_COLUMN))
            for trial, compared in self.trials[repaired].groupby("trial", sort=False)
        }

    def donor_halves(self) -> Iterator[tuple[Sides, Donors]]:
        for sides in self.design.paired:
            if (donors := self.donors.get(sides.concept)) and donors.can_be_held_out:
                yield sides, donors

    def on_other_donors(self, chosen: Chosen) -> dict[str, Array]:
        """By concept, logits in which each half's pairs are from a fit on the other half's."""
        design, found = self.design, {}
        for sides, donors in self.donor_halves():
            logits = found[sides.concept] = chosen.logits.copy()
            for half in (0, 1):
                rows = np.concatenate(sides.pairs_at(donors.half == half).versions)
                other = design.of_pairs(sides.pairs_at(donors.half == 1 - half))
                logits[design.at(rows)] = chosen.logits_after(other, rows)
        return found

    def by_donor(self, sides: Sides, donors: Donors) -> Test:
        """The pairs of both halves, and groups in which a donor's pairs count as one."""
        kept, groups = donors.half >= 0, self.design.dataset.groups.copy()
        groups[sides.absent[kept]] = donors.donor[kept]
        return Test(comparison_table([sides.pairs_at(kept)]), groups, flips=False)
