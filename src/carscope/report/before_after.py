"""Two models side by side: their verdicts, and their accuracy with each concept and without."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from carscope.effects.effect import Basis, Evidence
from carscope.report.answers import WORDS, change_sentence, output_name
from carscope.report.drawing import BLUE, GREY, RULE, canvas, picture
from carscope.report.labelling import short
from carscope.report.notation import interval, with_minus
from carscope.report.outcomes import paired_verdicts
from carscope.report.parts import Figure, Picture, ReportedRun, Table, Verdict
from carscope.util.names import file_stem
from carscope.util.wording import between_values

MOST_DRAWN, MOST_PICTURES, MOST_ROWS = 12, 4, 400  # groups; concepts; groups


def verdict_cards(subject: ReportedRun, titles: Sequence[str]) -> dict[str, Verdict]:
    """Write a card for each concept that both models have a verdict on."""
    cards = {}
    for concept, rows in paired_verdicts(subject.rows).items():
        was, now = (row["verdict"] for row in rows)
        facts = {title: _effect(subject, row) for title, row in zip(titles, rows, strict=True)}
        cards[concept] = Verdict(now, WORDS[now], change_sentence(concept, was, now), facts=facts)
    return cards


def group_blocks(groups: pd.DataFrame, titles: Sequence[str], count: str) -> list[Figure | Table]:
    """Chart and list each group's accuracy in two models. ``count`` heads the groups' sizes."""
    if groups.empty:
        return []
    by_concept = [*groups.groupby("concept", sort=False)][:MOST_PICTURES]
    pictures = [_dots(rows, name, place, titles) for place, (name, rows) in enumerate(by_concept)]
    caption = "Accuracy with its interval, by class."
    if any(len(rows) > MOST_DRAWN for _, rows in by_concept):
        caption += " These are the groups that fell most, and the worst of the rest."
    listing = Table.of(
        "An edited example is taken to keep its label.",
        groups.head(MOST_ROWS),
        {
            "Group": lambda row: f"{row.concept}: {_group(row, row.label, row.value)}",
            count: "{examples:,}",
            titles[0]: lambda row: percentages(row, "accuracy_before"),
            titles[1]: lambda row: percentages(row, "accuracy_after"),
        },
        folded_under="Accuracy in every group" * (len(groups) > MOST_DRAWN),
    )
    return [Figure(caption, pictures), listing]


def percentages(row: Any, name: str, sign: str = "") -> str:
    """Write a row's figure, with its interval if it has one."""
    values = [getattr(row, f"{name}{end}", np.nan) for end in ("", "_low", "_high")]
    value, low, high = ("" if np.isnan(v) else with_minus(f"{v:{sign}z.1%}") for v in values)
    return f"{value} ({low}\xa0to {high})" if value and low else value


def _effect(subject: ReportedRun, row: Mapping[str, Any]) -> str:
    if row["basis"] == Basis.FLIPS:
        return f"{row['reason'][0].upper()}{row['reason'][1:]}."
    size = interval(row["effect"], row["effect_low"], row["effect_high"])
    text = f"{output_name(subject, row['label'])} changes by {size}{between_values(row)}"
    if row["evidence"] == Evidence.OBSERVED:
        return f"{text}, as observed and not by edits."
    if np.isfinite(row["flipped"]):
        return f"{text}, and {row['flipped']:.0%} of the predictions flip."
    return f"{text}."


def _group(row: Any, label: str, value: str) -> str:
    return f"{label}, {value or ('with it' if row.has_concept else 'without it')}"


def _dots(groups: pd.DataFrame, concept: str, place: int, titles: Sequence[str]) -> Picture:
    change = groups["accuracy_after"] - groups["accuracy_before"]
    fallen = change[change < 0].nsmallest(MOST_DRAWN // 2).index
    worst = groups[["accuracy_before", "accuracy_after"]].min(axis=1).drop(fallen)
    groups = groups.loc[fallen.union(worst.nsmallest(MOST_DRAWN - len(fallen)).index)]
    figure, axes = canvas(4.2, 1.0 + 0.24 * len(groups), short([concept], 36)[0])
    places = np.arange(len(groups))
    for when, title, colour, shift in zip(
        ("before", "after"), titles, (GREY, BLUE), (-0.14, 0.14), strict=True
    ):
        value, low, high = (groups[f"accuracy_{when}{end}"] for end in ("", "_low", "_high"))
        axes.hlines(places + shift, low, high, color=colour, linewidth=1)
        axes.plot(value, places + shift, "o", color=colour, markersize=4, label=title)
    names = [_group(r, *short([r.label]), *short([r.value])) for r in groups.itertuples()]
    axes.set_yticks(places, names)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(groups) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", color=RULE)
    figure.legend(loc="outside lower right", ncols=2)
    name = f"groups-{file_stem(place, concept)}"
    return picture(figure, name, f"Accuracy by class, with {concept} and without")
