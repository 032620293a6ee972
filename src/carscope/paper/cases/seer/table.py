"""A prostate cancer table's cells as numbers, stages and outcomes."""

import re
from collections.abc import Mapping
from functools import reduce

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.paper.cases.seer.layouts import (
    DEATH,
    FOLLOW_UP_PSA,
    KNOWN_COLUMNS,
    settle,
)
from carscope.paper.cases.seer.simulation import CREDIT, NOTE, cohort
from carscope.paper.data import Origin
from carscope.readers.raw_files import Sources
from carscope.readers.table_files import read_table
from carscope.readers.tables import MISSING, DataTable
from carscope.util.spelling import canonical
from carscope.util.wording import counted, listed

LIMITS = {
    "age": (0, 120),
    "psa": (0, 100_000),
    "positive_cores": (0, 101),
    "examined_cores": (0, 101),
    "primary": (1, 5),
    "secondary": (1, 5),
    "survival": (-np.inf, np.inf),
}
# How registries say that there is no value.
UNKNOWN = (
    r"^\[.*\]$|blank\(s\)|unknown|^not |^no needle|not in chart|^n/a |^x\d?$|missing|"
    r"results not|no prostatectomy"
)
# A bound, such as "85+ years" or "<4.0", is read as its number.
WORDS = r"^[<>≤≥]=?\s*|\s*\+?\s*(years?|or (less|more|greater)|ng/ml|nanograms|cores?\b).*$|\+$"
STAGE = r"(?:stage )?[cp]?t?([0-4])([a-d]?)(?:\s*(?:nos|mi|\(m\)))?"
OUTCOMES = {
    "1": 1,
    "0": 0,
    "dead (attributable to this cancer dx)": 1,
    "alive or dead of other cause": 0,
    "recurred/progressed": 1,
    "recurred": 1,
    "diseasefree": 0,
    "deceased": 1,
    "living": 0,
    "dead": 1,
    "alive": 0,
}


def read_cohort(
    sources: Sources, settings: Mapping[str, str]
) -> tuple[pd.DataFrame, tuple[str, str], Origin]:
    """Read a column for each role that the table has, or simulate them if there is no table."""
    if not sources:
        if named := [role for role, name in settings.items() if name != "auto"]:
            raise InputError(f"seer.{named[0]} is about a table. Pass the table with --data.")
        return cohort(), DEATH, Origin("A prostate cancer cohort", CREDIT, ("simulated",), (NOTE,))
    source = sources["table"]
    chosen = {role: name for role, name in settings.items() if role != "event"}
    expected = [*KNOWN_COLUMNS, *chosen.values()]
    table = read_table(source.path, source.path.name, expected, None, None)
    source.read()  # fails if the file has changed since its digest was taken
    layout, columns = settle(table, chosen)
    cells = {
        role: reduce(pd.Series.fillna, (_column(table, n, role, settings["event"]) for n in names))
        for role, names in columns.items()
    }
    absent = [role for role in layout.columns if role not in cells and chosen[role] == "auto"]
    notes = []
    if absent := [role for role in absent if role not in ("patient", "survival")]:
        notes.append(f"The table has no known column for {listed(absent)}; seer.* can name one.")
    if table.has(FOLLOW_UP_PSA):
        used = columns.get("psa") == [table.find(FOLLOW_UP_PSA)]
        fate = "It is an input, so every figure is flattered" if used else "It is left out"
        notes.append(f"{FOLLOW_UP_PSA} is measured at follow-up, and leaks the outcome. {fate}.")
    patients = pd.DataFrame(cells).reset_index(drop=True)
    if "survival" in patients and (brief := patients.pop("survival") <= 0).any():
        notes.append(f"Left out, with no survival time: {counted(brief.sum(), 'row')}.")
        patients = patients[~brief]
    return patients, layout.classes, Origin(layout.title, layout.credit, (), tuple(notes))


def _column(table: DataTable, name: str, role: str, event: str) -> pd.Series:
    given = table.text(name)
    if role == "patient":
        return given
    cells = given.fillna("").str.lower().str.replace(r"\s+", " ", regex=True)
    if role in ("t_stage", "outcome"):  # codes that were saved as decimals
        cells = cells.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    if role in ("primary", "secondary"):
        cells = _pattern(cells, role)
    cells = cells.mask(cells.isin(MISSING) | cells.str.contains(UNKNOWN))
    if role == "t_stage":
        cells = cells.mask(cells.str.fullmatch(r"[cp]?t?x|88|99"))
        parts = cells.str.extract(f"^{STAGE}$")
        values, wanted = "T" + parts[0] + parts[1], "a T stage, such as T2a"
    elif role == "outcome":
        cells, values = _outcomes(cells, name, event)
        wanted = "an outcome that is known. Name the value that marks the event with seer.event"
    else:
        cells = cells.mask(cells.str.contains("cores negative"), "0")
        plain = table.with_column(name, cells.str.replace(WORDS, "", regex=True).fillna(""))
        plain.decimal_remedy = "Save the table with decimal points and no thousands marks."
        values, (low, high) = plain.numbers(name), LIMITS[role]
        whole = role not in ("primary", "secondary") or values % 1 == 0
        values = values.where(values.between(low, high) & whole)
        wanted = f"a value of {role} from {low:g} to {high:g}"
    if (odd := (cells.notna() & values.isna()).to_numpy()).any():
        row = int(odd.argmax())
        raise InputError(
            f"In column {name!r}, {table.place(row)} has {given.iloc[row]!r:.60}, "
            f"which is not {wanted}. Correct it, or leave the cell empty."
        )
    return values


def _pattern(cells: pd.Series, role: str) -> pd.Series:
    """Pick this role's pattern where a cell holds both, in words or as "3+4"."""
    worded = cells.str.extract(rf"{role} pattern (\w+)")[0]
    summed = cells.str.extract(r"^(\d) ?\+ ?(\d)\b")[int(role == "secondary")]
    return worded.fillna(summed).fillna(cells)


def _outcomes(cells: pd.Series, name: str, event: str) -> tuple[pd.Series, pd.Series]:
    words = cells.map(canonical, na_action="ignore")
    if event != "auto":
        if not (words == canonical(event)).any():
            raise InputError(f"Column {name!r} is never {event!r}. Correct seer.event.")
        return cells, (words == canonical(event)).astype(float).where(cells.notna())
    if re.match("seer cause", name, re.IGNORECASE):  # its codes for an unknown or other cause
        cells = cells.mask(words.isin(["8", "9"]))
    # cBioPortal now writes "1:Recurred/Progressed".
    plain = words.astype("str").str.replace(r"^[01]:", "", regex=True)
    return cells, plain.map(OUTCOMES).astype(float)
