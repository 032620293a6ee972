"""Concept-to-concept TCAR (the paper's Figure 10)."""

import pandas as pd

from carscope.report.charts import grid
from carscope.report.notation import correlation, share
from carscope.report.parts import Figure, ReportedRun, Section, Table
from carscope.util.wording import quoted

MOST_CONCEPTS = 10


def section(subject: ReportedRun) -> Section:
    table = subject.tables["overlap"]
    ranked = table.sort_values("tcar", ascending=False, kind="stable")
    closest = pd.unique(ranked[["concept", "other_concept"]].to_numpy().ravel())
    names = [name for name in subject.concepts if name in closest[:MOST_CONCEPTS]]
    maps = [
        grid(
            table.pivot(index="other_concept", columns="concept", values=column).reindex(
                index=names[1:], columns=names[:-1]
            ),
            f"overlap-{column}",
            title,
            f"{title}: the overlap of each pair of concepts",
        )
        for column, title in {"tcar": "Regions", "truth": "Truth"}.items()
        if table[column].notna().any()
    ]
    subset = " The concepts of the closest pairs are shown." if len(names) < len(closest) else ""
    first, r = ranked.iloc[0], subject.metrics.get("overlap/r_truth")
    detail = f"Of the {first['examples']:,} examples in either, {first['tcar']:.0%} are in both."
    if r is not None:
        detail += f" Over all pairs, overlap follows the truth with r = {correlation(r)}."
    pair = f"{quoted(first['concept'])} and {quoted(first['other_concept'])}"
    headline = f"The regions of {pair} overlap most."
    if not first["tcar"] > 0:
        headline, detail = "No two regions share an example.", ""
    return Section(
        "Which concepts go together",
        f"Of the examples inside either of two regions at {subject.layers[-1]}, the share inside "
        "both. The truth is the same for the examples that have the concepts.",
        [
            Figure(f"0 is no example in common, and 1 is the same examples.{subset}", maps),
            Table.of(
                "The closest first.",
                ranked,
                {
                    "Pair": "{concept}, {other_concept}",
                    "In either": "{examples:,}",
                    "Regions": lambda pair: share(pair.tcar),
                    "Truth": lambda pair: share(pair.truth),
                },
                folded_under="Every pair",
            ),
        ],
        headline,
        detail,
    )
