"""Verdicts, the effects behind them, and each region's clearest and least clear examples."""

from typing import Any

import numpy as np
import pandas as pd

from carscope.report.drawing import BLUE, GREY, ORANGE, RULE, canvas, picture
from carscope.report.galleries import strip
from carscope.report.labelling import short
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table, Verdict
from carscope.studies.shared.findings import Findings
from carscope.usage.contrast import INSEPARABLE
from carscope.util.names import file_stem
from carscope.util.wording import are_tiny, counted, decimals, listed, quoted

WORDS = {"used": "Used", "cannot_tell": "Cannot tell", "not_used": "Not used"}
COLOURS = {"used": "#b2182b", "cannot_tell": ORANGE, "not_used": BLUE}
PLACES = {"deepest": "Deepest inside", "edge": "Nearest the edge"}
MOST_PLOTS, MOST_ROWS = 12, 300


def section(subject: ReportedRun, findings: Findings) -> Section:
    cells, verdicts = findings.tables["usage"], findings.tables["verdicts"]
    bound = subject.parameters["usage.smallest_effect"]
    regression = not subject.kind.has_classes
    ranked = verdicts.assign(
        size=-verdicts["effect"].abs(), rank=verdicts["verdict"].map(list(WORDS).index)
    )
    ranked = ranked.sort_values(["rank", "size"], kind="stable")
    # Where the sets cannot separate a concept from something else, the effect is not its own.
    own = ranked["effect"].notna() & ~ranked["reason"].str.startswith(INSEPARABLE)
    tried = ranked[own].head(MOST_PLOTS)
    plots = [
        _plot(cells, row, title, None if regression else bound)
        for row, title in zip(tried.itertuples(), short(tried["concept"], 30), strict=True)
    ]
    largest = cells.loc[
        cells["effect"].abs().sort_values(ascending=False, kind="stable").index[:MOST_ROWS]
    ].sort_index()
    level = f"{1 - subject.parameters['usage.level']:.0%}"
    blocks: list[Figure | Table] = [
        Figure(
            f"The effect on the class that changes most, at each layer, with a {level} interval. "
            "Red is used, blue is not used, and orange cannot be told."
            + ("" if regression else " The band holds effects too small to count."),
            plots,
        ),
        Table(
            f"Up to {MOST_ROWS} are shown, the largest. tables/usage.csv has them all.",
            ["Concept, layer and class", "Effect", "q", "Verdict", "Reason"],
            [
                [
                    f"{c.concept}, {c.layer}, {c.label}",
                    _figure(c),
                    f"{c.q_value:.2g}",
                    WORDS[c.verdict],
                    c.reason,
                ]
                for c in largest.itertuples()
            ],
            folded_under="Every effect",
        ),
    ]
    size = f"{bound:g} of the output's standard deviation" if regression else f"{bound:g}"
    return Section(
        "Does the model use them?",
        "Audited examples that lack a concept have their activations moved into its region, and "
        "the rest of the model runs on. The effect is the mean change in the output. Used means a "
        f"significant effect of at least {size}; not used means that the whole interval is below "
        "that.",
        [*blocks[not plots :], *_exemplars(subject, findings)],
        verdicts=[_verdict(subject, row) for row in ranked.itertuples()],
    )


def _verdict(subject: ReportedRun, row: Any) -> Verdict:
    output = quoted(row.label) if not subject.kind.has_classes else f"P({row.label})"
    encoded = _encoded(subject, row.concept)
    if row.verdict == "used":
        verb, sign = ("raises", 1) if row.effect > 0 else ("lowers", -1)
        low, high = sorted([sign * row.effect_low, sign * row.effect_high])
        size, least, most = _numbers(row, sign * row.effect, low, high)
        outcome = f"{verb} {output} by {size} ({least} to {most})"
        sentence = f"{encoded}, and {outcome}." if encoded else f"{outcome}."
    elif row.verdict == "not_used":
        lead = f"{encoded}, {'and' if 'not' in encoded.split()[:2] else 'but'} " if encoded else ""
        sentence = f"{lead}barely changes the output: {output} most, by {_figure(row)}."
    else:
        lead = f"{encoded}, and " if encoded else ""
        sentence = f"{lead}may or may not be used: {row.reason}."
    detail = []
    if row.verdict != "cannot_tell":
        detail.append(
            f"Measured at {row.layer}, on {counted(row.examples, 'example')} that lack it."
        )
    if row.adjusted_for:
        detail.append(f"Held level: {row.adjusted_for}.")
    if (table := subject.tables.get("accuracy_by_concept")) is not None:
        regions = table[(table["concept"] == row.concept) & (table["probe"] == "car")]
        best = regions.loc[regions["accuracy"].idxmax()]
        detail.append(
            f"Its region is {best['accuracy']:.0%} accurate at {best['layer']}"
            f"{_controls(subject, best)}."
        )
    return Verdict(
        row.verdict, WORDS[row.verdict], f"{quoted(row.concept)} {sentence}", " ".join(detail)
    )


