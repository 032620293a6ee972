"""The bundled digits with a planted shortcut: a mark that, in training, is only on 3s.

>>> from carscope.paper.cases.shortcut import CASE
>>> CASE.concepts["decoy"]
'A simulated bar on the right, on digits chosen at random.'
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from carscope.paper.cases import digits
from carscope.readers.raw_files import SourceFile

if TYPE_CHECKING:
    import pandas as pd

    from carscope.paper.data import CaseData

MARKED_CLASS = 3
PLACES = {"mark": (slice(0, 6), 0), "decoy": (slice(2, 8), 7)}  # in columns that are nearly blank
SHARE = 0.3  # of the examples have a mark where it says nothing about the class


def read(sources: Mapping[str, SourceFile], strength: float = 1.0) -> tuple[CaseData, pd.DataFrame]:
    import numpy as np
    import pandas as pd

    from carscope.paper.data import Origin, Split

    clean, _ = digits.read(sources)
    # The concept sets get their own copy of the training digits, marked at random.
    copies = clean.rows(Split.TRAIN)
    values, labels = (np.concatenate([a, a[copies]]) for a in (clean.values, clean.labels))
    splits = np.concatenate([clean.splits, np.full(len(copies), Split.CONCEPTS, np.int8)])
    planted = SHARE + strength * ((labels == MARKED_CLASS) - SHARE)
    chances = {"mark": np.where(splits == Split.TRAIN, planted, SHARE), "decoy": np.array(SHARE)}
    random = np.random.default_rng(0)  # like the split, the marks are the same for any seed
    truth = {name: random.random(len(values)) < chance for name, chance in chances.items()}
    unmarked, tested = values.copy(), clean.rows(Split.TEST)
    for name, (rows, column) in PLACES.items():
        values[truth[name], 0, rows, column] = clean.full_scale
    # Each test digit has a twin for each mark, which differs from it only in that.
    flags, pairs = pd.DataFrame(truth), {}
    for name, (rows, column) in PLACES.items():
        twins, has = values[tested], truth[name][tested]
        plain = unmarked[tested, 0, rows, column]
        twins[:, 0, rows, column] = np.where(has[:, None], plain, clean.full_scale)
        added = len(values) + np.arange(len(tested))
        pairs[name] = np.where(has, [tested, added], [added, tested])
        values, labels = np.concatenate([values, twins]), np.concatenate([labels, labels[tested]])
        splits = np.concatenate([splits, np.full(len(tested), Split.EDITED, np.int8)])
        flags = pd.concat([flags, flags.iloc[tested].assign(**{name: ~has})], ignore_index=True)
    marked = replace(clean, values=values, labels=labels, splits=splits, pairs=pairs)
    return replace(marked, origin=Origin(marks=("simulated",))), flags


CASE = replace(
    digits.CASE,
    title="Handwritten digits with a planted shortcut",
    credit=f"{digits.CASE.credit} The marks are simulated.",
    read=read,
    concepts={
        "mark": "A simulated bar on the left. In training, shortcut.strength ties it to the 3s.",
        "decoy": "A simulated bar on the right, on digits chosen at random.",
    },
    settings="shortcut",
)
