"""A whole scan: propose on half of the examples, narrow down, and test on the other half."""

import numpy as np
import pandas as pd

from carscope.config.params import ScanParams, UsageParams
from carscope.data.dataset import AuditDataset
from carscope.data.examples import Activations
from carscope.model.tap import Network
from carscope.scanning import clusters, tables
from carscope.scanning.candidates import Candidate, Kind, Proposal
from carscope.scanning.choosing import by_members, merged, race
from carscope.scanning.editing import Editor
from carscope.scanning.exhibits import exhibits
from carscope.scanning.sources import NO_EDITS, image_sizes, propose_from_inputs
from carscope.scanning.stored import FIRST_COLUMNS
from carscope.scanning.subject import Scanned
from carscope.scanning.testing import CONFIRMED, SUSPECTED, Tested, held_out, judged
from carscope.studies.shared.findings import Findings
from carscope.usage.measurement import Outputs
from carscope.util.wording import counted, listed

RACING = 0.5  # of the edited examples go to choosing, and the rest to testing


def search(
    network: Network,
    dataset: AuditDataset,
    stored: Activations,
    metadata: pd.DataFrame,
    params: ScanParams,
    usage: UsageParams,
    seed: int,
) -> Findings:
    outputs = Outputs(network, dataset, stored, usage.level)
    bounds = outputs.bounds(usage.smallest_effect)
    scanned = Scanned(outputs, bounds, next(iter(stored.by_layer), ""), seed)
    proposal = propose_from_inputs(scanned)
    seen, traits = proposal or Proposal([], pd.DataFrame())
    edits = [own for own in seen if own.recipe]
    facts = image_sizes(scanned).assign(**{name: metadata[name].array for name in metadata})
    observed = [own for own in seen if not own.recipe]
    observed += tables.observed(scanned, facts, Kind.METADATA)
    observed += clusters.propose(scanned, traits)

    editor, flipped = Editor(scanned, params.edits), usage.smallest_flipped
    raced = race(editor, edits, int(RACING * params.edits), params.findings, flipped)
    leads = merged(scanned, [*raced, *by_members(scanned, observed)])
    tested = held_out(editor, leads[: params.findings], flipped)

    table = (
        judged(scanned, tested, flipped) if tested else pd.DataFrame(columns=["harm", "subject"])
    )
    table = table.reindex(
        columns=[*FIRST_COLUMNS, *table.columns.difference(FIRST_COLUMNS, sort=False)]
    )
    found = table[table["status"] != ""].sort_values("harm", ascending=False, kind="stable")
    kept = [tested[place] for place in found.index]
    examples, arrays, notes = exhibits(scanned, kept)
    for number, own in enumerate(kept, 1):
        if (recipe := own.lead.candidate.recipe) and recipe.pattern is not None:
            arrays[f"stamp/{number}"] = recipe.pattern
    metrics = {
        "scan/candidates": len(edits) + len(observed),
        "scan/tested": len(tested),
        "scan/edited_examples": editor.spent,
        **{
            f"scan/{status}": (found["status"] == status).sum() for status in (CONFIRMED, SUSPECTED)
        },
    }
    notes += [NO_EDITS] * (proposal is None) + _notes(
        scanned, editor.failures, len(leads) - params.findings
    )
    results = {
        "findings": found.reset_index(drop=True),
        "rejected": table[table["status"] == ""].drop(columns=["status", "edit"], errors="ignore"),
        "members": _members(scanned, kept),
        "finding_examples": examples,
    }
    return Findings(results, metrics, arrays, notes)


def _members(scanned: Scanned, findings: list[Tested]) -> pd.DataFrame:
    """Its columns go by the findings' ranks, so that no name of the user's is a CSV header."""
    inputs = scanned.outputs.dataset.inputs
    members = {
        f"finding_{number}": own.lead.candidate.members
        for number, own in enumerate(findings, 1)
        if own.lead.candidate.members is not None
    }
    held = np.isin(np.arange(len(scanned)), scanned.testing)
    return pd.DataFrame({"position": inputs.index, "held_out": held, **members})


def _notes(scanned: Scanned, failures: dict[Candidate, str], untested: int) -> list[str]:
    notes = []
    if failures:
        notes.append(
            f"The model could not run on {listed((own.name for own in failures), 4)}, so "
            f"{'those were' if len(failures) > 1 else 'that was'} not tested. "
            f"{next(iter(failures.values()))}."
        )
    if untested > 0:
        notes.append(
            f"{counted(untested, 'less harmful candidate')} looked promising and went untested. "
            "Raise scan.findings and scan.edits to test more."
        )
    if scanned.layer and not scanned.labelled.any():
        notes.append(
            "With no labels, no clusters were sought, and accuracy plays no part in the ranks."
        )
    return notes
