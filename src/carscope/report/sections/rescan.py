"""What a scan of the repaired model confirms, beside the same edits' effects on the original."""

from carscope.report.parts import ReportedRun, Section, Table, Verdict, interval, number
from carscope.studies.shared.findings import Findings
from carscope.util.wording import listed


def section(subject: ReportedRun, findings: Findings) -> Section:
    found = findings.tables["rescan"]
    rows = [
        [
            f"{row.finding}, on {row.label}",
            number(row.effect_before),
            interval(row.effect, row.effect_low, row.effect_high),
            "Yes" if row.stronger else "No",
        ]
        for row in found.itertuples()
    ]
    stronger = [row.finding for row in found.itertuples() if row.stronger]
    card = Verdict(
        "suspected",
        "Stronger",
        f"The repaired model leans harder on {listed(stronger, 4)}.",
        "That is what a repair is for if they are fair cues. Repair any that is not, together "
        "with the rest.",
    )
    untested = listed(findings.tables["untested"]["untested"])
    caption = "Stronger means that the repair clearly added more than the bound to its effect."
    return Section(
        "What it leans on now",
        "Removing one shortcut can strengthen another, so the repaired model was scanned with up "
        f"to {subject.parameters['repair.scan_edits']:,} edited examples. "
        + ("These were confirmed." if rows else "Nothing was confirmed, of the little it tried.")
        + f" It did not test {untested}." * bool(untested),
        [Table(caption, ["Finding", "Before", "After", "Stronger"], rows)] * bool(rows),
        verdicts=[card] * bool(stronger),
    )
