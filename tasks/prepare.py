"""Raw files to examples with a validation split."""

from collections.abc import Mapping
from typing import Any

from carscope.cases._case import Sources
from carscope.discovery import Code
from carscope.splitting import with_validation
from carscope.tasks.cached import Files, Job, cached_task
from carscope.tasks.example_files import example_files
from carscope.tasks.stored import TRUTH


@cached_task
def prepare(
    job: Job,
    code: Code,
    sources: Sources,
    settings: Mapping[str, Any],
    validation_fraction: float,
    seed: int,
) -> Files:
    case = code.load()
    examples, truth = case.read(sources, **settings)
    examples = with_validation(examples, truth, validation_fraction, seed)
    if case.finish:
        examples, truth = case.finish(examples, truth, seed)
    return {**example_files(examples), TRUTH: truth}
