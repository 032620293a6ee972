"""Two runs side by side, laid out as a repair's proof is."""

from carscope.report.before_after import group_blocks, verdict_card
from carscope.report.parts import ReportedRun, Section, Table, Verdict
from carscope.studies.shared.findings import Findings

TITLES = "A", "B"
LISTS = {
    "headlines": "Figures that differ and have no interval.",
    "inputs": "Inputs that differ.",
    "other_verdicts": "Every verdict and gate that differs.",
    "figures": "Figures whose intervals do not overlap.",
}


def section(subject: ReportedRun, findings: Findings) -> Section:
    tables = findings.tables
    before = {row.concept: row for row in tables["verdicts_before"].itertuples()}
    cards = [
        verdict_card(subject, before[row.concept], row, TITLES)
        for row in tables["verdicts"].itertuples()
        if row.concept in before
    ]
    lists = [
        Table(caption, ["", *TITLES], tables[name].to_numpy().tolist(), prose=True)
        for name, caption in LISTS.items()
        if len(tables[name])
    ]
    return Section(
        "What differs",
        "Each run was measured by itself. A difference is the model's only if both had the same "
        "examples and concepts.",
        [*group_blocks(tables["groups"], TITLES), *lists],
        verdicts=cards
        or [Verdict("cannot_tell", "None", "No concept has a verdict in both runs.")],
    )
