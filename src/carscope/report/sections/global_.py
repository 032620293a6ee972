"""The class-by-concept map beside the truth (the paper's Table 1, Figures 5 and 13)."""

import numpy as np
import pandas as pd

from carscope.report.charts import class_maps, class_table, shown_cells
from carscope.report.drawing import BLUE, GREY, ORANGE, canvas, name_ticks, picture
from carscope.report.labelling import short
from carscope.report.notation import correlation
from carscope.report.parts import Figure, Picture, ReportedRun, Section, Table
from carscope.util.names import file_stem
from carscope.util.wording import counted, listed, quoted

COLUMNS = {"truth": "Truth", "tcar": "TCAR", "tcav": "TCAV"}
COLOURS = {"truth": GREY, "tcar": BLUE, "tcav": ORANGE}
MOST_BARS, MOST_ROWS = 8, 25_000
FEWEST, CLEAR_LEAD = 10, 0.25  # for naming a class in the findings
SCORES = {"r_tcar": "TCAR", "r_tcav": "TCAV", "r_tcav_logit": "TCAV on logits"}


def section(subject: ReportedRun) -> Section:
    layer, agreement = subject.layers[-1], subject.tables.get("global_agreement")
    every = subject.tables["global"]
    every = every[every["layer"] == layer]
    cells = shown_cells(every, "tcar")
    columns = [column for column in COLUMNS if cells[column].notna().any()]
    by_class = [
        _bars(rows, position, label, columns)
        for position, (label, rows) in enumerate(cells.groupby("label", sort=False))
        if len(rows) <= MOST_BARS
    ]
    ranked = every.sort_values("tcar", ascending=False, kind="stable")
    listed_cells = cells if len(cells) == len(every) else ranked.head(MOST_ROWS)
    order = "" if len(cells) == len(every) else ", highest TCAR first"
    if len(listed_cells) < len(every):
        order += f": {MOST_ROWS:,} of the {len(every):,} in tables/global.csv"
    blocks: list[Figure | Table] = [
        class_maps(
            every, COLUMNS, "global", f" at {layer}, for the first draw of the concept sets"
        ),
        *([] if agreement is None else [_agreement(agreement, every["truth"].count())]),
        Figure(f"The same scores at {layer}.", by_class, "small", "Class by class"),
        class_table(
            f"The scores at {layer}{order}. A class with few examples has unsteady ones.",
            listed_cells,
            {column: COLUMNS[column] for column in columns},
        ),
    ]
    kind = "test " if subject.is_case else ""
    introduction = (
        f"TCAR is the share of a class's {kind}examples that fall inside a concept's region. TCAV "
        "is the share whose class probability rises along the concept's vector."
    )
    sampled = every.drop_duplicates("label")
    if 0 < (count := sampled["tcav_examples"].sum()) < sampled["examples"].sum():
        introduction += (
            f" TCAV is for a subset: {count:,} examples, from {sampled['tcav'].count():,} of the "
            f"{len(sampled):,} classes."
        )
    if "truth" in columns:
        introduction += " The truth is the share that have the concept."
        if unknown := [*every.loc[every["truth"].isna(), "concept"].unique()]:
            introduction += (
                f" It is blank for {listed(map(quoted, unknown))} where nothing says which "
                "examples have it."
            )
    if not subject.kind.has_classes:
        introduction += " For a regression, each output stands for a class of all the examples."
    elif not subject.model.get("labelled", True):
        introduction += " There are no labels, so an example's class is the one predicted."
    if agreement is None:
        finding = _strongest(every)
    else:
        finding = _finding(every, agreement[agreement["layer"] == layer], subject)
    return Section("Which classes go with which concepts", introduction, blocks, *finding)


def _agreement(agreement: pd.DataFrame, cells: int) -> Table:
    draws = agreement["repeat"].nunique()
    ranges = f" In brackets: lowest and highest over {counted(draws, 'draw')}." if draws > 1 else ""
    return Table(
        f"Pearson's r with the truth, over all {cells} cells, for the first draw.{ranges}",
        ["Layer", *SCORES.values()],
        [
            [name, *(_with_range(rows[score]) for score in SCORES)]
            for name, rows in agreement.groupby("layer", sort=False)
        ],
    )


