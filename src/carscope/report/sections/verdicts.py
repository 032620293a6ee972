"""Each concept's verdict with the pairs that changed most, and its effect on every class."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from carscope.effects.effect import Basis, Evidence
from carscope.effects.judging import CANNOT_TELL, NOT_USED
from carscope.report.answers import WORDS, answer, output_name
from carscope.report.galleries import before_and_after
from carscope.report.labelling import excerpts, short
from carscope.report.parts import Picture, ReportedRun, Section, Table, Verdict, interval, number
from carscope.studies.shared.findings import Findings
from carscope.util.names import file_stem
from carscope.util.wording import factor, follows_class, quoted

QUOTED, PICTURED, MOST_ROWS = 3, 4, 300  # pairs; pairs; effects
DETAILED, MOST_CLASSES = 12, 10  # concepts with a table of their own, and its rows
FIGURES = ["Verdict", "Effect", "Bound", "Ratio", "q"]


def section(subject: ReportedRun, findings: Findings) -> Section:
    verdicts, effects = subject.tables["verdicts"], findings.tables["effects"]
    cells, changed = effects.set_index(["concept", "label"]), findings.tables["changed_pairs"]
    edited = list(verdicts.loc[verdicts["evidence"] == Evidence.EDITS, "concept"])
    by_class = verdicts["basis"] == Basis.CLASS
    answers, evidence = [], []
    for place, row in enumerate(ranked(verdicts[~by_class]).itertuples()):
        anchor = f"evidence-{place + 1}" if place < DETAILED else "effects"
        own = replace(answer(subject, row, cells.loc[row.concept, row.label]), evidence=anchor)
        if place < DETAILED:
            evidence.append(_evidence(row, effects[effects["concept"] == row.concept], anchor))
        pairs = changed[changed["concept"] == row.concept]
        # Where nothing changes, the examples would only push the next answer down the page.
        if row.lowest:
            own = replace(own, examples=by_value(subject, row, {"Mean": findings.tables["values"]}))
        elif len(pairs) and (row.verdict != NOT_USED or row.flipped >= 0.05):
            own = replace(
                own, examples=changed_most(subject, findings, pairs, edited.index(row.concept))
            )
        answers.append(own)
    if by_class.any():
        remedy = (
            "To test one, add examples of a class both with and without it, or give it as an edit."
        )
        sentence = follows_class(list(verdicts.loc[by_class, "concept"]))
        answers.append(Verdict(CANNOT_TELL, WORDS[CANNOT_TELL], sentence, remedy))
    level = f"{1 - subject.parameters['usage.level']:.0%}"
    measured = effects[~effects["concept"].isin(verdicts.loc[by_class, "concept"])]
    if sum(len(table.rows) for table in evidence) < len(measured):
        title = "The effect on every class"
        linked = (
            {"title": title, "anchor": "effects"}
            if len(answers) > DETAILED
            else {"folded_under": title}
        )
        evidence.append(replace(_effects(measured), **linked))  # type: ignore[arg-type]
    return Section(
        "Does the model use them?",
        "A concept's effect is the mean change that it makes in the model's output. Used means a "
        f"significant effect that reaches the bound. Not used means that the whole {level} "
        "interval is below the bound, and not that the effect is zero. The ratio is of the mean "
        "output with the concept to that without. q is the share of effects this clear that "
        "would be chance.",
        [table for table in (*evidence, _listing(subject, changed)) if table.rows],
        verdicts=answers,
    )


def by_value(subject: ReportedRun, row: Any, models: Mapping[str, pd.DataFrame]) -> Table:
    """The output for each of a concept's values, from one or more tables of values."""
    tables = [
        table[(table["concept"] == row.concept) & (table["label"] == row.label)].set_index("value")
        for table in models.values()
    ]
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
    """What is used comes first, and the largest first of that."""
    order = np.lexsort([-verdicts["effect"].abs(), verdicts["verdict"].map(list(WORDS).index)])
    return verdicts.iloc[order]


