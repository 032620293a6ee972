"""Raw files to examples with a validation split."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from carscope.cases._case import SourceFile
from carscope.discovery import Code
from carscope.examples import Split
from carscope.seeds import derive_seed
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.stored import TRUTH


@cached_task
def prepare(
    job: Job,
    case: Code,
    sources: Mapping[str, SourceFile],
    settings: Mapping[str, Any],
    validation_fraction: float,
    seed: int,
) -> Files:
    examples, truth = case.load().read(sources, **settings)
    splits = examples.splits.copy()
    random = np.random.default_rng(derive_seed(seed, "validation"))
    training = examples.rows(Split.TRAIN)
    for label in np.unique(examples.labels):
        rows = random.permutation(training[examples.labels[training] == label])
        splits[rows[: round(validation_fraction * len(rows))]] = Split.VALIDATION
    return {
        "values.npy": examples.values,
        "labels.npy": examples.labels,
        "splits.npy": splits,
        "examples.json": {"full_scale": examples.full_scale, "classes": examples.classes},
        TRUTH: truth,
    }
