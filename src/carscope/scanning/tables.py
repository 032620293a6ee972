"""Candidates in a table: its columns' values, and the words in its columns of text."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from carscope.edits.columns import as_category, one_hot_groups
from carscope.examples.text_pairs import TextPairs
from carscope.scanning import texts
from carscope.scanning.candidates import Candidate, Kind, Proposal, together
from carscope.scanning.column_roles import MISSING, grounds_of
from carscope.scanning.contrasts import Column, Contrast, column_name, has_single_values
from carscope.scanning.corpus import TextField
from carscope.scanning.dependence import Dependence
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.screening import associations, forward_selection
from carscope.scanning.subject import Scanned
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array
from carscope.util.wording import listed
from carscope.util.words import word_count

SELECTED, COLUMNS = 15, 30  # contrasts, by each screening; columns
NOT_SINGLE = "Its cells hold several values each. Give each its own column."
NOT_NAMED = "An edit finds a column by a name that is text or a whole number. Rename it."


def propose(scanned: Scanned, table: pd.DataFrame) -> Proposal:
    obstacles = {name: detail for name in table if (detail := _obstacle(table[name]))}
    gaps = [Untested(column_name(name), str(name), detail) for name, detail in obstacles.items()]
    is_pair = isinstance(scanned.source, TextPairs)
    prose = [
        name
        for name in table
        if name not in obstacles
        and (isinstance(name, str) or scanned.source.has_columns)
        and (is_pair or _is_prose(table[name]))
    ]
    places = ["the first text", "the second text"] if is_pair else map(column_name, prose)
    fields = [
        TextField([*table[name].astype(object).fillna("")], name, place)
        for name, place in zip(prose, places, strict=True)
    ]
    proposals = [_of_columns(scanned, table.drop(columns=[*obstacles, *prose]))]
    if fields:
        proposals.append(
            texts.propose(scanned, fields, are_pair=len(fields) == table.shape[1] == 2)
        )
    return together(*proposals, Proposal([], pd.DataFrame(), gaps))


def whole_columns(table: pd.DataFrame) -> tuple[dict[Any, pd.Series], dict[Any, list[Any]]]:
    """Give each column's cells, with one-hot columns as one, and the names of those by stem."""
    one_hot = one_hot_groups(table)
    siblings = {name for columns in one_hot.values() for name in columns}
    cells = {stem: as_category(table[parts]).rename(stem) for stem, parts in one_hot.items()}
    return cells | {name: table[name] for name in table if name not in siblings}, one_hot


def _of_columns(scanned: Scanned, table: pd.DataFrame) -> Proposal:
    cells, one_hot = whole_columns(table.set_axis(scanned.outputs.dataset.inputs.index))
    columns = {name: Column(values) for name, values in cells.items()}
    dependence = Dependence({name: c for name, c in columns.items() if name not in one_hot})
    grounds = {n: grounds_of(cells[n], columns[n], scanned.hints.protected) for n in columns}
    twins = [name for name in columns if dependence.is_twin_of_earlier(name)]
    for twin in (name for name in twins if grounds[name].accuse):
        grounds |= {
            n: grounds[twin] for n in dependence.followers(twin) if twin in dependence.followers(n)
        }
    columns = {name: column for name, column in columns.items() if name not in twins}
    contrasts = [
        replace(contrast, one_hot=one_hot.get(name))
        for name, column in columns.items()
        for contrast in column.contrasts(scanned.proposing)
    ]
    features = features_of(contrasts, scanned.proposing)
    selections = (forward_selection(scanned, csc_array(features), within=w) for w in (False, True))
    chosen = [contrasts[place] for places in selections for place in islice(places, SELECTED)]
    # A column that copies another may be the one that the model reads, and only an edit can tell.
    best = best_by_subject(scanned, contrasts, within=False)
    chosen += best[:COLUMNS] + [contrast for contrast in best if grounds[contrast.column].accuse]
    aptness = _aptness(scanned, contrasts, features)

    def candidate(contrast: Contrast) -> Candidate:
        name, is_gap = contrast.column, contrast.present is None
        along = [] if is_gap else dependence.followers(name)
        values = {"absent": contrast.absent, "present": contrast.present}
        arguments = (
            {"name": contrast.one_hot or name} | values | ({"along": along} if along else {})
        )
        followers = f" (with {listed(map(column_name, along), 3)})" * bool(along)
        return Candidate(
            f"{column_name(name)} {contrast.versus or contrast.condition}{followers}",
            Kind.COLUMN,
            contrast.subject,
            MISSING if is_gap else grounds[name],
            EditRecipe("column", arguments, private=contrast.private),
            contrast.members,
            is_promised=grounds[name].accuse and not is_gap,
            aptness=aptness[contrast],
            caveat=dependence.caveat(contrast, cells[name]),
        )

    return Proposal(
        [*map(candidate, dict.fromkeys(chosen))],
        pd.DataFrame(features, columns=[contrast.named("").strip() for contrast in contrasts]),
        slices=[some for column in columns.values() for some in column.slices(scanned.proposing)],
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


def _is_prose(cells: pd.Series) -> bool:
    seen = cells.dropna()
    if seen.empty or not all(isinstance(cell, str) for cell in seen):
        return False
    return seen.nunique() > len(seen) / 4 and bool(np.mean([*map(word_count, seen)]) >= 3)