def changed_most(
    subject: ReportedRun, findings: Findings, pairs: pd.DataFrame, place: int
) -> Picture | Table | None:
    """``pairs`` are one concept's, whose pictures are numbered ``place`` among the arrays."""
    concept = pairs["concept"].iloc[0]
    for kind in ("image", "series"):
        names = [f"{kind}/{place}/{rank}" for rank in range(PICTURED)]
        if stacks := [findings.arrays[name] for name in names if name in findings.arrays]:
            captions = [
                f"{output_name(subject, short([p.label], 24)[0])}\n{_outputs(subject, p)}"
                for p in pairs.head(len(stacks)).itertuples()
            ]
            description = f"The examples that {concept} changes most, without it and with it"
            return before_and_after(
                kind, stacks, captions, f"verdicts-{file_stem(place, concept)}", description
            )
    if not (pairs["before"] + pairs["after"]).any():
        return None
    rows = [
        [*excerpts(p.before, p.after), _change(subject, p)] for p in pairs.head(QUOTED).itertuples()
    ]
    return Table(
        "The pairs that changed most.", ["Without it", "With it", "Output"], rows, prose=True
    )


def _change(subject: ReportedRun, pair: Any) -> str:
    return f"{output_name(subject, pair.label)}: {_outputs(subject, pair)}"


def _outputs(subject: ReportedRun, pair: Any) -> str:
    values = pair.output_before, pair.output_after
    plain = subject.kind.has_classes and abs(values[1] - values[0]) >= 0.05
    return "\xa0to\xa0".join(f"{value:{'.2f' if plain else '.3g'}}" for value in values)


def _evidence(row: Any, effects: pd.DataFrame, anchor: str) -> Table:
    shown = _largest(effects, MOST_CLASSES)
    caption = f"The {len(shown)} classes that it moves most, for their bounds. " * (
        len(shown) < len(effects)
    )
    if np.isfinite(row.flipped):
        caption += (
            f"Of {row.examples:,} predictions, {row.flipped:.1%} flip ({row.flipped_low:.1%} to "
            f"{row.flipped_high:.1%})."
        )
    rows = [[cell.label, *_figures(cell)] for cell in shown.itertuples()]
    title = f"Evidence for {quoted(row.concept)}"
    return Table(caption, ["Output", *FIGURES], rows, title=title, anchor=anchor)


def _effects(effects: pd.DataFrame) -> Table:
    return Table(
        f"Up to {MOST_ROWS} are shown, the largest for their bounds. tables/effects.csv has them "
        "all.",
        ["Concept and class", *FIGURES],
        [
            [f"{c.concept}, {c.label}", *_figures(c)]
            for c in _largest(effects, MOST_ROWS).sort_index().itertuples()
        ],
    )


def _largest(effects: pd.DataFrame, most: int) -> pd.DataFrame:
    return effects.loc[(effects["effect"] / effects["bound"]).abs().nlargest(most).index]


def _figures(cell: Any) -> list[str]:
    return [
        WORDS[cell.verdict],
        interval(cell.effect, cell.effect_low, cell.effect_high, exact=cell.bound < 0.005),
        f"{cell.bound:.2g}",
        factor(cell.ratio) if 0 < cell.ratio < 1e9 else "",
        f"{cell.q_value:.2g}",
    ]


def _listing(subject: ReportedRun, changed: pd.DataFrame) -> Table:
    known = subject.tables.get("pairs", pd.DataFrame(columns=["row", "example"]))
    names = dict(zip(known["row"], known["example"], strict=True))
    rows = [
        [
            p.concept,
            names.get(p.row, f"row {p.row}"),
            *excerpts(p.before, p.after),
            _change(subject, p),
        ]
        for p in changed.head(MOST_ROWS).itertuples()
    ]
    header = ["Concept", "Example", "Without it", "With it", "Output"]
    if not any(row[2] or row[3] for row in rows):
        header, *rows = ([*row[:2], row[4]] for row in [header, *rows])
    caption = "tables/changed_pairs.csv has them in full."
    return Table(caption, header, rows, folded_under="The pairs that changed most", prose=True)
