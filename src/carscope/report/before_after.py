"""Two models side by side: their verdicts, and their accuracy with each concept and without."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from carscope.effects.effect import Basis, Evidence
from carscope.report.answers import WORDS, output_name
from carscope.report.drawing import BLUE, GREY, RULE, canvas, picture
from carscope.report.labelling import short
from carscope.report.outcomes import on_one_class
from carscope.report.parts import Figure, Picture, ReportedRun, Table, Verdict, interval
from carscope.util.names import file_stem
from carscope.util.wording import between_values, quoted

MOST_DRAWN, MOST_PICTURES, MOST_ROWS = 12, 4, 400  # groups; concepts; groups


def verdict_card(subject: ReportedRun, before: Any, after: Any, titles: Sequence[str]) -> Verdict:
    """From two rows of the table of verdicts."""
    words = [
        WORDS[row.verdict].lower().replace("cannot tell", "undecided") for row in (before, after)
    ]
    change = (
        f"is still {words[1]}" if words[0] == words[1] else "was {}, and is now {}".format(*words)
    )
    effects = [subject.rows("effects_before"), subject.rows("effects")]
    both = on_one_class([before._asdict(), after._asdict()], effects)
    facts = {title: _effect(subject, row) for title, row in zip(titles, both, strict=True)}
    return Verdict(
        after.verdict, WORDS[after.verdict], f"{quoted(after.concept)} {change}.", facts=facts
    )


def group_blocks(groups: pd.DataFrame, titles: Sequence[str]) -> list[Figure | Table]:
    if groups.empty:
        return []
    by_concept = [*groups.groupby("concept", sort=False)][:MOST_PICTURES]
    pictures = [_dots(own, name, place, titles) for place, (name, own) in enumerate(by_concept)]
    rows = [
        [
            f"{row['concept']}: {_group(row, row['label'])}",
            f"{row['examples']:,}",
            *both_accuracies(row),
        ]
        for row in groups.head(MOST_ROWS).to_dict("records")
    ]
    return [
        Figure(
            "Accuracy with its interval, by class."
            + " These are the groups that fell most, and the worst of the rest."
            * any(len(rows) > MOST_DRAWN for _, rows in by_concept),
            pictures,
        ),
        Table(
            "An edited example is taken to keep its label.",
            ["Group", f"Examples ({titles[1]})" if titles[0] == "A" else "Examples", *titles],
            rows,
            folded_under="Accuracy in every group" * (len(rows) > MOST_DRAWN),
        ),
    ]


def both_accuracies(row: Any) -> list[str]:
    return [percentages(row, f"accuracy_{when}") for when in ("before", "after")]


def percentages(row: Any, name: str, sign: str = "") -> str:
    values = [row.get(f"{name}{end}", np.nan) for end in ("", "_low", "_high")]
    texts = [f"{value:{sign}z.1%}".replace("-", "\N{MINUS SIGN}") for value in values]
    return (
        ""
        if np.isnan(values[0])
        else texts[0]
        if np.isnan(values[1])
        else "{} ({}\xa0to {})".format(*texts)
    )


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


def _group(row: Any, label: str) -> str:
    if row["value"]:
        return f"{label}, {row['value']}"
    return f"{label}, {'with' if row['has_concept'] else 'without'} it"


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
    names = [
        _group(row | {"value": short([row["value"]], 16)[0]}, short([row["label"]], 16)[0])
        for row in groups.to_dict("records")
    ]
    axes.set_yticks(places, names)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(groups) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", color=RULE)
    figure.legend(loc="outside lower right", ncols=2)
    return picture(
        figure,
        f"groups-{file_stem(place, concept)}",
        f"Accuracy by class, with {concept} and without",
    )
