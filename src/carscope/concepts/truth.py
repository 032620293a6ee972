"""Which examples are known to have a concept."""

import numpy as np

from carscope.concepts.concept import Definition, Side
from carscope.concepts.sampling import Candidates
from carscope.examples.registry import ExampleRegistry
from carscope.util.arrays import Array


def truth_of(registry: ExampleRegistry, candidates: Candidates, scored: Array) -> Array:
    """For each row, 1 or 0 where it is known whether it has the concept, and otherwise NaN."""
    truth, concept = np.full(len(registry), np.nan), candidates.definition
    truth[np.union1d(candidates.positives, candidates.compared.present)] = 1
    if concept.negatives:
        truth[np.union1d(candidates.negatives, candidates.compared.absent)] = 0
    if concept.edited:
        truth[scored] = _shown_by_edits(registry, concept, scored)
        return truth
    for value, side in ((0, concept.negatives), (1, concept.positives)):
        if side and side.source is registry.data.source:
            truth[np.isin(registry.data_rows, side.index)] = value
    return truth


def _shown_by_edits(registry: ExampleRegistry, concept: Definition, scored: Array) -> Array:
    """An example that an edit leaves as it is was on that edit's side already.

    That an edit changes an example says little: a mark can be drawn over another mark. It counts
    only if the edit leaves others alone, and so is seen to look for the concept.
    """
    assert concept.edits
    assert concept.negatives
    places = [registry.data_rows[row] for row in scored]
    digests = np.array([registry.digests[row] for row in scored])

    def unchanged(side: Side) -> Array:
        if side.source is registry.data.source:  # there is no such edit
            return np.zeros(len(scored), bool)
        return digests == registry.digests_of(side.source, places)

    lacks, has = unchanged(concept.negatives), unchanged(concept.positives)
    otherwise = np.nan
    if concept.edits.each[0] is None:
        # A swap of words also leaves alone a text with neither. Ready insertions have variants.
        has &= bool(concept.edits.variants)
        otherwise = 0 if has.any() else np.nan
    elif concept.edits.each[-1] is None and lacks.any():
        otherwise = 1
    return np.select([lacks, has], [0, 1], otherwise)
