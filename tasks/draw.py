"""The task that draws a case's concept sets."""

import numpy as np
import pandas as pd

from carscope.concepts.sides import Sides, comparison_table
from carscope.config.params import ConceptParams
from carscope.paper import sampling
from carscope.paper.data import Split
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.examples import load_examples
from carscope.tasks.stored.files import (
    COMPARED,
    FIT_ROWS,
    MORE_ROWS,
    NOTES,
    ORIGIN,
    PAIRS,
    SETS,
    TEST_ROWS,
    TRUTH,
)
from carscope.util.arrays import Array


@cached_task()
def draw_sets(job: Job, data: Ref, params: ConceptParams, seed: int) -> Files:
    examples, truth = load_examples(job.store, data), job.store.read(data, TRUTH)
    drawn = sampling.draw(
        examples,
        truth,
        size=params.size,
        holdout=params.holdout,
        repeats=params.repeats,
        seed=seed,
    )
    scored = examples.rows(Split.TEST)
    holdouts = drawn.sets["role"] == "holdout"
    fitted = np.unique(drawn.sets.loc[~(holdouts & drawn.sets["row"].isin(scored)), "row"])
    pairs = job.store.read(data, PAIRS)
    compared = comparison_table(
        Sides(name, pairs[name][0], pairs[name][1], True)
        if name in pairs
        else Sides(name, *_sides(truth[name], scored, members))
        for name, members in drawn.sets.groupby("concept", sort=False)
    )
    return {
        COMPARED: compared,
        MORE_ROWS: np.setdiff1d(compared["row"], np.union1d(scored, fitted)),
        SETS: drawn.sets,
        "skipped_concepts.parquet": drawn.skipped,
        FIT_ROWS: fitted,
        TEST_ROWS: scored,
        NOTES: [*job.store.read(data, ORIGIN)["notes"], *drawn.notes],
    }


def _sides(truth: pd.Series, scored: Array, sets: pd.DataFrame) -> tuple[Array, Array, bool]:
    """Compare test examples, which the model has not seen, or else those of the concept sets."""
    rows = scored if truth.iloc[scored].nunique() == 2 else np.unique(sets["row"])
    known = truth.to_numpy(np.float64)[rows]
    return rows[known == 1], rows[known == 0], False
