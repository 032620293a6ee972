"""The proof of a repair: its outcome, what it cost, and what was and was not tested."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from carscope.effects.effect import Evidence
from carscope.effects.judging import NOT_USED
from carscope.report.answers import WORDS
from carscope.report.before_after import group_blocks, percentages, verdict_cards
from carscope.report.first_screen import REPAIR_BADGES
from carscope.report.notation import effect_interval, interval
from carscope.report.outcomes import MEASURES, QUALITIES, reduction_phrase
from carscope.report.parts import Columns, Figure, Picture, ReportedRun, Section, Table, Verdict
from carscope.report.sections.verdicts import by_value, changed_most
from carscope.util.wording import listed, quoted

TITLES, MOST_CLASSES = ("Before", "After"), 30
METHODS = {
    "none": "Nothing was fitted.",
    "head": "The head, {layer}, was refitted, and no other weight changed.",
    "finetune": "These layers were fine-tuned: {layer}.",
    "dropped": "A clone was fitted with the concept's columns blanked or its words deleted.",
    "averaged": (
        "The original was kept. It is never shown the concept's columns or words, and its outputs "
        "are averaged over their usual values and calibrated."
    ),
    "blended": "A clone that was fitted without them has a share in that average.",
    "randomised": "A clone was fitted on one version of each example, dealt at random.",
    "augmented": "A clone was fitted on every version of each example.",
    "reweighted": "The rows of the refit were weighted to balance each concept.",
    "resampled": "The rows of the refit were repeated to balance each concept.",
    "subsampled": "The refit took a sample of the rows that balances each concept.",
}
YARDSTICKS = {
    "refitted": "the same model, refitted where the concept tells nothing of the class",
    "corrected": "the original, less what the concept adds to its outputs",
}


def section(subject: ReportedRun) -> Section:
    tables = subject.tables
    (about,) = tables["repair"].itertuples()
    layers = listed(map(quoted, about.layer.split("; ")))
    sentences = [METHODS[part].format(layer=layers) for part in about.method.split()]
    if about.fitted:
        sentences.append(
            f"All {about.fitted:,} labelled examples fitted the delivered model. For the figures "
            f"here they were dealt into {about.folds} folds, with groups kept whole, and each was "
            "scored by the same remedy fitted on the other folds."
        )
    checks: Columns = {
        "Check": "{concept} {demand}",
        "Result": lambda check: "Failed" if check.breached else "Passed",
        "Why": "{detail}",
    }
    blocks: list[Figure | Table] = [
        Table.of("What a repair must meet to pass.", tables["gates"], checks, prose=True),
        _trials(tables["tests"]),
    ]
    if about.fitted:
        blocks += [_quality(*part) for part in tables["quality"].groupby("test", sort=False)]
        blocks += [_costs(tables["costs"]), *group_blocks(tables["groups"], TITLES, "Examples")]
    return Section("The proof", " ".join(sentences), blocks, verdicts=_concepts(subject))


def _costs(costs: pd.DataFrame) -> Table:
    return Table.of(
        "Accuracy is on the examples as they were given, where a shortcut may help. "
        "Balanced accuracy counts every class alike, with each of the concepts' values.",
        costs[costs["measure"] != "worst_group"],  # it may be another group before and after
        {
            "": lambda row: MEASURES[row.measure],
            "Before": lambda row: percentages(row, "accuracy_before"),
            "After": lambda row: percentages(row, "accuracy_after"),
            "Change": lambda row: percentages(row, "change", "+"),
        },
    )


def _trials(trials: pd.DataFrame) -> Table:
    def before(row: Any) -> str:
        figure = interval(row.effect_before, row.effect_low_before, row.effect_high_before)
        return f"{WORDS[row.verdict_before]}, {figure}"

    columns: Columns = {
        "": lambda row: f"{row.concept}, {row.test or 'on other examples'}",
        "Examples": "{examples:,}",
        "Before": before,
        "After": lambda row: f"{WORDS[row.verdict]}, {effect_interval(row)}",
    }
    return Table.of("Each test of each concept, by its largest effect.", trials, columns)


def _quality(trial: str, table: pd.DataFrame) -> Table:
    recalls = table[table["label"] != ""].nsmallest(MOST_CLASSES, "change").sort_index()
    return Table.of(
        f"{(trial or 'on the given examples').capitalize()}, edited or weighted so that the "
        "concept tells nothing of the class. A lower Brier score is better. The yardstick is "
        f"{YARDSTICKS[table['against'].iloc[0]]}.",
        pd.concat([table[table["label"] == ""], recalls]),
        {
            "": lambda row: f"Recall of {row.label}" if row.label else QUALITIES[row.measure],
            "Before": "{original:.3f}",
            "After": "{repaired:.3f}",
            "Yardstick": "{yardstick:.3f}",
            "After, less the yardstick": lambda r: interval(r.change, r.change_low, r.change_high),
        },
    )


def _concepts(subject: ReportedRun) -> list[Verdict]:
    first, changed = subject.tables["verdicts_before"], subject.tables["changed_pairs"]
    outcomes = {row["concept"]: row for row in subject.rows("outcomes")}
    skipped = {name: row for name, row in outcomes.items() if row["outcome"] == "skipped"}
    edited = [*first.loc[first["evidence"] == Evidence.EDITS, "concept"]]
    plain, cards = verdict_cards(subject, TITLES), []
    for before in first[~first["concept"].isin(skipped)].itertuples():
        name = before.concept
        card = _with_outcome(plain[name], outcomes.get(name))
        facts = {**card.facts, **_layer_facts(subject.tables, name)}
        pairs = changed[changed["concept"] == name]
        examples: Picture | Table | None = None
        if before.lowest:
            examples = by_value(subject, before, {"Before": "values_before", "After": "values"})
        elif name in outcomes and len(pairs) and before.verdict != NOT_USED:
            facts["Examples"] = "These changed the original model's output most."
            examples = changed_most(subject, pairs, edited.index(name))
        cards.append(replace(card, facts=facts, examples=examples, evidence="repair"))
    return cards + [
        Verdict(*REPAIR_BADGES["skipped"], f"{quoted(name)} was not repaired.", row["untested"])
        for name, row in skipped.items()
    ]


def _with_outcome(card: Verdict, row: dict[str, Any] | None) -> Verdict:
    if row is None:
        return replace(card, detail="It was only measured, and not repaired.")
    name, outcome, sentence = quoted(row["concept"]), row["outcome"], card.sentence
    if outcome in ("reduced", "failed"):
        sentence = f"{name} is {reduction_phrase(row) if outcome == 'reduced' else 'not removed'}."
    return Verdict(*REPAIR_BADGES[outcome], sentence, facts=card.facts)


def _layer_facts(tables: Mapping[str, pd.DataFrame], concept: str) -> dict[str, str]:
    facts = {}
    for row in (row for row in tables["encoding"].itertuples() if row.concept == concept):
        still = "Still. The model has not forgotten it, and further training could bring it back."
        facts["Encoded"] = (
            f"{still if row.encoded else 'Not detectably.'} A region at the head's input "
            f"recognises {row.accuracy_after:.0%} of held-out examples, against "
            f"{row.accuracy_before:.0%} before."
        )
    for row in (row for row in tables["regions"].itertuples() if row.concept == concept):
        facts["Labelled"] = (
            f"By its region at {row.layer}, which is right for {row.accuracy:.0%} of its "
            "own held-out examples."
        )
    return facts
