"""The effect through each layer, and each region's clearest and least clear examples."""

from typing import Any

import pandas as pd

from carscope.effects.effect import Basis
from carscope.effects.judging import CANNOT_TELL, NOT_USED, USED
from carscope.report.answers import output_name
from carscope.report.drawing import BLUE, GREY, ORANGE, RULE, canvas, picture
from carscope.report.galleries import strip
from carscope.report.labelling import short
from carscope.report.parts import (
    Figure,
    Picture,
    ReportedRun,
    Section,
    Table,
    interval,
    number,
)
from carscope.report.sections.verdicts import ranked
from carscope.studies.shared.findings import Findings
from carscope.util.names import file_stem

COLOURS = {USED: "#b2182b", CANNOT_TELL: ORANGE, NOT_USED: BLUE}
PLACES = {"deepest": "Deepest inside", "edge": "Nearest the edge"}
MOST_PLOTS, MOST_ROWS = 12, 300
NOT_ITS_OWN = (Basis.CLASS, Basis.OTHER_CONCEPT, Basis.UNLABELLED)


def section(subject: ReportedRun, findings: Findings) -> Section:
    cells, verdicts = findings.tables["usage"], ranked(findings.tables["verdicts"])
    verdicts = verdicts[~verdicts["basis"].isin(NOT_ITS_OWN)]
    bounds = subject.tables["effects"].set_index(["concept", "label"])["bound"]
    shown = verdicts.head(MOST_PLOTS)
    plots = [
        _plot(subject, cells, row, title, bounds[row.concept, row.label])
        for row, title in zip(shown.itertuples(), short(shown["concept"], 30), strict=True)
    ]
    cells = cells[cells["concept"].isin(verdicts["concept"])]
    largest = cells.loc[cells["effect"].abs().nlargest(MOST_ROWS).index].sort_index()
    level = f"{1 - subject.parameters['usage.level']:.0%}"
    blocks: list[Figure | Table] = [
        Figure(
            f"The part of the effect that passes through each layer, with a {level} interval, for "
            "the verdict's class. The band holds effects too small to count.",
            plots,
        ),
        Table(
            f"Up to {MOST_ROWS} are shown, the largest. tables/usage.csv has them all.",
            ["Concept, layer and class", "Effect", "q", "Other paths go round it"],
            [
                [
                    f"{c.concept}, {c.layer}, {c.label}",
                    interval(c.effect, c.effect_low, c.effect_high, exact=c.verdict == USED),
                    f"{c.q_value:.2g}",
                    "yes" if c.bypassed else "no",
                ]
                for c in largest.itertuples()
            ],
            folded_under="The effect through every layer",
        ),
    ]
    return Section(
        "Which layers carry them?",
        "An example without the concept is run with one layer's activations taken from its "
        "partner, which has it. A layer that every path goes through carries the whole effect. "
        "This explains a verdict, and does not change it.",
        [*(blocks if plots else []), *_exemplars(subject, findings)],
    )


def _plot(
    subject: ReportedRun, cells: pd.DataFrame, verdict: Any, title: str, bound: float
) -> Picture:
    rows = cells[(cells["concept"] == verdict.concept) & (cells["label"] == verdict.label)]
    figure, axes = canvas(4.2, 0.95 + 0.26 * len(rows), title)
    axes.axvspan(-bound, bound, color=RULE, linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    for place, row in enumerate(rows.itertuples()):
        axes.plot([row.effect_low, row.effect_high], [place] * 2, color=COLOURS[row.verdict])
        axes.plot(row.effect, place, "o", color=COLOURS[row.verdict], markersize=5)
    axes.set_yticks(range(len(rows)), short(rows["layer"], 22))
    label = short([verdict.label], 24)[0]
    axes.set(
        ylim=(len(rows) - 0.5, -0.5),
        xlabel=f"Change in {output_name(subject, label)}",
    )
    axes.locator_params(axis="x", nbins=5)
    name = f"usage-{file_stem(verdict.Index, verdict.concept)}"
    return picture(figure, name, f"The effect of {verdict.concept} at each layer")


def _exemplars(subject: ReportedRun, findings: Findings) -> list[Figure | Table]:
    table, sets = (
        findings.tables["usage_examples"],
        subject.tables.get("concept_sets", pd.DataFrame()),
    )
    if table.empty:
        return []
    names = dict(zip(sets["row"], sets["example"], strict=True)) if "example" in sets else {}
    kind = "image" if "image/0/edge/0" in findings.arrays else "series"
    titles, strips = short(table["concept"].unique(), 30), []
    for position, (concept, rows) in enumerate(table.groupby("concept", sort=False)):
        if f"{kind}/{position}/edge/0" in findings.arrays:
            shown = {
                title: [
                    findings.arrays[f"{kind}/{position}/{place}/{n}"][0]
                    for n in range((rows["place"] == place).sum())
                ]
                for place, title in PLACES.items()
            }
            strips.append(
                strip(
                    kind, shown, titles[position], f"usage-examples-{file_stem(position, concept)}"
                )
            )
    caption = (
        "From each concept's first draw, at the layer where its region is most accurate. If the "
        "deepest share something besides the concept, the region may have learned that instead."
    )
    listing = Table(
        caption,
        ["Example", "Concept", "Place", "Has it", "Depth"],
        [
            [
                r.detail or names.get(r.row, f"row {r.row}"),
                r.concept,
                PLACES[r.place],
                "yes" if r.has_concept else "no",
                number(r.depth),
            ]
            for r in table.head(MOST_ROWS).itertuples()
        ],
        folded_under="The examples deepest inside each region, and nearest its edge",
    )
    return [Figure(caption, strips), listing] if strips else [listing]
