"""Each concept's verdict with the pairs that changed most, and its effect on every class."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from carscope.effects.effect import Basis, Evidence
from carscope.effects.judging import CANNOT_TELL, NOT_USED
from carscope.report.answers import WORDS, answer, cells_of, output_name
from carscope.report.galleries import gallery_of
from carscope.report.labelling import excerpts, short
from carscope.report.notation import effect_interval, interval, number
from carscope.report.parts import Columns, Picture, ReportedRun, Section, Table, Verdict
from carscope.util.names import file_stem
from carscope.util.wording import factor, follows_class, quoted

QUOTED, PICTURED, MOST_ROWS = 3, 4, 300  # pairs; pairs; effects
DETAILED, MOST_CLASSES = 12, 10  # concepts with a table of their own, and its rows
TO_TEST = "To test one, add examples of a class both with and without it, or give it as an edit."
FIGURES: Columns = {
    "Verdict": lambda cell: WORDS[cell.verdict],
    "Effect": lambda cell: effect_interval(cell, exact=cell.bound < 0.005),
    "Bound": "{bound:.2g}",
    "Ratio": lambda cell: factor(cell.ratio) if 0 < cell.ratio < 1e9 else "",
    "q": "{q_value:.2g}",
}


def section(subject: ReportedRun) -> Section:
    verdicts, effects = subject.tables["verdicts"], subject.tables["effects"]
    cells, changed = effects.set_index(["concept", "label"]), subject.tables["changed_pairs"]
    edited = list(verdicts.loc[verdicts["evidence"] == Evidence.EDITS, "concept"])
    by_class = verdicts["basis"] == Basis.CLASS
    answers, evidence = [], []
    for place, row in enumerate(ranked(verdicts[~by_class]).itertuples()):
        anchor = f"evidence-{place + 1}" if place < DETAILED else "effects"
        if place < DETAILED:
            evidence.append(_evidence(row, effects[effects["concept"] == row.concept], anchor))
        pairs = changed[changed["concept"] == row.concept]
        examples: Picture | Table | None = None
        if row.lowest:
            examples = by_value(subject, row, {"Mean": "values"})
        # Where nothing changes, the examples would only push the next answer down the page.
        elif len(pairs) and (row.verdict != NOT_USED or row.flipped >= 0.05):
            examples = changed_most(subject, pairs, edited.index(row.concept))
        card = answer(subject, row, cells.loc[row.concept, row.label])
        answers.append(replace(card, evidence=anchor, examples=examples))
    if by_class.any():
        sentence = follows_class(list(verdicts.loc[by_class, "concept"]))
        answers.append(Verdict(CANNOT_TELL, WORDS[CANNOT_TELL], sentence, TO_TEST))
    measured = effects[~effects["concept"].isin(verdicts.loc[by_class, "concept"])]
    if sum(len(table.rows) for table in evidence) < len(measured):
        evidence.append(_effects(measured, is_linked=len(answers) > DETAILED))
    return Section(
        "Does the model use them?",
        "A concept's effect is the mean change that it makes in the model's output. Used means a "
        "significant effect that reaches the bound. Not used means that the whole "
        f"{1 - subject.level:.0%} interval is below the bound, and not that the effect is zero. "
        "The ratio is of the mean output with the concept to that without. q is the share of "
        "effects this clear that would be chance.",
        [*evidence, _listing(subject, changed)],
        verdicts=answers,
    )


def by_value(subject: ReportedRun, row: Any, models: Mapping[str, str]) -> Table:
    """List the output for each of a concept's values. ``models`` names a table for each column."""
    tables = [cells_of(subject.tables[name], row).set_index("value") for name in models.values()]
    means = pd.concat([table["mean"] for table in tables], axis=1, join="inner")
    effects = tables[-1][["effect", "effect_low", "effect_high"]]
    rows = [
        [value, *map(number, cells), interval(*effects.loc[value])]
        for value, *cells in means.itertuples()
    ]
    return Table(
        f"{output_name(subject, row.label)} with each value. The intervals hold together.",
        ["Value", *models, f"{[*models][-1]}, less the average"],
        rows,
    )


