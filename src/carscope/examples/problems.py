"""Recording the examples that were left out or look doubtful."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd

from carscope.util.wording import counted, listed, quoted

# What each kind of problem is called, and what is done about it.
KINDS = {
    "unreadable": ("unreadable example", "left out"),
    "stray": ("other file", "ignored"),
    "unlabelled": ("example", "left out of the per-class scores, having no label"),
    "unknown": ("row", "on neither side, having an empty cell"),
    "repeated": ("example", "identical to an earlier one, and kept in its group"),
    "cut": ("text", "too long for the model, and cut"),
    "duplicate": ("duplicate", "left out"),
    "unchanged": ("example", "not changed by the edit, and left out"),
    "shared": ("pair", "left out of the probes' sets, sharing an example with an earlier one"),
    "both_sides": ("example", "among both the positives and the negatives, and left out of both"),
    "ungrouped": ("example", "not among the audited data, so each is a group of its own"),
}
COLUMNS = ["problem", "concept", "example", "detail"]


@dataclass
class Problems:
    rows: list[tuple[str, str, str, str]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # concepts, with why
    remarks: list[str] = field(default_factory=list)

    def add(self, kind: str, example: str, concept: str = "", detail: str = "") -> None:
        self.rows.append((kind, concept, example, detail))

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        count = len(self.rows)
        yield
        del self.rows[count:]

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(list(dict.fromkeys(self.rows)), columns=COLUMNS, dtype="str")

    def notes(self, *, named: bool) -> list[str]:
        return [*self.warnings(named=named), *dict.fromkeys(self.remarks)]

    def warnings(self, *, named: bool = True) -> list[str]:
        """The notes on what was given but could not be used as it was."""
        notes = [f"Skipped: {reason}" for reason in self.skipped.values()]
        for (kind, concept), rows in self.table().groupby(["problem", "concept"], sort=False):
            noun, outcome = KINDS[kind]
            place = f"In concept {quoted(concept)}" if concept else "In the data"
            verb = "is" if len(rows) == 1 else "are"
            names = f": {listed(rows['example'], most=4)}" if named else ""
            notes.append(f"{place}, {counted(len(rows), noun)} {verb} {outcome}{names}.")
        return notes
