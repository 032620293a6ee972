"""Concept-to-concept TCAR: how far two regions hold the same examples (Figure 10)."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from carscope.examples.dataset import AuditDataset
from carscope.outputs.activations import Activations
from carscope.probes.fitting import ProbeKey
from carscope.probes.probe import Probe
from carscope.studies.shared.class_scores import KNOWN, agreement, regions_of
from carscope.studies.shared.findings import Findings, not_run
from carscope.util.arrays import Array


def run(
    dataset: AuditDataset,
    truth: pd.DataFrame,
    sets: pd.DataFrame,
    activations: Activations,
    probes: Mapping[ProbeKey, Probe],
) -> Findings:
    if sets["concept"].nunique() < 2:
        return not_run("overlap", "it needs two concepts")
    inside = regions_of(dataset.scored, dataset, sets, activations, probes)
    known = {name: truth[name].to_numpy(np.float64)[dataset.scored] for name in inside}
    regions, rows = {name: inside[name].to_numpy() for name in inside}, []
    for a, b in combinations(regions, 2):
        both = np.isfinite(known[a] + known[b])
        true = jaccard(known[a][both] == 1, known[b][both] == 1) if both.mean() >= KNOWN else np.nan
        either = np.sum(regions[a] | regions[b])
        rows.append((activations.deepest, a, b, either, jaccard(regions[a], regions[b]), true))
    columns = ["layer", "concept", "other_concept", "examples", "tcar", "truth"]
    table = pd.DataFrame(rows, columns=columns)
    metrics = {"overlap/max": table["tcar"].max(), "overlap/r_truth": agreement(table, "tcar")}
    return Findings({"overlap": table}, metrics)


def jaccard(a: Array, b: Array) -> float:
    return float(np.sum(a & b) / np.sum(a | b)) if (a | b).any() else np.nan
