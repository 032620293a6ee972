"""The summary tables of a run, joined from the tables of its studies."""

from collections.abc import Mapping, Sequence
from functools import reduce

import pandas as pd

CONCEPT_KEYS, SCORE_KEYS = ["layer", "concept", "probe"], ["layer", "concept", "label"]
CONCEPT_FIGURES = ["accuracy", "accuracy_low", "accuracy_high", "p_value", "q_value", "present"]
CONTROLS = ["accuracy_raw", "accuracy_random"]
EFFECT = ["effect", "effect_low", "effect_high", "q_value"]
SCORE_FIGURES = ["tcar", "tcav", *EFFECT, "verdict", "reason"]
VERDICT_FIGURES = [
    *("verdict", "reason", "layer", "label", *EFFECT, "evidence", "basis", "ratio"),
    *("flipped", "flipped_low", "flipped_high", "robustness", "assumed", "other_effect", "columns"),
    *("lowest", "highest", "accuracy_without", "accuracy_with"),
]
VALUE_COLUMNS = ["concept", "value", "label", "mean", *EFFECT[:3]]


def concepts(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    accuracy, tests = tables.get("accuracy_by_concept"), tables.get("significance")
    if accuracy is None and "accuracy" in tables:  # a folder from before there were intervals
        by_probe = tables["accuracy"].groupby(CONCEPT_KEYS, sort=False)
        accuracy = by_probe["accuracy"].mean().reset_index()
    if tests is not None:
        tests = tests.rename(columns={"significant": "present"})
    table = _joined(
        [accuracy, tests, tables.get("controls")], CONCEPT_KEYS, CONCEPT_FIGURES + CONTROLS
    )
    # A probe that was not tested is neither present nor absent.
    return table.astype({"present": "boolean" if table["present"].isna().any() else bool})


def scores(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    table = _joined([tables.get("usage"), tables.get("global")], SCORE_KEYS, SCORE_FIGURES)
    if "verdicts" not in tables:
        return table
    # A concept that could not be tried at all has only its overall verdict.
    overall = tables["verdicts"].set_index("concept")
    words = {
        c: table[c].astype("str").fillna(table["concept"].map(overall[c]))
        for c in ("verdict", "reason")
    }
    return table.assign(**words)


def verdicts(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Select the verdicts' public columns. One that an older folder lacks is empty."""
    return _joined([tables.get("verdicts")], ["concept"], VERDICT_FIGURES)


def _joined(
    parts: Sequence[pd.DataFrame | None], keys: list[str], figures: list[str]
) -> pd.DataFrame:
    """Join tables, keeping the rows' order. Every figure has a column, whichever studies ran."""
    present = [part.filter([*keys, *figures]) for part in parts if part is not None]
    if not present:
        return pd.DataFrame(columns=[*keys, *figures])
    rows = pd.concat([part[keys] for part in present]).drop_duplicates()
    joined = reduce(lambda left, right: left.merge(right, "left", keys), present, rows)
    return joined.reindex(columns=[*keys, *figures])
