"""A scan: run the examples, search them for findings, and judge those against the gates."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from torch import nn

from carscope.config.params import Action
from carscope.flows.audit import AuditOutputs, concluded, run_scored
from carscope.flows.model_plan import ModelPlan
from carscope.gates.findings import FindingsGate
from carscope.intake.audit import CheckedAudit
from carscope.pytorch.modules import named_layers
from carscope.scanning.stored import STAMPS
from carscope.storage.keys import key_of
from carscope.tasks.intake import store_files
from carscope.tasks.runtime.caching import Run
from carscope.tasks.scan import METADATA, NAMES, review_findings, search_for_findings
from carscope.tasks.stored.files import StoredActivations
from carscope.tasks.stored.repairs import head_input
from carscope.util import progress

DIGEST = 12  # characters of each example's, by which a spec checks that it has the same one


class ScanPlan(ModelPlan):
    action = Action.SCAN

    def __init__(
        self,
        audit: CheckedAudit,
        name: str,
        command: list[str],
        metadata: pd.DataFrame,
        expected: Sequence[str],
        limits: Sequence[FindingsGate] = (),
        files_read: Sequence[str] = (),
    ) -> None:
        """``metadata`` has a row for each of the user's examples, scanned or not."""
        super().__init__(_at_deepest_layer(audit), name, command, (), files_read)
        self.metadata = metadata.iloc[audit.dataset.inputs.index].reset_index(drop=True)
        self.expected, self.limits = [*expected], [*limits]
        self.examples = len(metadata)

    def for_manifest(self) -> dict[str, Any]:
        return super().for_manifest() | {"examples": self.examples}

    def names(self) -> pd.DataFrame:
        inputs, digests = self.audit.dataset.inputs, self.audit.dataset.digests
        names = map(inputs.name, range(len(inputs)))
        return pd.DataFrame({"example": [*names], "digest": [own[:DIGEST] for own in digests]})

    def fingerprint(self) -> str:
        return key_of(
            super().fingerprint(), self.metadata, self.names(), self.expected, self.limits
        )


def _at_deepest_layer(audit: CheckedAudit) -> CheckedAudit:
    if not audit.params.layers:
        return audit
    layer, about = audit.params.layers[-1], audit.about_model
    module, width = named_layers(audit.network.module).get(layer), about["widths"][layer]
    # A head on frozen features is the only layer with weights, and its logits hide any cluster.
    if isinstance(module, nn.Linear) and module.out_features == width <= len(audit.dataset.classes):
        return audit.at_layers({head_input(layer): "none"}, {head_input(layer): module.in_features})
    return audit.at_layers({layer: about["pooling"][layer]}, {layer: width})


def run_scan(run: Run, plan: ScanPlan) -> AuditOutputs:
    params, count = plan.params, len(plan.audit.dataset.scored)
    progress.display().note(
        f"This scan runs the model on {count:,} examples and up to {params.scan.edits:,} edited "
        f"ones: {1 + params.scan.edits / count:.1f} passes. The parameter scan.edits sets that."
    )
    prepared = plan.prepare(run)
    scored, background = run_scored(run, prepared, params.layers)
    listed = store_files(run, "list the metadata", {METADATA: plan.metadata, NAMES: plan.names()})
    given = plan.model, plan.dataset, StoredActivations([scored]), listed.only(METADATA)
    found = search_for_findings(
        run, "search", *given, params.scan, params.usage, params.seed, params.show_examples
    )
    reviewed = review_findings(
        run, "review the findings", found, listed.only(NAMES), plan.expected, plan.limits
    )
    findings = {"scan": reviewed.without(STAMPS)}
    return concluded(run, prepared, background, findings, reviewed.only(STAMPS), {})
