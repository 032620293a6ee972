"""Examples to concept sets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from carscope import concept_sets
from carscope.examples import Split
from carscope.storage.store import Ref
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.example_files import load_examples
from carscope.tasks.stored import FIT_ROWS, NOTES, ORIGIN, SETS, TEST_ROWS, TRUTH

if TYPE_CHECKING:
    from carscope.params import ConceptParams


@cached_task
def draw_sets(job: Job, data: Ref, params: ConceptParams, seed: int) -> Files:
    examples = load_examples(job.store, data)
    drawn = concept_sets.draw(
        examples,
        job.store.read(data, TRUTH),
        size=params.size,
        holdout=params.holdout,
        repeats=params.repeats,
        seed=seed,
    )
    scored = examples.rows(Split.TEST)
    holdouts = drawn.sets["role"] == "holdout"
    return {
        SETS: drawn.sets,
        "skipped_concepts.parquet": drawn.skipped,
        FIT_ROWS: np.unique(drawn.sets.loc[~(holdouts & drawn.sets["row"].isin(scored)), "row"]),
        TEST_ROWS: scored,
        NOTES: [*job.store.read(data, ORIGIN)["notes"], *drawn.notes],
    }
