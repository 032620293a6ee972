"""Candidates in a table: its columns' values, and the words in its columns of text."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from carscope.edits.columns import as_category, one_hot_groups
from carscope.scanning import texts
from carscope.scanning.candidates import Candidate, Kind, Proposal
from carscope.scanning.contrasts import Column, Contrast, column_name, has_single_values
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.screening import associations, forward_selection
from carscope.scanning.subject import Scanned
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array
from carscope.util.words import word_count

SELECTED, COLUMNS = 15, 30  # contrasts, by each screening; columns
NOT_SINGLE = "Its cells hold several values each. Give each its own column."
NOT_NAMED = "An edit finds a column by a name that is text or a whole number. Rename it."


def propose(scanned: Scanned, table: pd.DataFrame) -> Proposal:
    obstacles = {name: detail for name in table if (detail := _obstacle(table[name]))}
    table = table[[name for name in table if name not in obstacles]]
    prose = [
        name
        for name in table
        if (isinstance(name, str) or scanned.source.has_columns) and _is_prose(table[name])
    ]
    worded = [
        texts.phrases(scanned, [*table[name].astype(object).fillna("")], name) for name in prose
    ]
    one_hot = one_hot_groups(table)
    siblings = {name for columns in one_hot.values() for name in columns}
    columns = [(as_category(table[parts]).rename(stem), parts) for stem, parts in one_hot.items()]
    plain = [(table[name], None) for name in table if name not in prose and name not in siblings]
    contrasts = [
        replace(contrast, one_hot=parts)
        for cells, parts in [*columns, *plain]
        for contrast in Column(cells).contrasts(scanned.proposing)
    ]
    features = features_of(contrasts, scanned.proposing)
    selections = (forward_selection(scanned, csc_array(features), within=w) for w in (False, True))
    chosen = [contrasts[place] for places in selections for place in islice(places, SELECTED)]
    # A column that copies another may be the one that the model reads, and only an edit can tell.
    chosen += best_by_subject(scanned, contrasts, within=False)[:COLUMNS]
    aptness = _aptness(scanned, contrasts, features)
    candidates = [_candidate(contrast, aptness[contrast]) for contrast in dict.fromkeys(chosen)]
    return Proposal(
        [*candidates, *(candidate for words in worded for candidate in words.candidates)],
        pd.DataFrame(features, columns=[contrast.named("").strip() for contrast in contrasts]),
        [Untested(column_name(name), str(name), detail) for name, detail in obstacles.items()]
        + [gap for words in worded for gap in words.untested],
    )


def features_of(contrasts: list[Contrast], rows: Array) -> Array:
    return np.array([c.members[rows] for c in contrasts], float).reshape(-1, len(rows)).T


def best_by_subject(scanned: Scanned, contrasts: list[Contrast], *, within: bool) -> list[Contrast]:
    strengths = associations(scanned, features_of(contrasts, scanned.proposing), within=within)
    best: dict[str, Contrast] = {}
    for place in np.argsort(-strengths, kind="stable"):
        best.setdefault(contrasts[place].subject, contrasts[place])
    return [*best.values()]


def _aptness(scanned: Scanned, contrasts: list[Contrast], features: Array) -> dict[Contrast, float]:
    strengths = pd.Series(associations(scanned, features, within=True) + 1e-12)
    best = strengths.groupby(np.array([c.subject for c in contrasts])).transform("max")
    return dict(zip(contrasts, np.sqrt(strengths / best), strict=True))


def _obstacle(cells: pd.Series) -> str:
    if not isinstance(cells.name, str | int | np.integer):
        return NOT_NAMED
    return "" if has_single_values(cells) else NOT_SINGLE


def _candidate(contrast: Contrast, aptness: float) -> Candidate:
    values = {"absent": contrast.absent, "present": contrast.present}
    arguments = {"name": contrast.one_hot or contrast.column} | values
    edit = EditRecipe("column", arguments, private=contrast.private)
    return Candidate(
        contrast.named(), Kind.COLUMN, contrast.subject, edit, contrast.members, aptness=aptness
    )


def _is_prose(cells: pd.Series) -> bool:
    seen = cells.dropna()
    if seen.empty or not all(isinstance(cell, str) for cell in seen):
        return False
    return seen.nunique() > len(seen) / 4 and bool(np.mean([*map(word_count, seen)]) >= 3)