def ranked(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Sort verdicts with the used first, and then by the size of their effects."""
    order = np.lexsort([-verdicts["effect"].abs(), verdicts["verdict"].map(list(WORDS).index)])
    return verdicts.iloc[order]


def example_names(subject: ReportedRun, table: str) -> Callable[[int], str]:
    """Look up examples' names by their rows, in a table that may have been withheld."""
    names = {row.get("row"): row.get("example") for row in subject.rows(table)}
    return lambda row: names.get(row) or f"row {row}"


def changed_most(
    subject: ReportedRun, pairs: pd.DataFrame, place: int, stem: str = "verdicts", **sides: Any
) -> Picture | Table | None:
    """Draw or quote one concept's pairs, whose pictures are numbered ``place`` in the arrays."""
    concept = pairs["concept"].iloc[0]
    if gallery := gallery_of(subject.arrays, f"{place}/"):
        captions = [
            f"{output_name(subject, short([p.label], 24)[0])}\n{_outputs(subject, p)}"
            for p in pairs.head(min(PICTURED, len(gallery.stacks))).itertuples()
        ]
        description = f"The examples that {concept} changes most, without it and with it"
        return gallery.pairs(captions, f"{stem}-{file_stem(place, concept)}", description, **sides)
    if not (pairs["before"] + pairs["after"]).any():
        return None
    columns = _pair_columns(subject)
    return Table.of("The pairs that changed most.", pairs.head(QUOTED), columns, prose=True)


def _pair_columns(subject: ReportedRun) -> Columns:
    return {
        "Without it": lambda pair: excerpts(pair.before, pair.after)[0],
        "With it": lambda pair: excerpts(pair.before, pair.after)[1],
        "Output": lambda pair: f"{output_name(subject, pair.label)}: {_outputs(subject, pair)}",
    }


def _outputs(subject: ReportedRun, pair: Any) -> str:
    values = pair.output_before, pair.output_after
    plain = subject.kind.has_classes and abs(values[1] - values[0]) >= 0.05
    return "\xa0to\xa0".join(f"{value:{'.2f' if plain else '.3g'}}" for value in values)


def _evidence(row: Any, effects: pd.DataFrame, anchor: str) -> Table:
    shown = _largest(effects, MOST_CLASSES)
    caption = f"The {len(shown)} classes that it moves most, for their bounds. "
    caption *= len(shown) < len(effects)
    if np.isfinite(row.flipped):
        ends = f"{row.flipped_low:.1%} to {row.flipped_high:.1%}"
        caption += f"Of {row.examples:,} predictions, {row.flipped:.1%} flip ({ends})."
    title = f"Evidence for {quoted(row.concept)}"
    return Table.of(caption, shown, {"Output": "{label}", **FIGURES}, title=title, anchor=anchor)


def _effects(effects: pd.DataFrame, *, is_linked: bool) -> Table:
    title = "The effect on every class"
    return Table.of(
        f"Up to {MOST_ROWS} are shown, the largest for their bounds. tables/effects.csv has them "
        "all.",
        _largest(effects, MOST_ROWS).sort_index(),
        {"Concept and class": "{concept}, {label}", **FIGURES},
        **({"title": title, "anchor": "effects"} if is_linked else {"folded_under": title}),
    )


def _largest(effects: pd.DataFrame, most: int) -> pd.DataFrame:
    return effects.loc[(effects["effect"] / effects["bound"]).abs().nlargest(most).index]


def _listing(subject: ReportedRun, changed: pd.DataFrame) -> Table:
    name_of, shown = example_names(subject, "pairs"), changed.head(MOST_ROWS)
    columns: dict[str, Any] = {"Concept": "{concept}", "Example": lambda pair: name_of(pair.row)}
    columns |= _pair_columns(subject)
    if not any(pair.before or pair.after for pair in shown.itertuples()):
        del columns["Without it"], columns["With it"]
    caption = "tables/changed_pairs.csv has them in full."
    return Table.of(caption, shown, columns, folded_under="The pairs that changed most", prose=True)
