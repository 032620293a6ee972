"""Two runs side by side, laid out as a repair's proof is."""

from carscope.report.before_after import group_blocks, verdict_cards
from carscope.report.parts import ReportedRun, Section, Table, Verdict

TITLES = "A", "B"
LISTS = {
    "headlines": "Figures that differ and have no interval.",
    "other_verdicts": "Every verdict and gate that differs.",
    "figures": "Figures whose intervals do not overlap.",
    "inputs": "Inputs that differ.",
}


def section(subject: ReportedRun) -> Section:
    tables, cards = subject.tables, verdict_cards(subject, TITLES)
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
    introduction = "The inputs and figures that differ between the two runs."
    return Section(
        "What differs",
        introduction if lists else "Nothing else does.",
        [*group_blocks(tables["groups"], TITLES, "Examples (B)"), *lists],
        verdicts=[*changed, *cards.values()],
        opening=Table("", ["", *TITLES], tables["runs"].to_numpy().tolist(), prose=True),
    )
