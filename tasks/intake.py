"""Putting what is known of a user's audit into the store."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from carscope.intake.assessment import assess
from carscope.storage.keys import Live
from carscope.storage.store import Ref
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.stored import LOGITS, NOTES, SUMMARY, load_shards


@cached_task
def stow(job: Job, files: Files) -> Files:
    return files


@cached_task
def assess_model(
    job: Job, model: Live, pool: Live, scored: Ref, about: Mapping[str, Any], notes: list[str]
) -> Files:
    logits = np.asarray(load_shards(job.store, [scored], LOGITS))
    figures, doubts = assess(pool.value, model.value.head, logits, about["order_assumed"])
    summary = {
        **about,
        **figures,
        "labelled": pool.value.labelled,
        "examples": {"test": len(logits)},
    }
    return {
        SUMMARY: summary,
        NOTES: [*doubts, *notes],
        "examples.json": {"classes": about["classes"]},
    }
