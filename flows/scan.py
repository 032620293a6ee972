"""A scan: run the examples, search them for findings, and judge those against the gates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from carscope.config.params import Action
from carscope.flows.audit import concluded, run_scored
from carscope.flows.model_plan import ModelPlan
from carscope.flows.plan import FlowOutputs
from carscope.gates.findings import FindingsGate
from carscope.intake.audit import CheckedAudit
from carscope.scanning.hints import Hints
from carscope.scanning.intake import lacking_models, uses_reference
from carscope.scanning.stored import STAMPS
from carscope.tasks.intake import store_files
from carscope.tasks.runtime.caching import Files, Run
from carscope.tasks.scan import METADATA, NAMES, SUBJECTS, review_findings, search_for_findings
from carscope.tasks.stored.files import StoredActivations
from carscope.util import progress

DIGEST = 12  # characters of each example's, by which a spec checks that it has the same one


def scan_plan(
    audit: CheckedAudit,
    name: str,
    command: list[str],
    metadata: pd.DataFrame,
    expected: Sequence[str],
    hints: Hints,
    limits: Sequence[FindingsGate] = (),
    files_read: Sequence[str] = (),
) -> ModelPlan:
    """Plan a scan. ``metadata`` has a row for each of the user's examples, scanned or not."""
    inputs, digests = audit.dataset.inputs, audit.dataset.digests
    names = pd.DataFrame({"example": [*map(inputs.name, range(len(inputs)))]})
    names["digest"] = [digest[:DIGEST] for digest in digests]
    facts = metadata.iloc[inputs.index].reset_index(drop=True)
    tables: dict[str, Any] = {METADATA: facts, NAMES: names}
    if hints.subjects is not None:  # a deployment's parameters are JSON, which holds no array
        tables[SUBJECTS] = {"masks": hints.subjects}
    hints = replace(hints, subjects=None, lacking=lacking_models(audit))
    asked: dict[str, Any] = {
        "tables": tables,
        "expected": [*expected],
        "limits": [*limits],
        "hints": hints,
    }
    return ModelPlan(
        audit,
        name,
        command,
        files_read,
        action=Action.SCAN,
        flow=partial(run_scan, **asked),
        asked=asked,
        more_manifest={"examples": len(metadata)},
    )


def run_scan(
    run: Run,
    plan: ModelPlan,
    tables: Files,
    expected: Sequence[str],
    limits: Sequence[FindingsGate],
    hints: Hints,
) -> FlowOutputs:
    params, count = plan.params, len(plan.audit.dataset.scored)
    progress.display().note(
        f"This scan runs the model on {count:,} examples and up to {params.scan.edits:,} edited "
        f"ones: {1 + params.scan.edits / count:.1f} passes. The parameter scan.edits sets that."
        + " DINOv2 also runs once on each image."
        * uses_reference(plan.audit)
    )
    prepared = plan.prepare(run)
    scored, background = run_scored(run, prepared, params.layers)
    listed = store_files(run, "list the metadata", tables)
    given = plan.model, plan.dataset, StoredActivations([scored]), listed.without(NAMES)
    searched = search_for_findings(
        run,
        "search",
        *given,
        hints,
        params.scan,
        params.usage,
        params.seed,
        params.show_examples,
        plan.audit.saves_time,
    )
    reviewed = review_findings(
        run, "review the findings", searched, listed.only(NAMES), expected, limits
    )
    findings = {"scan": reviewed.without(STAMPS)}
    return concluded(run, prepared, background, findings, reviewed.only(STAMPS), {})
