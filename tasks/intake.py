"""The tasks that store a user's concept sets and assess the user's model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from carscope.intake.assessment import assess, little_mass
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import LOGITS, NOTES, SUMMARY, load_shards


@cached_task()
def store_files(job: Job, files: Files) -> Files:
    return files


@cached_task()
def assess_model(
    job: Job,
    model: InProcess,
    dataset: InProcess,
    scored: Ref,
    about: Mapping[str, Any],
    notes: list[str],
) -> Files:
    logits = np.asarray(load_shards(job.store, [scored], LOGITS))
    figures, doubts = assess(dataset.value, model.value.kind, logits, about["order_assumed"])
    if about.get("choices"):
        figures["choice_mass"] = float(np.exp(logits.astype(np.float64)).sum(axis=1).mean())
        doubts += little_mass(figures["choice_mass"])
    summary = {
        **about,
        **figures,
        "labelled": dataset.value.labelled,
        "examples": {"test": len(logits)},
    }
    return {
        SUMMARY: summary,
        NOTES: [*doubts, *notes],
        "examples.json": {"classes": about["classes"]},
    }
