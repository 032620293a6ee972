"""A whole scan: propose on half of the examples, narrow down, and test on the other half."""

import numpy as np
import pandas as pd

from carscope.config.params import ScanParams
from carscope.scanning import clusters, metadata
from carscope.scanning.candidates import Candidate
from carscope.scanning.choosing import by_members, merged, race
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


def search(
    scanned: Scanned, facts: pd.DataFrame, params: ScanParams, *, show_examples: bool
) -> Findings:
    """Scan a model. ``facts`` is the metadata, with a row for each scanned example."""
    proposal = propose_from_inputs(scanned)
    facts = image_facts(scanned).assign(**{name: facts[name].array for name in facts})
    described = metadata.propose(scanned, facts)
    clustered = clusters.propose(scanned, proposal.traits)
    candidates = [*proposal.candidates, *described.candidates, *clustered]
    editor = Editor(scanned, params.edits)
    tested, table, gaps = tried(editor, candidates, params.findings)
    table = table.reindex(columns=[*dict.fromkeys([*FIRST_COLUMNS, *table])])
    findings = table[table["status"] != ""].sort_values("harm", ascending=False, kind="stable")
    kept, statuses = [tested[place] for place in findings.index], findings["status"]
    examples, arrays, notes = exhibits(scanned, kept)
    for number, test in enumerate(kept, 1):
        if (recipe := test.lead.candidate.recipe) and recipe.pattern is not None:
            arrays[f"stamp/{number}"] = recipe.pattern
    confirmed = findings.loc[statuses == CONFIRMED, "subject"]
    untested = untested_table([*proposal.untested, *described.untested, *gaps], confirmed)
    metrics = {
        "scan/candidates": len(candidates),
        "scan/untested": len(untested),
        "scan/tested": len(tested),
        "scan/edited_examples": editor.spent,
        **{f"scan/{status}": (statuses == status).sum() for status in (CONFIRMED, SUSPECTED)},
    }
    notes += _notes(editor, show_examples=show_examples)
    results = {
        "findings": findings.reset_index(drop=True),
        "rejected": table[table["status"] == ""].drop(columns=["status", "edit"], errors="ignore"),
        "untested": untested,
        "members": _members(scanned, kept),
        "finding_examples": examples,
    }
    return Findings(results, metrics, arrays, notes)


def tried(
    editor: Editor, candidates: list[Candidate], most: int
) -> tuple[list[Tested], pd.DataFrame, list[Untested]]:
    """Race the edits, and test the best ``most``. The table has a row for each that was tested."""
    scanned, edits = editor.scanned, [candidate for candidate in candidates if candidate.recipe]
    promising, in_doubt, unraced = race(editor, edits, int(RACING * editor.budget), most)
    observed = by_members(scanned, [candidate for candidate in candidates if not candidate.recipe])
    leads = [*merged(scanned, [*promising, *observed]), *in_doubt]
    passed_over = [lead for lead in leads if lead.candidate.recipe][most:]  # others cost nothing
    tested, too_few = held_out(editor, [lead for lead in leads if lead not in passed_over])
    table, undecided = judged(scanned, tested, scanned.usage.smallest_flipped)
    gaps = [
        *(candidate.untested(REFUSED) for candidate in edits if editor.is_refused(candidate)),
        *too_few,
        *undecided,
        *(lead.candidate.untested(PASSED_OVER) for lead in passed_over if lead.is_promising),
        *(candidate.untested(UNRACED) for candidate in unraced),
    ]
    return tested, table, gaps


def _members(scanned: Scanned, findings: list[Tested]) -> pd.DataFrame:
    """Tabulate the findings' members by rank, so that no name of the user's is a CSV header."""
    inputs = scanned.outputs.dataset.inputs
    members = {
        f"finding_{number}": test.lead.candidate.members
        for number, test in enumerate(findings, 1)
        if test.lead.candidate.members is not None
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
            f"the tests of {listed((c.name for c in editor.errors), 4)}. The first was {first}."
        )
    if scanned.layer and not scanned.labelled.any():
        notes.append(
            "With no labels, no clusters were sought, and accuracy plays no part in the ranks."
        )
    return notes
