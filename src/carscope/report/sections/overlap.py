"""Concept-to-concept TCAR (the paper's Figure 10)."""

import pandas as pd

from carscope.report.charts import grid
from carscope.report.parts import Figure, Headline, ReportedRun, Section, Table, correlation, share
from carscope.studies.shared.findings import Findings
from carscope.util.wording import quoted

MOST_CONCEPTS = 10


def section(subject: ReportedRun, findings: Findings) -> Section:
    table = findings.tables["overlap"]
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
    first, r = ranked.iloc[0], findings.metrics.get("overlap/r_truth")
    detail = f"Of the {first['examples']:,} examples in either, {first['tcar']:.0%} are in both."
    if r is not None:
        detail += f" Over all pairs, overlap follows the truth with r = {correlation(r)}."
    pair = f"{quoted(first['concept'])} and {quoted(first['other_concept'])}"
    return Section(
        "Which concepts go together",
        f"Of the examples inside either of two regions at {subject.layers[-1]}, the share inside "
        "both. The truth is the same for the examples that have the concepts.",
        [
            Figure(f"0 is no example in common, and 1 is the same examples.{subset}", maps),
            Table(
                "The closest first.",
                ["Pair", "In either", "Regions", "Truth"],
                [
                    [
                        f"{p.concept}, {p.other_concept}",
                        f"{p.examples:,}",
                        share(p.tcar),
                        share(p.truth),
                    ]
                    for p in ranked.itertuples()
                ],
                folded_under="Every pair",
            ),
        ],
        Headline(f"The regions of {pair} overlap most.", detail)
        if first["tcar"] > 0
        else Headline("No two regions share an example.", ""),
    )
