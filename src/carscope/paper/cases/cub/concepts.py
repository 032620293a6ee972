"""The birds' concepts: from the official attribute labels, or from a table."""

import io
import math

import numpy as np
import pandas as pd

from carscope.errors import InputError, first_line
from carscope.paper.cases.cub.files import COPY_AGAIN, names_by_id
from carscope.readers.decoding import as_text
from carscope.readers.raw_files import SourceFile
from carscope.readers.table_files import read_table
from carscope.util.arrays import Array
from carscope.util.spelling import canonical, folded

NOT_VISIBLE = 1  # a certainty
COMMON = 10 / 200  # Koh et al. keep an attribute that 10 of the 200 species have
KEYS = ("image_id", "class_id")


def from_attributes(
    labels: SourceFile, names: SourceFile, ids: Array, species: Array, is_training: Array, by: str
) -> pd.DataFrame:
    """Give each image its species' majority vote, as Koh et al. (2020), or its own label."""
    seen = _visible_labels(labels, ids)
    titles = names_by_id(names)
    if unnamed := seen.columns.difference(list(titles)).tolist():
        raise InputError(f"{names.path} does not name attribute {unnamed[0]}. {COPY_AGAIN}")
    # A tie counts as present, and an attribute that nobody could see as absent.
    votes = seen[is_training].groupby(species[is_training]).mean() >= 0.5
    kept = votes.columns[votes.sum() >= math.ceil(COMMON * len(votes))]
    truth = seen[kept] if by == "image" else votes[kept].reindex(species).astype(float)
    return truth.rename(columns=titles).reset_index(drop=True).rename_axis(columns=None)


def from_table(source: SourceFile, ids: Array, species: Array) -> tuple[pd.DataFrame, str]:
    """The concepts, and whether the table has a row for each "image" or each "class"."""
    table = read_table(source.path, source.path.name, KEYS, None, None)
    source.read()  # fails if the file has changed since its digest was taken
    spelt = {folded(name).replace(" ", "_"): name for name in table.frame}
    key = next((name for name in KEYS if name in spelt), None)
    if key is None:
        raise InputError(
            f"{source.path} has no column class_id or image_id. Give one, numbered as in "
            "classes.txt or images.txt, and a column of 1 and 0 for each concept."
        )
    keys, wanted = table.numbers(spelt[key]), ids if key == "image_id" else species
    if (bad := (keys.duplicated() | keys.isna()).to_numpy()).any():
        raise InputError(
            f"The {key} at {table.place(bad.argmax())} is empty or repeated. Correct it."
        )
    if len(absent := np.setdiff1d(wanted, keys)):
        raise InputError(
            f"{source.path} has no row with {key} {absent[0]}. Add it, with empty cells where a "
            "concept is not known. The ids start at 1."
        )
    concepts = {}
    for name in (name for name in table.frame if name != spelt[key]):
        has_flags = table.text(name).map(canonical).isin(["0", "1"]).any()
        is_words = not has_flags and table.values(name).dtype != np.float64  # a name, or remarks
        if is_words or name in map(spelt.get, KEYS):
            continue
        values = concepts[name] = table.numbers(name)
        if (bad := (values.notna() & ~values.isin([0, 1])).to_numpy()).any():
            raise InputError(
                f"Column {name!r} has {values.iloc[bad.argmax()]:g} at "
                f"{table.place(bad.argmax())}. A concept must be 1, 0 or empty."
            )
    if not concepts:
        raise InputError(f"{source.path} has no concept. Add a column of 1 and 0 for each.")
    truth = pd.DataFrame(concepts).set_axis(keys).loc[wanted].reset_index(drop=True)
    return truth, key.removesuffix("_id")


def _visible_labels(source: SourceFile, ids: Array) -> pd.DataFrame:
    """Images by attributes: 1, 0, or NaN where the part could not be seen."""
    text = as_text(source.read(), source.path)
    columns = ["image", "attribute", "present", "certainty"]
    try:
        # Only the first four fields: some of the official lines have one too many after them.
        lines = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+",
            names=columns,
            usecols=range(4),
            index_col=False,
            dtype=np.int32,
        )
        lines = lines[lines["image"].isin(ids)]
        hidden = (lines["present"] == 0) & (lines["certainty"] == NOT_VISIBLE)
        seen = lines.assign(present=lines["present"].mask(hidden)).pivot(
            index="image", columns="attribute", values="present"
        )
    except ValueError as error:
        raise InputError(
            f"{source.path} cannot be read: {first_line(error)}. {COPY_AGAIN}"
        ) from None
    if (
        lines.empty
        or len(lines) != len(ids) * seen.shape[1]
        or not lines["present"].isin([0, 1]).all()
    ):
        raise InputError(f"{source.path} lacks a 1 or 0 for some image and attribute. {COPY_AGAIN}")
    return seen.loc[ids].reset_index(drop=True).astype(float)
