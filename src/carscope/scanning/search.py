"""A whole scan: propose on half of the examples, narrow down, and test on the other half."""

import numpy as np
import pandas as pd

from carscope.config.params import ScanParams
from carscope.scanning import clusters, metadata, protected, values
from carscope.scanning.candidates import Candidate, Kind, together
from carscope.scanning.choosing import by_members, merged, race, stands_for
from carscope.scanning.editing import Editor
from carscope.scanning.exhibits import exhibits
from carscope.scanning.photographs import without_subject
from carscope.scanning.roles import FindingRole
from carscope.scanning.skill import leaks
from carscope.scanning.sources import image_facts, propose_from_inputs, table_of_inputs
from carscope.scanning.stored import FIRST_COLUMNS
from carscope.scanning.subject import Scanned
from carscope.scanning.testing import CONFIRMED, SUSPECTED, Tested, held_out, judged
from carscope.scanning.untested import Untested, untested_table
from carscope.scanning.weak_spots import weak_spots
from carscope.studies.shared.findings import Findings
from carscope.util.arrays import Array
from carscope.util.wording import counted, listed

# Shares of the edited examples: to pick two of several values; of the rest, to race; and to list
# every value of what held, or the direct effects of protected attributes.
NARROWING, RACING, LISTING = 0.1, 0.5, 0.12
BY_SIZE = 4  # one in this many tests goes to the largest effects
EACH_IF_HEAVY = 18  # edited examples in the race, on average for each candidate
UNRACED = "The budget of edits had no room for more candidates. Raise scan.edits."
PASSED_OVER = "More looked promising than scan.findings allows. Raise it, and scan.edits with it."
REFUSED = "The model raised an error on over a quarter of the edited examples. Make it accept them."


def search(
    scanned: Scanned, facts: pd.DataFrame, params: ScanParams, *, show_examples: bool
) -> Findings:
    """Scan a model. ``facts`` is the metadata, with a row for each scanned example."""
    facts = image_facts(scanned).assign(**{name: facts[name].array for name in facts})
    inputs = table_of_inputs(scanned)
    compared, uncompared = protected.comparisons(scanned, inputs, facts)
    proposal = together(propose_from_inputs(scanned), metadata.propose(scanned, facts))
    candidates = [*proposal.candidates, *clusters.propose(scanned, proposal.traits)]
    candidates += [comparison.candidate() for comparison in compared]
    editor, listing = Editor(scanned, params.edits), int(LISTING * params.edits)
    disparities = protected.gaps_table(editor, compared, listing)
    blind, remarks = without_subject(editor, proposal.hiding) if proposal.hiding else ({}, [])
    tested, table, gaps = tried(editor, candidates, params.findings)
    table = table.reindex(columns=[*dict.fromkeys([*FIRST_COLUMNS, *table])])
    findings = _ranked(scanned, inputs, tested, table)
    kept, statuses = [tested[place] for place in findings.index], findings["status"]
    several = {t.lead.candidate: t.lead.label for t in kept if t.lead.candidate.kind is Kind.FAMILY}
    by_value = values.by_value(editor, several, editor.budget - editor.spent)
    examples, arrays, notes = exhibits(scanned, kept)
    for number, test in enumerate(kept, 1):
        if recipe := test.lead.candidate.recipe:
            arrays |= {f"stamp/{name}": values for name, values in recipe.arrays(number).items()}
    confirmed = findings.loc[statuses == CONFIRMED, "subject"]
    untested = untested_table([*proposal.untested, *uncompared, *gaps], confirmed)
    spots, in_spots = weak_spots(scanned, proposal.slices)
    metrics = {
        "scan/candidates": len(candidates),
        "scan/untested": len(untested),
        "scan/tested": len(tested),
        "scan/edited_examples": editor.spent,
        "scan/slices": len(proposal.slices) * scanned.labelled.any(),
        "scan/weak_spots": len(spots),
        **{f"scan/{status}": (statuses == status).sum() for status in (CONFIRMED, SUSPECTED)},
    }
    notes += [*proposal.notes, *remarks, *_notes(editor, show_examples=show_examples)]
    results = {
        "findings": findings.drop(columns="harmless").reset_index(drop=True),
        "rejected": _rejected(table),
        "untested": untested,
        "values": by_value,
        "protected": disparities,
        "weak_spots": spots,
        "members": _members(scanned, kept, in_spots),
        "finding_examples": examples,
    }
    return Findings(results, metrics | blind, arrays, notes)


