"""What the spec demands, and whether it holds."""

from carscope.report.parts import ReportedRun, Section, Table, Verdict
from carscope.util.wording import counted, quoted

MOST_SHOWN = 10


def section(subject: ReportedRun) -> Section:
    gates = subject.tables["gates"]
    verdicts = [
        Verdict("breached", "Breached", f"{quoted(g.concept)} {g.demand}.", f"Reason: {g.detail}.")
        for g in gates[gates["breached"]].head(MOST_SHOWN).itertuples()
    ]
    if not verdicts:
        excused = (gates["outcome"] == "cannot_tell").sum()
        detail = f"The spec allows {counted(excused, 'check')} that could not tell." * bool(excused)
        verdicts = [Verdict("passed", "Passed", "No gate is breached.", detail)]
    rows = [
        [f"{g.gate}. {g.concept} {g.demand}", "Breached" if g.breached else "Passed", g.detail]
        for g in gates.itertuples()
    ]
    table = Table("Each gate of the spec, by concept.", ["Gate", "Result", "Why"], rows, prose=True)
    introduction = "A check that cannot tell breaches its gate, unless the spec allows that."
    return Section("Gates", introduction, [table], verdicts=verdicts)
