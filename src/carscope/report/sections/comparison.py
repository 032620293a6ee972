"""Two runs side by side, laid out as a repair's proof is."""

from carscope.report.before_after import group_blocks, verdict_card
from carscope.report.parts import ReportedRun, Section, Table, Verdict
from carscope.studies.shared.findings import Findings

TITLES = "A", "B"
LISTS = {
    "headlines": "Figures that differ and have no interval.",
    "other_verdicts": "Every verdict and gate that differs.",
    "figures": "Figures whose intervals do not overlap.",
    "inputs": "Inputs that differ.",
}


def section(subject: ReportedRun, findings: Findings) -> Section:
    tables = findings.tables
    before = {row.concept: row for row in tables["verdicts_before"].itertuples()}
    cards = {
        row.concept: verdict_card(subject, before[row.concept], row, TITLES)
        for row in tables["verdicts"].itertuples()
        if row.concept in before
    }
    changed = [
        cards.pop(row.concept)
        if row.concept
        else Verdict(row.kind, row.badge, row.sentence, row.detail)
        for row in tables["changes"].itertuples()
    ]
    lists = [
        Table(caption, ["", *TITLES], tables[name].to_numpy().tolist(), prose=True)
        for name, caption in LISTS.items()
        if len(tables[name])
    ]
    return Section(
        "What differs",
        "The inputs and figures that differ between the two runs."
        if lists
        else "Nothing else does.",
        [*group_blocks(tables["groups"], TITLES), *lists],
        verdicts=[*changed, *cards.values()],
        opening=Table("", ["", *TITLES], tables["runs"].to_numpy().tolist(), prose=True),
    )
