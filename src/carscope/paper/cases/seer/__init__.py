"""The paper's MLP on prostate cancer patients, with the five grades as concepts.

>>> from carscope.paper.cases.seer import CASE
>>> CASE.concepts["grade_2"]
'Gleason 3 + 4.'
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from carscope.errors import InputError
from carscope.paper.archives import files_below
from carscope.paper.case import Case
from carscope.readers.raw_files import SourceFile, Sources
from carscope.util.discovery import Code
from carscope.util.seeds import derive_seed
from carscope.util.wording import counted, listed

if TYPE_CHECKING:
    import pandas as pd

    from carscope.paper.data import CaseData
    from carscope.util.arrays import Array

NUMBERS = {
    "age": "Age",
    "psa": "PSA",
    "positive_cores": "Positive cores",
    "examined_cores": "Examined cores",
}
CATEGORIES = {"t_stage": "T stage", "primary": "Primary Gleason", "secondary": "Secondary Gleason"}
MEANINGS = {
    "grade_1": "Gleason patterns that add up to 6 or less.",
    "grade_2": "Gleason 3 + 4.",
    "grade_3": "Gleason 4 + 3.",
    "grade_4": "Gleason patterns that add up to 8.",
    "grade_5": "Gleason patterns that add up to 9 or 10.",
}
TEST_SHARE, FEWEST_EVENTS = 0.1, 10
SETTINGS = {
    "show_examples": False,
    "train.batch_size": 500,
    "concepts.size": 250,
    "car.kernel": "linear",
    "attribution.baseline": "zero",
}


def locate(data: Path | None, downloads: Path) -> Sources:
    if data is None:
        return {}
    if data.is_dir():
        suffixes = (".csv", ".tsv", ".txt", ".parquet", ".gz")
        tables = [path for path in files_below(data, 1) if path.suffix.lower() in suffixes]
        if len(tables) != 1:
            names = f": {listed(path.name for path in tables)}" if tables else ""
            raise InputError(f"{data} has {len(tables)} tables{names}. Point --data at one.")
        (data,) = tables
    return {"table": SourceFile.at(data)}


def read(sources: Sources, **columns: str) -> tuple[CaseData, pd.DataFrame]:
    """Read the raw inputs, with NaN for what is missing. ``encode`` finishes them."""
    import numpy as np
    import pandas as pd

    from carscope.paper.cases.seer.table import read_cohort
    from carscope.paper.data import CaseData, Split
    from carscope.paper.splitting import by_class, by_group

    patients, classes, origin = read_cohort(sources, columns)
    grades = grade(patients["primary"].to_numpy(), patients["secondary"].to_numpy())
    has_outcome = patients["outcome"].notna().to_numpy()
    reasons = {"no known outcome": ~has_outcome, "no grade": has_outcome & (grades == 0)}
    notes = [
        f"Left out, with {r}: {counted(n.sum(), 'row')}." for r, n in reasons.items() if n.any()
    ]
    patients, grades = patients[has_outcome & (grades > 0)], grades[has_outcome & (grades > 0)]
    labels = patients["outcome"].to_numpy().astype(np.int64)
    if (counts := np.bincount(labels, minlength=2)).min() < FEWEST_EVENTS:
        raise InputError(
            f"Of the rows with a grade, {counts[1]:,} have the event and {counts[0]:,} do not. "
            f"{FEWEST_EVENTS} of each are the fewest: add rows, or choose another seer.outcome."
        )

    groups, random = None, np.random.default_rng(0)  # the split is the same for any seed
    if "patient" in patients and patients["patient"].dropna().duplicated().any():
        groups = pd.factorize(patients["patient"])[0]
        groups = np.where(groups < 0, groups.max() + 1 + np.arange(len(groups)), groups)
        is_test = by_group(groups, np.eye(2, dtype=bool)[labels], TEST_SHARE, random)
    else:
        is_test = by_class(labels, TEST_SHARE, random)
    inputs = {t: patients[role].astype(float) for role, t in NUMBERS.items() if role in patients}
    for role, title in CATEGORIES.items():
        if role in patients:
            levels = patients[role] if role == "t_stage" else patients[role].astype(int)
            for level in sorted(levels.dropna().unique()):
                inputs[f"{title} = {level}"] = (levels == level).astype(float).where(levels.notna())
    examples = CaseData(
        pd.DataFrame(inputs).to_numpy(),
        1,
        labels,
        np.where(is_test, Split.TEST, Split.TRAIN).astype(np.int8),
        classes,
        groups,
        kind="table",
        features=tuple(inputs),
        origin=replace(origin, notes=(*origin.notes, *notes)),
    )
    return examples, pd.DataFrame({name: grades == n for n, name in enumerate(MEANINGS, 1)})


def grade(primary: Array, secondary: Array) -> Array:
    """1 to 5 by the paper's formula, or 0 where it gives none."""
    import numpy as np

    total = primary + secondary
    rules = [(primary == 3) & (secondary == 4), (primary == 4) & (secondary == 3)]
    return np.select([total <= 6, *rules, total == 8, total >= 9], [1, 2, 3, 4, 5], 0)


def encode(examples: CaseData, truth: pd.DataFrame, seed: int) -> tuple[CaseData, pd.DataFrame]:
    """Impute, scale and oversample, each from the training rows alone."""
    import numpy as np
    import pandas as pd
    from imblearn.over_sampling import RandomOverSampler

    from carscope.paper.data import Split

    rows = examples.rows(Split.TRAIN)
    table = pd.DataFrame(examples.values, columns=examples.features)
    columns: dict[str, pd.Series] = {}
    for title in dict.fromkeys(name.partition(" = ")[0] for name in examples.features):
        block = table[[name for name in table if name.partition(" = ")[0] == title]]
        seen = block.iloc[rows]
        if title in CATEGORIES.values():
            counts = seen.sum()
            block = block.fillna({name: float(name == counts.idxmax()) for name in block})
            columns |= dict(block.loc[:, counts > 0].items())
        elif seen[title].notna().any():
            filled = block[title].fillna(seen[title].median())
            columns[title] = (filled - filled[rows].mean()) / (filled[rows].std(ddof=0) or 1)
    values = pd.DataFrame(columns).to_numpy(np.float32)
    sampler = RandomOverSampler(random_state=derive_seed(seed, "oversampling"))
    sampler.fit_resample(rows[:, None], examples.labels[rows])
    copies = rows[sampler.sample_indices_[len(rows) :]]
    encoded = replace(
        examples, values=values, features=tuple(columns), network_arguments={"inputs": len(columns)}
    )
    lengthened = encoded.with_resampled(values[copies], examples.labels[copies])
    return lengthened, pd.concat([truth, truth.iloc[copies]], ignore_index=True)


CASE = Case(
    title="Prostate cancer grades",
    credit="",
    locate=locate,
    read=read,
    network=Code("carscope.paper.cases.seer.network:build"),
    layers=("lin1", "lin2"),
    concepts=MEANINGS,
    studies=("grading", "verdicts", "usage", "accuracy", "significance", "global", "attribution"),
    defaults={
        "quick": SETTINGS | {"train.epochs": 60, "train.patience": 5},
        "paper": SETTINGS | {"train.epochs": 500, "train.patience": 50},
    },
    settings="seer",
    finish=encode,
)
