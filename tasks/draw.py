"""The task that draws a case's concept sets."""

import numpy as np

from carscope.cases import sampling
from carscope.config.params import ConceptParams
from carscope.data.examples import Split
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.examples import load_examples
from carscope.tasks.stored.files import FIT_ROWS, NOTES, ORIGIN, SETS, TEST_ROWS, TRUTH


@cached_task()
def draw_sets(job: Job, data: Ref, params: ConceptParams, seed: int) -> Files:
    examples = load_examples(job.store, data)
    drawn = sampling.draw(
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