def _strongest(cells: pd.DataFrame) -> tuple[str, str]:
    """Name the class that stands out most from the others, among those large enough to say."""
    totals = cells.assign(inside=cells["tcar"] * cells["examples"]).groupby("concept")
    rest = totals["examples"].transform("sum") - cells["examples"]
    elsewhere = (totals["inside"].transform("sum") - cells["tcar"] * cells["examples"]) / rest
    lead = (cells["tcar"] - elsewhere)[(cells["examples"] >= FEWEST) & (rest >= FEWEST)]
    if lead.empty:
        return "", ""
    best = cells.loc[lead.idxmax()]
    pair = quoted(best["concept"]), quoted(best["label"])
    headline = f"{pair[0]} goes most with class {pair[1]}."
    return (
        headline if lead.max() >= CLEAR_LEAD else "No class stands out for any concept.",
        f"The widest gap is for {pair[0]}, whose region holds {best['tcar']:.0%} of the "
        f"{best['examples']:,} examples of {pair[1]}, and {elsewhere[lead.idxmax()]:.0%} of "
        "the others.",
    )


def _with_range(by_draw: pd.Series) -> str:
    first = correlation(by_draw.iloc[0])
    if by_draw.count() < 2:
        return first
    return f"{first} ({correlation(by_draw.min())}\xa0to {correlation(by_draw.max())})"


def _finding(cells: pd.DataFrame, agreement: pd.DataFrame, subject: ReportedRun) -> tuple[str, str]:
    r_tcar, r_tcav = agreement["r_tcar"].iloc[0], agreement["r_tcav"]
    worst = cells.loc[(cells["tcar"] - cells["truth"]).abs().idxmax()]
    r = correlation(r_tcar)
    headline = f"Regions match classes to their true concepts with r = {r}."
    if np.isnan(r_tcar):
        headline = (
            "The regions give every class the same scores, so they cannot be compared with the "
            "truth."
        )
    elif r_tcar < 0.7:
        headline = f"Class scores follow the truth only loosely, with r = {r}."
    ends = f"{correlation(r_tcav.min())} to {correlation(r_tcav.max())}"
    spread = f" ({ends} over {len(r_tcav)} draws)" if r_tcav.count() > 1 else ""
    controls = listed(
        f"{correlation(subject.metrics[name])} {words}"
        for kind, words in {"raw": "on raw inputs", "random": "with random weights"}.items()
        if (name := f"control/{kind}/r_tcar") in subject.metrics
    )
    return (
        headline,
        (f"The controls reach {controls}. " if controls else "")
        + f"TCAV's r is {correlation(r_tcav.iloc[0])}{spread}. TCAR is furthest off for class "
        f"{quoted(worst['label'])} and {quoted(worst['concept'])}: {worst['tcar']:.2f}, where the "
        f"truth is {worst['truth']:.2f}.",
    )


def _bars(rows: pd.DataFrame, position: int, label: str, columns: list[str]) -> Picture:
    figure, axes = canvas(3.1, 2.1, f"Class {short([label], 24)[0]}")
    across = np.arange(len(rows))
    for place, column in enumerate(columns):
        shift = 0.26 * (place - (len(columns) - 1) / 2)
        title, colour = COLUMNS[column], COLOURS[column]
        # The edge keeps a zero visible.
        axes.bar(across + shift, rows[column], 0.23, color=colour, edgecolor=colour, label=title)
    name_ticks(axes, rows["concept"], fontsize=7.5)
    axes.set(ylim=(-0.03, 1.02), yticks=[0, 0.5, 1])
    figure.legend(loc="outside lower center", ncols=3, fontsize=8, handlelength=1)
    name = f"global-class-{file_stem(position, label)}"
    return picture(figure, name, f"The scores of each concept for class {label}")
