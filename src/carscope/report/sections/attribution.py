"""Saliency galleries and their correlations (the paper's Figures 6 and 15)."""

import math

import numpy as np
import pandas as pd

from carscope.report.drawing import BLUE, canvas, heatmap, picture
from carscope.report.galleries import gallery_of
from carscope.report.labelling import short
from carscope.report.notation import correlation
from carscope.report.parts import Figure, Passages, Picture, ReportedRun, Section, Table
from carscope.util.names import file_stem
from carscope.util.wording import quoted

METHODS = {"integrated_gradients": "Integrated Gradients", "gradient_shap": "GradientShap"}
BASELINES = {"zero": "a blank input", "mean": "the average example", "blur": "a blurred copy"}
VANILLA = "vanilla"
MOST_CONCEPTS, MOST_FEATURES = 8, 12  # in a figure
ROWS = 5  # examples in one picture
WEAK = 0.25  # the paper's bound on |r| with vanilla attribution
STRONG = 0.5
OPEN_TEXTS = 2  # for each concept; the rest are folded away


def section(subject: ReportedRun) -> Section:
    concepts, pairs = subject.tables["attribution"], subject.tables["attribution_pairs"]
    names = [*concepts["concept"], VANILLA]
    baseline = subject.parameters.get("attribution.baseline", "auto")
    if baseline == "auto":
        baseline = "mean" if "attribution_features" in subject.tables else "zero"
    start = BASELINES[baseline]
    count = subject.sample(concepts["examples"].iloc[0], f"{'test ' * subject.is_case}example")
    return Section(
        "Which inputs carry each concept",
        f"{METHODS[subject.parameters['attribution.method']]} shares out each concept's density at "
        f"{subject.layers[-1]} among the input's features, starting from {start}. Vanilla "
        "attribution does the same for the probability of the example's class. Both ran on "
        f"{count}.",
        [
            *_shown(subject, names),
            Figure(
                "Pearson's r between attributions, over all examples and features.",
                [_correlations(concepts, pairs, names)],
                size="single",
            ),
            Table.of(
                "Pooled r is the paper's measure. It is also near zero when a concept's map copies "
                "the vanilla map for some examples and mirrors it for others, so the median |r| "
                "within one example is beside it. Attributions should add up to the change in "
                "density; the gap is a share of that change, and more attribution.steps narrow it.",
                concepts,
                {
                    "Concept": "{concept}",
                    "Pooled r with vanilla": lambda row: correlation(row.r_vanilla),
                    "|r| within an example": lambda row: correlation(row.example_r_vanilla),
                    "Gap": "{completeness_error:.2%}",
                },
            ),
        ],
        *_finding(concepts, pairs),
    )


def _finding(concepts: pd.DataFrame, pairs: pd.DataFrame) -> tuple[str, str]:
    largest = concepts["r_vanilla"].abs().max()
    if math.isnan(largest):
        return "The attributions are constant.", "They cannot be compared."
    within = concepts["example_r_vanilla"]
    if largest >= WEAK:
        closest = concepts.loc[concepts["r_vanilla"].abs().idxmax(), "concept"]
        headline = f"Saliency for {quoted(closest)} overlaps the usual class saliency."
    elif within.max() >= STRONG:
        headline = "Concept saliency differs from class saliency overall, but shares its patterns."
    else:
        headline = "Concept saliency differs from the usual class saliency."
    medians = [*dict.fromkeys(map(correlation, (within.min(), within.max())))]
    detail = (
        f"Pooled over examples, their |r| is {'at most ' * (len(concepts) > 1)}"
        f"{correlation(largest)}. Within one example, its median is {' to '.join(medians)}"
        f"{', by concept' * (len(medians) > 1)}."
    )
    if (pairs["r"] > 0).any():
        pair = pairs.loc[pairs["r"].idxmax()]
        detail += (
            f" The most alike concepts are {quoted(pair['concept'])} and "
            f"{quoted(pair['other_concept'])} (r = {correlation(pair['r'])})."
        )
    return headline, detail


def _correlations(concepts: pd.DataFrame, pairs: pd.DataFrame, names: list[str]) -> Picture:
    grid = np.full((len(names), len(names)), np.nan)
    for pair in pairs.itertuples():
        grid[names.index(pair.other_concept), names.index(pair.concept)] = pair.r
    grid[-1, :-1] = concepts["r_vanilla"]
    shown = pd.DataFrame(grid, names, names).iloc[1:, :-1].iloc[-MOST_CONCEPTS:, -MOST_CONCEPTS:]
    figure, axes = canvas(5.2, 0.7 + 0.45 * len(shown))
    heatmap(axes, shown, signed=True)
    return picture(figure, "attribution-correlations", "Correlation of each pair of attributions")


def _shown(subject: ReportedRun, names: list[str]) -> list[Figure | Passages]:
    """Show the attributions themselves, in the form that suits the input."""
    if (features := subject.tables.get("attribution_features")) is not None:
        by_concept = list(features.groupby("concept", sort=False))[:MOST_CONCEPTS]
        titles = short([concept for concept, _ in by_concept], 30)
        bars = [_bars(n, concept, titles[n], rows) for n, (concept, rows) in enumerate(by_concept)]
        return [Figure("The features with the largest attributions, by their mean size.", bars)]
    if len(tokens := subject.tables.get("attribution_tokens", pd.DataFrame())):
        sizes = tokens["share"].abs().groupby([tokens["concept"], tokens["place"]])
        tokens = tokens.assign(weight=(tokens["share"] / sizes.transform("max")).fillna(0))
        texts = {
            concept: [t[["token", "weight"]].to_numpy().tolist() for _, t in rows.groupby("place")]
            for concept, rows in tokens.groupby("concept", sort=False)
        }
        caption = "Red tokens push towards the concept and blue away, on each text's own scale."
        first = {concept: each[:OPEN_TEXTS] for concept, each in texts.items()}
        rest = {concept: each[OPEN_TEXTS:] for concept, each in texts.items() if each[OPEN_TEXTS:]}
        return [Passages(caption, first), Passages(caption, rest, "More texts")]
    if not (gallery := gallery_of(subject.arrays)):
        return []
    labels = [subject.classes[label] for label in subject.arrays["labels"]]
    kept = [*range(min(len(names), MOST_CONCEPTS + 1)), len(names)]
    stacks = [gallery.stacks[str(place)][kept] for place in range(len(labels))]
    shown = [names[place - 1] for place in kept[1:]]
    parts = [slice(start, start + ROWS) for start in range(0, len(labels), ROWS)]
    pictures = [gallery.saliencies(stacks[p], labels[p], shown, n) for n, p in enumerate(parts, 1)]
    caption = (
        "Red features push an example towards the concept (for vanilla, its class) and blue ones "
        "away. The examples are drawn at random, with the classes in turn. Each map has its own "
        "scale, so compare patterns and not strengths."
    )
    if gallery.is_wide or len(shown) > 5:
        return [Figure(caption, pictures, "wide")]
    return [Figure(caption, pictures, "medium" if len(pictures) > 1 else "single")]


def _bars(position: int, concept: str, title: str, rows: pd.DataFrame) -> Picture:
    largest = rows.assign(label=short(rows["feature"], 24)).nlargest(MOST_FEATURES, "size")[::-1]
    figure, axes = canvas(4.2, 0.8 + 0.19 * len(largest), title)
    axes.barh(range(len(largest)), largest["size"], color=BLUE, tick_label=largest["label"])
    axes.locator_params(axis="x", nbins=4)
    name = f"attribution-features-{file_stem(position, concept)}"
    return picture(figure, name, f"The features that carry {concept}")