def _controls(subject: ReportedRun, best: pd.Series) -> str:
    if (table := subject.tables.get("controls")) is None:
        return ""
    own = (
        table.set_index(["layer", "concept", "probe"])
        .sort_index()
        .loc[best["layer"], best["concept"], "car"]
    )
    names = {"accuracy_raw": "on raw inputs", "accuracy_random": "with random weights"}
    return ", against " + listed(
        f"{own[c]:.0%} {name}" for c, name in names.items() if not np.isnan(own[c])
    )


def _encoded(subject: ReportedRun, concept: str) -> str:
    if (tests := subject.tables.get("significance")) is None:
        return ""
    kind = "car" if "car" in set(tests["probe"]) else tests["probe"].iloc[0]
    passed = tests[(tests["concept"] == concept) & (tests["probe"] == kind) & tests["significant"]]
    layers = [layer for layer in subject.layers if layer in set(passed["layer"])]
    if not layers:
        return "was not found at any layer"
    onwards = len(layers) > 1 and layers == subject.layers[-len(layers) :]
    return f"is encoded from {layers[0]} on" if onwards else f"is encoded at {listed(layers)}"


def _figure(row: Any) -> str:
    effect, low, high = _numbers(row, row.effect, row.effect_low, row.effect_high)
    return f"{effect} ({low}\xa0to {high})"


def _numbers(row: Any, *values: float) -> list[str]:
    if row.verdict == "used" and are_tiny(*values):
        return [text.replace("-", "\N{MINUS SIGN}") for text in decimals(*values, sign="-")]
    return [_number(value) for value in values]


def _number(value: float) -> str:
    text = (
        f"{value:z.2f}"
        if 0.095 <= abs(value) < 1000
        else f"{value:z.3f}"
        if abs(value) < 1
        else f"{value:,.0f}"
    )
    return text.replace("-", "\N{MINUS SIGN}")


def _plot(cells: pd.DataFrame, verdict: Any, title: str, bound: float | None) -> Picture:
    rows = cells[(cells["concept"] == verdict.concept) & (cells["label"] == verdict.label)]
    figure, axes = canvas(4.2, 0.95 + 0.26 * len(rows), title)
    if bound:
        axes.axvspan(-bound, bound, color=RULE, linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    for place, row in enumerate(rows.itertuples()):
        axes.plot([row.effect_low, row.effect_high], [place] * 2, color=COLOURS[row.verdict])
        axes.plot(row.effect, place, "o", color=COLOURS[row.verdict], markersize=5)
    axes.set_yticks(range(len(rows)), short(rows["layer"], 22))
    label = short([verdict.label], 24)[0]
    axes.set(
        ylim=(len(rows) - 0.5, -0.5),
        xlabel=f"Change in P({label})" if bound else f"Change in {label}",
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
    for number, (concept, rows) in enumerate(table.groupby("concept", sort=False)):
        if f"{kind}/{number}/edge/0" in findings.arrays:
            shown = {
                title: [
                    findings.arrays[f"{kind}/{number}/{place}/{n}"][0]
                    for n in range((rows["place"] == place).sum())
                ]
                for place, title in PLACES.items()
            }
            strips.append(
                strip(kind, shown, titles[number], f"usage-examples-{file_stem(number, concept)}")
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
                _number(r.depth),
            ]
            for r in table.head(MOST_ROWS).itertuples()
        ],
        folded_under="The examples deepest inside each region, and nearest its edge",
    )
    return [Figure(caption, strips), listing] if strips else [listing]
