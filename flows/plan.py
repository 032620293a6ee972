"""What the audit flow needs to be told. A case and a user's model each provide it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from carscope.config.params import SharedParams
from carscope.gates.judging import Gate
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Run
from carscope.tasks.study import StudyInputs


class Extraction(NamedTuple):
    """Some rows of the dataset, to be run through the model."""

    name: str
    examples: Ref | InProcess
    rows: Ref


@dataclass(frozen=True)
class PreparedAudit:
    """A model, examples and concept sets that are in the store, or are known to it by digest."""

    inputs: StudyInputs
    scored: Extraction
    concept_examples: Extraction | None
    more_compared: Extraction | None  # only their outputs are needed
    summarise: Callable[[Ref], Ref]  # the scored examples' logits -> the model's summary and notes
    about: Mapping[str, Any]  # for both the report and the manifest
    for_report: Mapping[str, Any]
    for_manifest: Mapping[str, Any]
    saved: Ref = field(default_factory=lambda: Ref({}))  # more files for the output folder


class AuditPlan(Protocol):
    @property
    def run_name(self) -> str: ...

    @property
    def params(self) -> SharedParams: ...

    @property
    def studies(self) -> Sequence[str]: ...

    @property
    def gates(self) -> Sequence[Gate]: ...

    def prepare(self, run: Run) -> PreparedAudit: ...
