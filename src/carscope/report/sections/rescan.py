"""What a scan of the repaired model confirms, beside the same edits' effects on the original."""

from carscope.report.notation import effect_interval, number
from carscope.report.outcomes import strengthened
from carscope.report.parts import ReportedRun, Section, Table, Verdict
from carscope.util.wording import listed


def section(subject: ReportedRun) -> Section:
    table = Table.of(
        "Stronger means that the repair clearly added more than the bound to its effect.",
        subject.tables["rescan"],
        {
            "Finding": "{finding}, on {label}",
            "Before": lambda row: number(row.effect_before),
            "After": effect_interval,
            "Stronger": lambda row: "Yes" if row.stronger else "No",
        },
    )
    stronger = strengthened(subject.rows)
    card = Verdict(
        "suspected",
        "Stronger",
        f"The repaired model leans harder on {stronger}.",
        "That is what a repair is for if they are fair cues. Repair any that is not, together "
        "with the rest.",
    )
    untested = listed(subject.tables["untested"]["untested"])
    return Section(
        "What it leans on now",
        "Removing one shortcut can strengthen another, so the repaired model was scanned with up "
        f"to {subject.parameters['repair.scan_edits']:,} edited examples. "
        + (
            "These were confirmed."
            if table.rows
            else "Nothing was confirmed, of the little it tried."
        )
        + f" It did not test {untested}." * bool(untested),
        [table],
        verdicts=[card] * bool(stronger),
    )
