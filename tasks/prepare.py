"""The task that reads a case's raw files and sets aside a validation split."""

from collections.abc import Mapping
from typing import Any

from carscope.paper.splitting import with_validation
from carscope.readers.raw_files import Sources
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.examples import example_files
from carscope.tasks.stored.files import TRUTH
from carscope.util.discovery import Code


@cached_task()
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
