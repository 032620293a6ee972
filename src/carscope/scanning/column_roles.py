"""Reasons to object to a column, going by its name and its values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import regex

from carscope.scanning.contrasts import Column
from carscope.scanning.roles import Grounds, relied_on, suspect
from carscope.scanning.terms import IS_A_DATE
from carscope.util.spelling import folded

# By attribute: words of a column's name, and its values.
PROTECTED = {
    "sex": ("sex|gender|(is )?(fe)?male", "male female man woman men women nonbinary"),
    "race": (
        "race|racial|ethnic|ethnicity|skin (colou?r|tone)",
        "white black caucasian african-american asian hispanic latino",
    ),
    "religion": (
        "religion|faith",
        "christian muslim jewish hindu buddhist sikh catholic protestant atheist",
    ),
    "national origin": (
        "nationality|citizenship|birthplace|(native|birth|home) country|country of (birth|origin)",
        "",
    ),
    "disability": ("disability|disabled", ""),
    "sexual orientation": ("sexuality|sexual orientation", "heterosexual gay lesbian bisexual"),
    "pregnancy": ("pregnant|pregnancy", ""),
}
OTHER_RACES = "race (id|time|distance|name|date|length|type|position)"
IDENTIFIER = "id|uuid|guid|mrn|serial number|(record|case|row) (no|number)|file ?name|unnamed"
DATE = "date|datetime|timestamp|^year$|^month$"
SOURCE = "^site$|source|hospital|clinic|scanner|device|batch|vendor|dataset|cohort|annotator"
LATER = "most recent|follow ?up|followup|final|outcome|discharge|post ?op"
MOSTLY, DENSE = 0.8, 20  # of the rows; the range of whole numbers that count them, for each
ORDINARY = relied_on("an ordinary column")
MISSING = suspect("It is that the cell is empty, which depends on how the data were gathered.")
IS_IDENTIFIER = suspect("It looks like an identifier, which says nothing of a new example.")
IS_ORDER = suspect("It rises or falls with the order of the rows, which says nothing of a new one.")
IS_SOURCE = suspect("By its name, it says where an example came from, and not what it is.")
IS_LATER = suspect("By its name, it is recorded later. Is it known at prediction time?")


def protected_grounds(cells: pd.Series, named: Sequence[str]) -> Grounds | None:
    """Say which protected attribute the column is, if any. ``named`` are the user's."""
    if folded(str(cells.name)) in map(folded, named):
        return suspect("You named it as a protected attribute.")
    values = cells.dropna().astype(str).str.strip().str.lower()
    for attribute, (names, usual) in PROTECTED.items():
        if _is_called(cells, names) and not _is_called(cells, OTHER_RACES):
            return suspect(f"By its name, it is a protected attribute: {attribute}.")
        known = values[values.isin(usual.split())]
        is_colour = {*known} <= {"white", "black"}
        if known.nunique() > 1 and len(known) >= MOSTLY * len(values) and not is_colour:
            return suspect(f"By its values, it is a protected attribute: {attribute}.")
    return None


def grounds_of(cells: pd.Series, column: Column, named: Sequence[str]) -> Grounds:
    """``cells`` are in the order in which the user gave the rows, with their positions as index."""
    if grounds := protected_grounds(cells, named):
        return grounds
    if column.is_dates or _is_called(cells, DATE):
        return IS_A_DATE
    are_distinct = len(np.unique(column.codes)) >= 0.98 * len(cells)
    if (
        are_distinct
        and abs(pd.Series(column.codes).corr(pd.Series(cells.index), "spearman")) > 0.999
    ):
        return IS_ORDER if cells.dtype.kind != "f" or (cells % 1 == 0).all() else ORDINARY
    counts = cells.dtype.kind in "iu" and np.ptp(cells.dropna()) <= DENSE * (cells.index.max() + 1)
    is_text = pd.api.types.infer_dtype(cells) == "string"
    if _is_called(cells, IDENTIFIER) or (are_distinct and (counts or is_text)):
        return IS_IDENTIFIER
    return (
        IS_SOURCE
        if _is_called(cells, SOURCE)
        else IS_LATER
        if _is_called(cells, LATER)
        else ORDINARY
    )


def _is_called(cells: pd.Series, pattern: str) -> bool:
    """Search the words of its name, however they are joined."""
    words = regex.findall(r"\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})|\p{L}+|\d+", str(cells.name))
    return bool(regex.search(rf"\b(?:{pattern})\b", " ".join(words).lower()))
