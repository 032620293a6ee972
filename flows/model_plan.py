"""The plan for a user's model, whether it came from Python or from a spec."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from carscope.config.params import Action
from carscope.errors import InputError
from carscope.flows.audit import run_audit
from carscope.flows.plan import Extraction, FlowOutputs, PreparedAudit
from carscope.gates.judging import Gate
from carscope.intake.audit import CheckedAudit
from carscope.models.layers.tap import Network, head_input
from carscope.repairing.eligibility import why_not_repairable
from carscope.repairing.weights import trace
from carscope.storage.code_digest import versions
from carscope.storage.keys import InProcess, key_of
from carscope.storage.store import Ref
from carscope.tasks.extract import Sharing
from carscope.tasks.intake import assess_model, store_files
from carscope.tasks.resources import plan_resources
from carscope.tasks.runtime.caching import Run
from carscope.tasks.stored.files import COMPARED, FIT_ROWS, MORE_ROWS, SETS, TEST_ROWS, TRUTH
from carscope.tasks.study import StudyInputs
from carscope.util.names import escape


@dataclass(eq=False)
class ModelPlan:
    """A checked audit, the flow to run on it, and the digests that cache keys know it by."""

    audit: CheckedAudit
    name: str
    command: list[str]
    files_read: Sequence[str] = ()
    _: KW_ONLY
    action: Action = Action.AUDIT
    flow: Callable[[Run, "ModelPlan"], FlowOutputs] = run_audit
    gates: Sequence[Gate] = ()
    asked: Any = ()  # whatever else the flow's results depend on
    more_manifest: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        audit, self.params = self.audit, self.audit.params
        self.studies = audit.studies if self.action is Action.AUDIT else (self.action.value,)
        self.source: dict[str, str] = {}  # what a spec calls its model and data
        model, dataset, inputs = audit.model, audit.dataset, audit.dataset.inputs
        weights, code = model.weights_digest(), key_of(audit.definition, [*self.files_read])
        # The model's code may read anything, such as a global, so a few outputs are in its key.
        scored = inputs.take(dataset.scored)  # whichever others the concepts have brought in
        outputs = model.run(scored.take(scored.trial_rows(model.trial_size)), finite=False)[1]
        behaviour = model.definition_digest(), repr(model.head), outputs
        reading = [*map(audit.about_model.get, ("sequence_first", "scales"))]
        self._identity = key_of(weights, code, behaviour, reading)
        self.model = InProcess(model, key_of(self._identity, model.pooling))
        described = [
            (type(source).__name__, [*source.feature_names], source.quoted(index))
            for _, source, index in inputs.chunks(len(inputs))
        ]
        rows = dataset.digests, dataset.scored, dataset.labels, dataset.groups
        self.dataset = InProcess(dataset, key_of(rows, dataset.classes, described))
        pooling = list(model.pooling.values())
        self.about: dict[str, Any] = {
            "case": f"{self.action}-{escape(self.name)}",
            "action": self.action.value,
            "studies": list(self.studies),
            "command": self.command,
            "parameters": {**audit.params.for_action(self.action), "pooling": pooling},
            "digests": {"examples": self.dataset.digest, "weights": weights, "model_code": code},
            "versions": versions(),
        }
        both = {"repairable": not why_not_repairable(audit)}
        self.for_report = {"title": self.name, "credit": "", "concepts": audit.meanings, **both}
        named = {"name": self.name, "model": dict(audit.about_model)}
        self.for_manifest = {**named, **self.more_manifest, **both}

    @property
    def run_name(self) -> str:
        """What tells runs apart comes first, as lists cut a long name."""
        return f"{self.action} seed{self.params.seed} {self.model.digest[:6]} {self.name}"

    def listings(self) -> dict[str, Any]:
        """Tables that hold file names, which nothing but the output folder may depend on."""
        audit, name = self.audit, self.audit.dataset.inputs.name
        pairs = audit.compared[audit.compared["paired"]].drop(columns=["paired", "origin"])
        tables = {SETS: audit.sets, "pairs.parquet": pairs}
        named = {file: t.assign(example=[*map(name, t["row"])]) for file, t in tables.items()}
        skipped = pd.DataFrame(
            audit.problems.skipped.items(), columns=["concept", "detail"], dtype="str"
        )
        return named | {
            "data_problems.parquet": audit.problems.table(),
            "skipped_concepts.parquet": skipped,
        }

    def notes(self) -> list[str]:
        return self.audit.problems.notes(named=self.audit.params.show_examples)

    def fingerprint(self) -> str:
        told = self.about, self.for_report, self.for_manifest, self.listings(), self.notes()
        asked = told, self.audit.truth, self.audit.compared, self.audit.causes_label
        registered = self.source["model"].startswith("models:/") and self.source["model"]
        return key_of(self.model, self.dataset, asked, self.asked, self.gates, registered)

    def carry_out(self, run: Run) -> FlowOutputs:
        return self.flow(run, self)

    def prepare(self, run: Run) -> PreparedAudit:
        audit, model, scored = self.audit, self.model, self.audit.dataset.scored
        others = np.setdiff1d(audit.sets["row"], scored)
        more = np.setdiff1d(audit.compared["row"], np.union1d(scored, others))
        tables = {SETS: audit.sets, TRUTH: audit.truth, COMPARED: audit.compared}
        rows = {TEST_ROWS: scored, FIT_ROWS: others, MORE_ROWS: more}
        drawn = store_files(run, "draw concept sets", tables | rows)
        if len(audit.sets):
            plan_resources(run, "check the disk", model, audit.about_model["widths"], drawn)

        def extraction(name: str, file: str) -> Extraction:
            examples = InProcess(audit.dataset, audit.digest(rows[file]))
            return Extraction(name, examples, drawn.only(file))

        def summarise(logits: Ref) -> Ref:
            about, notes = audit.about_model, self.notes()
            summary = assess_model(
                run, "assess the model", model, self.dataset, logits, about, notes
            )
            return summary | store_files(run, "list the examples", self.listings())

        return PreparedAudit(
            StudyInputs(
                model,
                self.dataset,
                drawn.only(TRUTH),
                drawn.only(SETS),
                drawn.only(COMPARED),
                dict(audit.causes_label),
            ),
            extraction("activations (examples)", TEST_ROWS),
            extraction("activations (concept sets)", FIT_ROWS) if len(others) else None,
            extraction("outputs (more examples)", MORE_ROWS) if len(more) else None,
            summarise,
            self.about,
            self.for_report,
            self.for_manifest | ({"source": self.source} if self.source else {}),
            sharing=Sharing(audit.is_heavy, self._identity, self._spare_layers()),
            heavy_pass=(len(scored) + len(others) + len(more)) * audit.saves_time,
        )

    def _spare_layers(self) -> dict[str, str]:
        """List the layers that the next action would run a heavy model again for."""
        audit, spare = self.audit, dict(self.audit.unread)
        if not audit.is_heavy or self.action is Action.REPAIR:
            return {}
        if isinstance(audit.model, Network) and self.for_report["repairable"]:
            with suppress(InputError):  # a repair will say why it cannot be done
                if (head := trace(audit.model, audit.dataset.inputs)[1]) is not None:
                    spare[head_input(head)] = "none"
        return spare
