"""Candidates in columns that are not the model's inputs, and that no edit can therefore set."""

import numpy as np
import pandas as pd

from carscope.effects.adjustment import indicators, residuals
from carscope.scanning.candidates import Candidate, Kind, Proposal, Slice
from carscope.scanning.column_roles import protected_grounds
from carscope.scanning.contrasts import Column, column_name, has_single_values
from carscope.scanning.roles import Grounds, suspect
from carscope.scanning.subject import FEWEST_TESTED, Scanned
from carscope.scanning.tables import NOT_SINGLE, best_by_subject, features_of
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array
from carscope.util.spelling import canonical

COLUMNS, BINS = 6, 40
LEFT_OVER = 0.2  # of the variance, as when two even classes agree with it in 95% of the examples
NOT_AN_INPUT = suspect("It is no input, yet it goes with the output among examples of one class.")
LIKE_LABEL = (
    "It all but equals the label, so a model that reads it cannot be told from one that reads the "
    "class. Add examples where the two differ, or list it in expected if it restates the label."
)


def propose(scanned: Scanned, table: pd.DataFrame) -> Proposal:
    single = [name for name in table if has_single_values(table[name])]
    gaps = [
        Untested(column_name(name, Kind.METADATA), str(name), detail)
        for name in table
        if (detail := _obstacle(scanned, table[name]) if name in single else NOT_SINGLE)
    ]
    others = [
        name for name in single if not protected_grounds(table[name], scanned.hints.protected)
    ]
    candidates = observed(scanned, table[others], Kind.METADATA, NOT_AN_INPUT)
    restating = {gap.subject for gap in gaps}  # a slice by the label is no news
    telling = [n for n in single if str(n) not in restating and not _is_label(scanned, table[n])]
    return Proposal(
        candidates, pd.DataFrame(), gaps, slices(scanned, table[telling], Kind.METADATA)
    )


def slices(scanned: Scanned, table: pd.DataFrame, kind: Kind) -> list[Slice]:
    return [some for name in table for some in Column(table[name]).slices(scanned.proposing, kind)]


def observed(
    scanned: Scanned, table: pd.DataFrame, kind: Kind, grounds: Grounds
) -> list[Candidate]:
    contrasts = [
        contrast
        for name in table
        for contrast in Column(table[name]).contrasts(scanned.proposing)
        if scanned.is_common(contrast.members)
    ]
    # Of a column's contrasts, one that can be tested goes before a stronger one that cannot.
    testable = [contrast for contrast in contrasts if scanned.can_compare(contrast.members)]
    subjects = {contrast.subject for contrast in testable}
    contrasts = testable + [contrast for contrast in contrasts if contrast.subject not in subjects]
    return [
        Candidate(best.named(kind), kind, best.subject, grounds, members=best.members)
        for best in best_by_subject(scanned, contrasts, within=True)[:COLUMNS]
    ]


def _obstacle(scanned: Scanned, cells: pd.Series) -> str:
    rows = np.flatnonzero(scanned.labelled)
    if len(rows) < 2 * FEWEST_TESTED or _is_label(scanned, cells):
        return ""
    column = Column(cells)
    sides, labels = features_of(column.contrasts(rows), rows), scanned.labels[rows]
    # The label may change at any point of its range, and not only at a contrast's threshold.
    ranks = pd.Series(column.codes[rows]).rank(method="min", pct=True).to_numpy()
    bins = indicators(np.ceil(ranks * min(BINS, len(rows) // FEWEST_TESTED)))
    gives_label = _explains(np.column_stack([sides, bins]), labels)
    return LIKE_LABEL * (gives_label or _explains(scanned.label_terms(rows), sides))


def _explains(design: Array, targets: Array) -> bool:
    """Whether it leaves little of any column of ``targets`` that is not nearly constant."""
    targets = targets[:, (targets != np.median(targets, axis=0)).sum(axis=0) >= FEWEST_TESTED]
    freedom = len(design) - np.linalg.matrix_rank(design)
    left = (residuals(targets, design) ** 2).sum(axis=0)
    return freedom >= FEWEST_TESTED and bool((left < LEFT_OVER * freedom * targets.var(0)).any())


def _is_label(scanned: Scanned, cells: pd.Series) -> bool:
    """Whether the column holds the class names, as folders that are named for them do."""
    names, rows = scanned.outputs.dataset.classes, np.flatnonzero(scanned.classes >= 0)
    pairs = zip(cells.iloc[rows], scanned.classes[rows], strict=True)
    return bool(len(rows)) and all(canonical(cell) == canonical(names[n]) for cell, n in pairs)
