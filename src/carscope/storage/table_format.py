"""Tables as CSV files that keep names as text, in pandas and in a spreadsheet."""

import io

import pandas as pd

TEXT_COLUMNS = (
    "layer",
    "concept",
    "other_concept",
    "label",
    "example",
    "detail",
    "feature",
    "token",
    "adjusted_for",
    "assumed",
    "columns",
    "before",
    "after",
    "finding",
    "subject",
    "also",
    "edit",
    "salient",
    "digest",
    "value",
    "lowest",
    "highest",
    "test",
    "untested",
    "why",
    "caveat",
    "from_value",
    "to_value",
    "attribute",
    "reference",
    "proxies",
    "weak_spot",
)


def to_csv(table: pd.DataFrame) -> bytes:
    # A spreadsheet would run a cell that starts like a formula; an apostrophe stops it.
    guarded = {
        column: table[column].astype(str).str.replace(r"^(\s*[=+\-@'\t\r])", r"'\1", regex=True)
        for column in TEXT_COLUMNS
        if column in table
    }
    text = table.assign(**guarded).to_csv(index=False, lineterminator="\r\n")
    # Excel reads UTF-8 only after a byte order mark.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def from_csv(content: bytes) -> pd.DataFrame:
    numeric = pd.read_csv(io.BytesIO(content), nrows=0).columns.difference(TEXT_COLUMNS)
    table = pd.read_csv(
        io.BytesIO(content),
        dtype=dict.fromkeys(TEXT_COLUMNS, "str"),
        keep_default_na=False,  # "NA" may be a name
        na_values={column: [""] for column in numeric},
    )
    return table.assign(**{c: table[c].str.removeprefix("'") for c in TEXT_COLUMNS if c in table})
