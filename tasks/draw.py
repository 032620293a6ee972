"""Examples to concept sets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from carscope import concept_sets
from carscope.examples import Split
from carscope.storage.store import Ref
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.stored import FIT_ROWS, NOTES, ORIGIN, SETS, TEST_ROWS, TRUTH, load_examples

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
    return {
        SETS: drawn.sets,
        "skipped_concepts.parquet": drawn.skipped,
        FIT_ROWS: np.unique(drawn.sets.loc[drawn.sets["role"] == "fit", "row"]),
        TEST_ROWS: examples.rows(Split.TEST),
        NOTES: [*job.store.read(data, ORIGIN)["notes"], *drawn.notes],
    }
