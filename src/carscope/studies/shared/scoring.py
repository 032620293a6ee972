"""Scoring any probe as the accuracy study does: on a hold-out set, or fold by fold."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.concepts.sets import ConceptSet, with_holdouts
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import predict_fold
from carscope.probes.probe import Probe
from carscope.stats.folds import splits
from carscope.util.arrays import Array


@dataclass(frozen=True)
class ScoringSplits:
    members: ConceptSet  # the set to fit, and then any hold-out set
    rounds: list[tuple[Array, Array]]  # places among the members: to fit on, and to score

    def correct(self, probe: Probe, gram: Gram, train: Array, test: Array) -> Array:
        guesses = predict_fold(probe, gram, self.members, train, test)
        return guesses == self.members.has_concept[test]

    def accuracy(self, probe: Probe, gram: Gram, *, on_fitted: bool = False) -> float:
        scored = [self.correct(probe, gram, a, a if on_fitted else b) for a, b in self.rounds]
        return float(np.concatenate(scored).mean())


def scoring_splits(sets: pd.DataFrame) -> list[ScoringSplits]:
    by_set = []
    for drawn, holdout in with_holdouts(sets):
        if holdout is None:
            assert drawn.folds is not None
            by_set.append(ScoringSplits(drawn, list(splits(drawn.folds))))
            continue
        rows, sides, groups = (
            np.concatenate([getattr(drawn, name), getattr(holdout, name)])
            for name in ("rows", "has_concept", "groups")
        )
        members = ConceptSet(drawn.concept, drawn.repeat, rows, sides, groups, None, False)
        train, test = np.split(np.arange(len(rows)), [len(drawn.rows)])
        by_set.append(ScoringSplits(members, [(train, test)]))
    return by_set
