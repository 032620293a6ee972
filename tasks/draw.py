"""Examples to concept sets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from carscope import concept_sets
from carscope.examples import Split
from carscope.storage.store import Ref
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.stored import FIT_ROWS, NOTES, SETS, TEST_ROWS, TRUTH, load_examples

if TYPE_CHECKING:
    from carscope.params import ConceptParams


@cached_task
def draw_sets(job: Job, data: Ref, params: ConceptParams, seed: int) -> Files:
    examples = load_examples(job.store, data)
    sets, notes = concept_sets.draw(
        examples,
        job.store.read(data, TRUTH),
        size=params.size,
        holdout=params.holdout,
        repeats=params.repeats,
        seed=seed,
    )
    return {
        SETS: sets,
        FIT_ROWS: np.unique(sets.loc[sets["role"] == "fit", "row"]),
        TEST_ROWS: examples.rows(Split.TEST),
        NOTES: notes,
    }
