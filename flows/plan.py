"""What the audit flow needs to be told. A case and a user's model each provide it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from carscope.config.params import SharedParams
from carscope.gates.judging import Gate
from carscope.models.base import Model
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.tasks.extract import Sharing
from carscope.tasks.report import drawing_code, report
from carscope.tasks.runtime.caching import Run
from carscope.tasks.study import StudyInputs


class Extraction(NamedTuple):
    """Some rows of the dataset, to be run through the model."""

    name: str
    examples: Ref | InProcess
    rows: Ref
    done: Ref | None = None  # their activations, if training has made them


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
    sharing: Sharing = field(default_factory=Sharing)
    heavy_pass: int = 0  # the inputs that the verdicts run, if explanation may cost only as much


@dataclass(frozen=True)
class FlowOutputs:
    """All of a run's results but the report, which a notebook draws only when it is wanted."""

    prepared: PreparedAudit
    files: Ref
    background: Ref  # what the report says of the model and the examples
    findings: Mapping[str, Ref]
    notes: list[str]
    failed: Mapping[str, str]  # studies, with why
    repaired: Model | None = None

    @property
    def description(self) -> dict[str, Any]:
        failed = {"failed": dict(self.failed)} if self.failed else {}
        return {**self.prepared.about, **self.prepared.for_manifest, **failed}

    def report(self, run: Run) -> Ref:
        about = {**self.prepared.about, **self.prepared.for_report}
        about["model_file"] = next((n for n in self.files.files if n.startswith("model/")), "")
        return report(
            run, "report", about, self.background, self.findings, self.notes, drawing_code()
        )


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

    def carry_out(self, run: Run) -> FlowOutputs: ...
