"""Held-out accuracy as the concept sets grow (Figure 9)."""

import numpy as np
import pandas as pd
from scipy.stats import t as student

from carscope.config.memory import Budget
from carscope.config.params import CarParams, CavParams
from carscope.probes.fast.gram import Gram
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import unfitted_probes
from carscope.studies.shared.findings import Findings, not_run
from carscope.studies.shared.scoring import ScoringSplits, scoring_splits
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

SIZES = tuple(range(10, 281, 30))  # a side


def run(audit: FittedAudit, car: CarParams, cav: CavParams, seed: int, budget: Budget) -> Findings:
    layer, every = audit.activations.deepest, scoring_splits(audit.sets)
    draws = [_draw(scoring, audit, seed) for scoring in every]
    needed = np.unique(
        np.concatenate([*(side for d in draws for sides in d for side in sides), audit.sets["row"]])
    )
    if excess := budget.excess(len(needed) * audit.activations.width(layer) * 6):
        return not_run("set-size", excess)
    hidden = audit.model.run(audit.dataset.inputs.take(needed), [layer])[0][layer]

    records = []
    for scoring, rounds in progress.track(list(zip(every, draws, strict=True)), "concept sets"):
        members = scoring.members
        probes = unfitted_probes(car, cav, seed, layer, members.concept, members.repeat)
        most = min(len(side) for sides in rounds for side in sides)
        for (_, test), (positives, negatives) in zip(scoring.rounds, rounds, strict=True):
            rows = np.concatenate([positives[:most], negatives[:most], members.rows[test]])
            gram = Gram(hidden[np.searchsorted(needed, rows)])
            for kind in ("car", "cav"):
                predict = probes[kind]._fold_predictor(gram)
                for size in (size for size in SIZES if size <= most):
                    train = np.r_[:size, most : most + size]
                    guess = predict(train, np.repeat([1, 0], size), np.arange(2 * most, len(rows)))
                    right = np.sum(guess == members.has_concept[test])
                    records.append((members.concept, kind, size, members.repeat, right, len(test)))
    if not records:
        return not_run("set-size", f"no concept has {SIZES[0]} examples a side to fit on")
    keys = ["concept", "probe", "size", "repeat"]
    totals = (
        pd.DataFrame(records, columns=[*keys, "right", "examples"]).groupby(keys, sort=False).sum()
    )
    table = _summary(totals["right"] / totals["examples"])
    table.insert(0, "layer", layer)
    # Only where every concept has the size, or the mean would be over other concepts.
    means = table.query("probe == 'car'").pivot(index="size", columns="concept", values="accuracy")
    metrics = {f"set-size/accuracy/{size}": v for size, v in means.dropna().mean(axis=1).items()}
    return Findings({"set_size": table}, metrics)


def _draw(scoring: ScoringSplits, audit: FittedAudit, seed: int) -> list[list[Array]]:
    """For each round, rows with and without the concept, from no group that the round scores."""
    members, dataset, sets = scoring.members, audit.dataset, audit.sets
    side = audit.truth[members.concept].to_numpy(np.float64, copy=True)
    in_sets = sets[sets["concept"] == members.concept]
    side[in_sets["row"]] = in_sets["has_concept"]
    groups = dataset.groups.copy()
    if "group" in in_sets:  # these also join the two halves of a pair
        groups = groups + in_sets["group"].max() + 1
        groups[in_sets["row"]] = in_sets["group"]
    allowed = np.arange(len(side)) if dataset.drawable is None else dataset.drawable
    if members.paired:
        allowed = members.rows
    random = np.random.default_rng(derive_seed(seed, "set size", members.concept, members.repeat))
    shuffled = random.permutation(np.union1d(allowed, members.rows[scoring.rounds[0][0]]))
    rounds = []
    for _, test in scoring.rounds:
        scored = members.rows[test]
        related = np.isin(dataset.groups[shuffled], dataset.groups[scored])
        free = shuffled[~related & ~np.isin(groups[shuffled], groups[scored])]
        rounds.append([free[side[free] == which][: SIZES[-1]] for which in (1, 0)])
    return rounds


def _summary(accuracies: pd.Series) -> pd.DataFrame:
    """The mean over draws, with its 95% interval."""
    by_size = accuracies.groupby(["concept", "probe", "size"], sort=False)
    mean, draws = by_size.mean(), by_size.count()
    half = by_size.sem() * student.ppf(0.975, draws - 1)
    bounds = {
        "accuracy_low": (mean - half).clip(lower=0),
        "accuracy_high": (mean + half).clip(upper=1),
    }
    return pd.DataFrame({"draws": draws, "accuracy": mean, **bounds}).reset_index()
