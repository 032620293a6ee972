"""A self-explaining network's concepts beside ours (the paper's Table 8)."""

from carscope.report.charts import grid
from carscope.report.notation import correlation
from carscope.report.parts import Figure, ReportedRun, Section, Table
from carscope.util.wording import counted, quoted


def section(subject: ReportedRun) -> Section:
    table = subject.tables["senn"]
    values = table.pivot(index="senn_concept", columns="concept", values="r")
    values = values[table["concept"].unique()]
    values.index = [f"SENN {number}" for number in values.index]
    matched = table[table["matched"]].dropna(subset="r")
    rows = [[m.concept, f"SENN {m.senn_concept}", correlation(m.r)] for m in matched.itertuples()]
    finding = "", ""
    if len(matched):
        sizes = matched.set_index("concept")["r"].abs()
        finding = (
            f"Of our concepts, {quoted(sizes.idxmax())} is closest to one that a self-explaining "
            f"network found, at |r| = {correlation(sizes.max())}.",
            f"The weakest match is {quoted(sizes.idxmin())}, at {correlation(sizes.min())}.",
        )
    return Section(
        "Concepts that a self-explaining network finds",
        "A separate network, a SENN, learns five concepts of its own and a relevance for each. "
        f"After {counted(len(subject.tables['senn_training']), 'epoch')}, it classifies "
        f"{subject.metrics['senn/model_accuracy']:.1%} of the test examples correctly. Each of "
        "our concepts gets a density on those five values.",
        [
            Figure(
                "Pearson's r over the test examples, between a SENN concept's relevance to the "
                "true class and our concept's density. The order and sign of its concepts are "
                "arbitrary.",
                [grid(values, "senn", "", "Each SENN concept's r with each of ours", signed=True)],
                size="single",
            ),
            Table(
                "The one-to-one matching with the largest total |r|.",
                ["Concept", "Matched with", "r"],
                rows,
            ),
        ],
        *finding,
    )
