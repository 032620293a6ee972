"""Scores for each class, such as TCAR, and how well they agree with the truth."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from carscope.examples.dataset import AuditDataset
from carscope.explain.scores import share_by_label
from carscope.outputs.activations import Activations
from carscope.probes.fitting import ProbeKey, first_draws, inside_region
from carscope.probes.probe import Probe
from carscope.stats.estimates import pearson
from carscope.util.arrays import Array

KNOWN = 0.9  # of a class's examples must have a known concept for the share to be called true


def regions_of(
    rows: Array,
    dataset: AuditDataset,
    sets: pd.DataFrame,
    activations: Activations,
    probes: Mapping[ProbeKey, Probe],
    hidden: Array | None = None,
) -> pd.DataFrame:
    """Whether each row, or ``hidden`` in its place, is in each region of the deepest layer."""
    layer, chosen, inside = activations.deepest, replace(dataset, scored=rows), {}
    for drawn in first_draws(sets):
        region = probes[ProbeKey(layer, drawn.concept, 0, "car")]
        inside[drawn.concept] = inside_region(region, drawn, activations, layer, chosen, hidden)
    return pd.DataFrame(inside)


def true_shares(known: Array, labels: Array) -> pd.Series:
    enough = share_by_label(np.isfinite(known), labels) >= KNOWN
    return share_by_label(known, labels).where(enough)


def class_cells(
    flags: Mapping[str, pd.DataFrame], truth: pd.DataFrame, members: Array, dataset: AuditDataset
) -> pd.DataFrame:
    """A row for each concept and class, with the truth and the class's share of each of ``flags``.

    The tables and ``members`` have a row for each example.
    """
    places, labels = np.nonzero(members)
    parts = []
    for concept in next(iter(flags.values())):
        shares = {
            name: share_by_label(table[concept].to_numpy()[places], labels)
            for name, table in flags.items()
        }
        true = true_shares(truth[concept].to_numpy(np.float64)[places], labels)
        names = {"concept": concept, "label": [dataset.classes[label] for label in true.index]}
        counts = {"examples": np.bincount(labels)[true.index], "truth": true}
        parts.append(pd.DataFrame(names | counts | shares))
    return pd.concat(parts, ignore_index=True)


def agreement(cells: pd.DataFrame, column: str, other: str = "truth") -> float:
    """Pearson's r over the cells that have both, or NaN for two, which always make a line."""
    both = cells[[column, other]].dropna()
    return pearson(both[column], both[other]) if len(both) > 2 else np.nan
