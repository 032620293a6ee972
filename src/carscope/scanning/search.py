"""A whole scan: propose on half of the examples, narrow down, and test on the other half."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from carscope.config.params import ScanParams, UsageParams
from carscope.effects.effect import Outputs
from carscope.examples.dataset import AuditDataset
from carscope.models.base import Model
from carscope.outputs.activations import Activations
from carscope.scanning import clusters, metadata
from carscope.scanning.candidates import Candidate
from carscope.scanning.choosing import Lead, by_members, merged, race
from carscope.scanning.editing import Editor
from carscope.scanning.exhibits import exhibits
from carscope.scanning.sources import image_facts, propose_from_inputs
from carscope.scanning.stored import FIRST_COLUMNS
from carscope.scanning.subject import Scanned
from carscope.scanning.testing import CONFIRMED, SUSPECTED, Tested, held_out, judged
from carscope.scanning.untested import Untested, untested_table
from carscope.studies.shared.findings import Findings
from carscope.util.wording import counted, listed

RACING = 0.5  # of the edited examples go to choosing, and the rest to testing
UNRACED = "The budget of edits had no room for more candidates. Raise scan.edits."
PASSED_OVER = "More looked promising than scan.findings allows. Raise it, and scan.edits with it."
REFUSED = "The model raised an error on over a quarter of the edited examples. Make it accept them."


class Judged(NamedTuple):
    tested: list[Tested]
    table: pd.DataFrame  # a row for each of those
    untested: list[Untested]


def search(
    network: Model,
    dataset: AuditDataset,
    stored: Activations,
    facts: pd.DataFrame,
    params: ScanParams,
    usage: UsageParams,
    seed: int,
    *,
    show_examples: bool,
) -> Findings:
    """``facts`` is the metadata, with a row for each scanned example."""
    outputs = Outputs(network, dataset, stored, usage.level)
    bounds = outputs.bounds(usage.smallest_effect)
    scanned = Scanned(outputs, bounds, next(iter(stored.by_layer), ""), seed)
    proposal = propose_from_inputs(scanned)
    described = metadata.propose(
        scanned, image_facts(scanned).assign(**{name: facts[name].array for name in facts})
    )
    candidates = [
        *proposal.candidates,
        *described.candidates,
        *clusters.propose(scanned, proposal.traits),
    ]
    editor = Editor(scanned, params.edits)
    tested, table, gaps = tried(editor, candidates, params.findings, usage.smallest_flipped)
    table = table.reindex(
        columns=[*FIRST_COLUMNS, *table.columns.difference(FIRST_COLUMNS, sort=False)]
    )
    found = table[table["status"] != ""].sort_values("harm", ascending=False, kind="stable")
    kept = [tested[place] for place in found.index]
    examples, arrays, notes = exhibits(scanned, kept)
    for number, own in enumerate(kept, 1):
        if (recipe := own.lead.candidate.recipe) and recipe.pattern is not None:
            arrays[f"stamp/{number}"] = recipe.pattern
    untested = untested_table(
        [*proposal.untested, *described.untested, *gaps],
        found.loc[found["status"] == CONFIRMED, "subject"],
    )
    metrics = {
        "scan/candidates": len(candidates),
        "scan/untested": len(untested),
        "scan/tested": len(tested),
        "scan/edited_examples": editor.spent,
        **{
            f"scan/{status}": (found["status"] == status).sum() for status in (CONFIRMED, SUSPECTED)
        },
    }
    notes += _notes(editor, show_examples=show_examples)
    results = {
        "findings": found.reset_index(drop=True),
        "rejected": table[table["status"] == ""].drop(columns=["status", "edit"], errors="ignore"),
        "untested": untested,
        "members": _members(scanned, kept),
        "finding_examples": examples,
    }
    return Findings(results, metrics, arrays, notes)


def tried(editor: Editor, candidates: list[Candidate], most: int, flipped: float) -> Judged:
    """Race the edits and test the best ``most``. A candidate with no edit costs nothing to test."""
    scanned, edits = editor.scanned, [own for own in candidates if own.recipe]
    promising, in_doubt, unraced = race(editor, edits, int(RACING * editor.budget), most, flipped)
    observed = by_members(scanned, [own for own in candidates if not own.recipe])
    leads: list[Lead] = [*merged(scanned, [*promising, *observed]), *in_doubt]
    passed_over = [lead for lead in leads if lead.candidate.recipe][most:]
    tested, too_few = held_out(editor, [own for own in leads if own not in passed_over])
    table, undecided = judged(scanned, tested, flipped)
    gaps = [
        *(own.untested(REFUSED) for own in edits if editor.is_refused(own)),
        *too_few,
        *undecided,
        *(lead.candidate.untested(PASSED_OVER) for lead in passed_over if lead.is_promising),
        *(own.untested(UNRACED) for own in unraced),
    ]
    return Judged(tested, table, gaps)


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


def _notes(editor: Editor, *, show_examples: bool) -> list[str]:
    scanned, notes = editor.scanned, []
    if errors := [error for some in editor.errors.values() for error in some]:
        # An error's message may quote the example.
        first = errors[0].rstrip(".") if show_examples else errors[0].partition(":")[0]
        notes.append(
            f"The model raised an error on {counted(len(errors), 'edited example')}, left out of "
            f"the tests of {listed((own.name for own in editor.errors), 4)}. The first was {first}."
        )
    if scanned.layer and not scanned.labelled.any():
        notes.append(
            "With no labels, no clusters were sought, and accuracy plays no part in the ranks."
        )
    return notes