def tried(
    editor: Editor, candidates: list[Candidate], most: int
) -> tuple[list[Tested], pd.DataFrame, list[Untested]]:
    """Race the edits, and test the best ``most``. The table has a row for each that was tested."""
    scanned, edits = editor.scanned, [candidate for candidate in candidates if candidate.recipe]
    with editor.searching():
        running, unnarrowed = values.narrowed(editor, edits, int(NARROWING * editor.budget))
        racing = int(RACING * (editor.budget - editor.spent))
        racing = min(racing, EACH_IF_HEAVY * len(running)) if scanned.saves_time else racing
        promising, others, unraced = race(editor, running, racing, most)
    observed = by_members(scanned, [candidate for candidate in candidates if not candidate.recipe])
    leads = [*merged(scanned, [*promising, *observed]), *others]
    # What is only observed costs nothing, and what was promised a test costs little.
    costly = [
        lead
        for lead in leads
        if lead.candidate.recipe and (lead.is_promising or not lead.candidate.is_promised)
    ]
    # Many faint suspects must not crowd out a large effect of another role.
    by_role = most - most // BY_SIZE
    passed_over = sorted(costly[by_role:], key=lambda lead: -lead.weight)[most - by_role :]
    leads = [lead for lead in leads if lead not in passed_over]
    lists_values = any(lead.candidate.kind is Kind.FAMILY and lead.is_promising for lead in leads)
    budget = editor.budget - editor.spent - int(LISTING * editor.budget) * lists_values
    tested, too_few = held_out(editor, leads, budget)
    table, undecided = judged(scanned, tested, scanned.usage.smallest_flipped)
    gaps = [
        *(candidate.untested(REFUSED) for candidate in edits if editor.is_refused(candidate)),
        *unnarrowed,
        *too_few,
        *undecided,
        *(lead.candidate.untested(PASSED_OVER) for lead in passed_over if lead.is_promising),
        *(candidate.untested(UNRACED) for candidate in unraced),
    ]
    return tested, table, gaps


def _ranked(
    scanned: Scanned, inputs: pd.DataFrame, tested: list[Tested], table: pd.DataFrame
) -> pd.DataFrame:
    """Select the rows that held, by role and then by harm, less any fallback that is not needed."""
    findings = table[table["status"] != ""].sort_values("harm", ascending=False, kind="stable")
    held = [tested[place] for place in findings.index]
    for test, grounds in leaks(scanned, inputs, held).items():
        findings.loc[tested.index(test), ["role", "why"]] = grounds.role.value, grounds.why
    kept = [test.lead.candidate for test in held if not test.lead.candidate.is_fallback]
    for fallback in (test.lead.candidate for test in held if test.lead.candidate.is_fallback):
        kept += [fallback] * (not any(stands_for(scanned, other, fallback) for other in kept))
    is_kept = np.array([test.lead.candidate in kept for test in held], bool)
    findings, roles = findings.loc[is_kept], [*FindingRole]
    return findings.sort_values("role", key=lambda role: role.map(roles.index), kind="stable")


def _rejected(table: pd.DataFrame) -> pd.DataFrame:
    """Select the rows that did not hold. A subject is harmless only if every test cleared it."""
    is_cleared = (table["status"] == "") & table["harmless"].astype(bool)
    table = table.assign(harmless=~table["subject"].isin(table.loc[~is_cleared, "subject"]))
    return table[table["status"] == ""].drop(columns=["status", "edit"], errors="ignore")


def _members(scanned: Scanned, findings: list[Tested], weak: list[Array]) -> pd.DataFrame:
    """Tabulate the findings' members by rank, so that no name of the user's is a CSV header."""
    inputs = scanned.outputs.dataset.inputs
    members = {
        f"finding_{number}": test.lead.candidate.members
        for number, test in enumerate(findings, 1)
        if test.lead.candidate.members is not None
    }
    members |= {f"weak_spot_{number}": some for number, some in enumerate(weak, 1)}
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
