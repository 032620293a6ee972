"""The effect through each layer, and each region's clearest and least clear examples."""

from typing import Any

from carscope.effects.effect import Basis
from carscope.effects.judging import CANNOT_TELL, NOT_USED, USED
from carscope.report.answers import cells_of, output_name
from carscope.report.drawing import BLUE, GREY, ORANGE, RULE, canvas, picture
from carscope.report.galleries import gallery_of
from carscope.report.labelling import short
from carscope.report.notation import effect_interval, number
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table
from carscope.report.sections.verdicts import example_names, ranked
from carscope.util.names import file_stem

COLOURS = {USED: "#b2182b", CANNOT_TELL: ORANGE, NOT_USED: BLUE}
PLACES = {"deepest": "Deepest inside", "edge": "Nearest the edge"}
MOST_PLOTS, MOST_ROWS = 12, 300
NOT_ITS_OWN = (Basis.CLASS, Basis.OTHER_CONCEPT, Basis.UNLABELLED, Basis.RIVAL)


def section(subject: ReportedRun) -> Section:
    cells, verdicts = subject.tables["usage"], ranked(subject.tables["verdicts"])
    verdicts = verdicts[~verdicts["basis"].isin(NOT_ITS_OWN)]
    shown = verdicts.head(MOST_PLOTS)
    titles = short(shown["concept"], 30)
    plots = [_plot(subject, *each) for each in zip(shown.itertuples(), titles, strict=True)]
    cells = cells[cells["concept"].isin(verdicts["concept"])]
    largest = cells.loc[cells["effect"].abs().nlargest(MOST_ROWS).index].sort_index()
    level = f"{1 - subject.level:.0%}"
    blocks: list[Figure | Table] = [
        Figure(
            f"The part of the effect that passes through each layer, with a {level} interval, for "
            "the verdict's class. The band holds effects too small to count.",
            plots,
        ),
        Table.of(
            f"Up to {MOST_ROWS} are shown, the largest. tables/usage.csv has them all.",
            largest,
            {
                "Concept, layer and class": "{concept}, {layer}, {label}",
                "Effect": lambda cell: effect_interval(cell, exact=cell.verdict == USED),
                "q": "{q_value:.2g}",
                "Other paths go round it": lambda cell: "yes" if cell.bypassed else "no",
                "Pairs patched": lambda cell: f"{cell.patched:,}" if cell.patched else "",
            },
            folded_under="The effect through every layer",
        ),
    ]
    return Section(
        "Which layers carry them?",
        "An example without the concept is run with one layer's activations taken from its "
        "partner, which has it. A layer that every path goes through carries the whole effect. "
        "This explains a verdict, and does not change it.",
        [*blocks, *_exemplars(subject)],
    )


def _plot(subject: ReportedRun, verdict: Any, title: str) -> Picture:
    rows = cells_of(subject.tables["usage"], verdict)
    bound = cells_of(subject.tables["effects"], verdict)["bound"].iloc[0]
    figure, axes = canvas(4.2, 0.95 + 0.26 * len(rows), title)
    axes.axvspan(-bound, bound, color=RULE, linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    for place, row in enumerate(rows.itertuples()):
        axes.plot([row.effect_low, row.effect_high], [place] * 2, color=COLOURS[row.verdict])
        axes.plot(row.effect, place, "o", color=COLOURS[row.verdict], markersize=5)
    axes.set_yticks(range(len(rows)), short(rows["layer"], 22))
    label = short([verdict.label], 24)[0]
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Change in {output_name(subject, label)}")
    axes.locator_params(axis="x", nbins=5)
    name = f"usage-{file_stem(verdict.Index, verdict.concept)}"
    return picture(figure, name, f"The effect of {verdict.concept} at each layer")


def _exemplars(subject: ReportedRun) -> list[Figure | Table]:
    if (table := subject.tables["usage_examples"]).empty:
        return []
    name_of = example_names(subject, "concept_sets")
    titles, strips = short(table["concept"].unique(), 30), []
    for position, (concept, rows) in enumerate(table.groupby("concept", sort=False)):
        if gallery := gallery_of(subject.arrays, f"{position}/"):
            counts = rows["place"].value_counts()
            shown = {
                title: [gallery.stacks[f"{place}/{n}"][0] for n in range(counts.get(place, 0))]
                for place, title in PLACES.items()
            }
            name = f"usage-examples-{file_stem(position, concept)}"
            strips.append(gallery.strip(shown, titles[position], name))
    caption = (
        "From each concept's first draw, at the layer where its region is most accurate. If the "
        "deepest share something besides the concept, the region may have learned that instead."
    )
    listing = Table.of(
        caption,
        table.head(MOST_ROWS),
        {
            "Example": lambda example: example.detail or name_of(example.row),
            "Concept": "{concept}",
            "Place": lambda example: PLACES[example.place],
            "Has it": lambda example: "yes" if example.has_concept else "no",
            "Depth": lambda example: number(example.depth),
        },
        folded_under="The examples deepest inside each region, and nearest its edge",
    )
    return [Figure(caption, strips), listing]
