"""The proof of a repair: its outcome, what it cost, and what was and was not tested."""

from dataclasses import replace
from typing import Any

import pandas as pd

from carscope.effects.effect import Evidence
from carscope.effects.judging import NOT_USED
from carscope.report.answers import WORDS
from carscope.report.before_after import both_accuracies, group_blocks, percentages, verdict_card
from carscope.report.first_screen import REPAIR_BADGES
from carscope.report.outcomes import MEASURES, QUALITIES, reduction_phrase
from carscope.report.parts import ReportedRun, Section, Table, Verdict, interval
from carscope.report.sections.verdicts import by_value, changed_most
from carscope.studies.shared.findings import Findings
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


def section(subject: ReportedRun, findings: Findings) -> Section:
    tables = findings.tables
    (about,) = tables["repair"].itertuples()
    layers = listed(map(quoted, about.layer.split("; ")))
    sentences = [METHODS[part].format(layer=layers) for part in about.method.split()]
    if about.fitted:
        sentences.append(
            f"All {about.fitted:,} labelled examples fitted the delivered model. For the figures "
            f"here they were dealt into {about.folds} folds, with groups kept whole, and each was "
            "scored by the same remedy fitted on the other folds."
        )
    costs = [
        [MEASURES[row["measure"]], *both_accuracies(row), percentages(row, "change", "+")]
        for row in tables["costs"].to_dict("records")
        if row["measure"] != "worst_group"  # it may be another group before and after
    ]
    checks = [
        [f"{g.concept} {g.demand}", "Failed" if g.breached else "Passed", g.detail]
        for g in tables["gates"].itertuples()
    ]
    blocks = [
        Table("What a repair must meet to pass.", ["Check", "Result", "Why"], checks, prose=True),
        _trials(tables["tests"]),
    ]
    compared = [
        *(_quality(*part) for part in tables["quality"].groupby("test", sort=False)),
        Table(
            "Accuracy is on the examples as they were given, where a shortcut may help. "
            "Balanced accuracy counts every class alike, with each of the concepts' values.",
            ["", *TITLES, "Change"],
            costs,
        ),
        *group_blocks(tables["groups"], TITLES),
    ]
    return Section(
        "The proof",
        " ".join(sentences),
        [*blocks, *compared * bool(about.fitted)],
        verdicts=_concepts(subject, findings),
    )


def _trials(trials: pd.DataFrame) -> Table:
    def effect(row: dict[str, Any], when: str) -> str:
        figure = interval(*(row[f"effect{end}{when}"] for end in ("", "_low", "_high")))
        return f"{WORDS[row[f'verdict{when}']]}, {figure}"

    rows = [
        [
            f"{row['concept']}, {row['test'] or 'on other examples'}",
            f"{row['examples']:,}",
            effect(row, "_before"),
            effect(row, ""),
        ]
        for row in trials.to_dict("records")
    ]
    return Table(
        "Each test of each concept, by its largest effect.", ["", "Examples", *TITLES], rows
    )


def _quality(trial: str, table: pd.DataFrame) -> Table:
    recalls = table[table["label"] != ""].nsmallest(MOST_CLASSES, "change").sort_index()
    rows = [
        [
            f"Recall of {row.label}" if row.label else QUALITIES[row.measure],
            *(f"{value:.3f}" for value in (row.original, row.repaired, row.yardstick)),
            interval(row.change, row.change_low, row.change_high),
        ]
        for row in pd.concat([table[table["label"] == ""], recalls]).itertuples()
    ]
    return Table(
        f"{(trial or 'on the given examples').capitalize()}, edited or weighted so that the "
        "concept tells nothing of the class. A lower Brier score is better. The yardstick is "
        f"{YARDSTICKS[table['against'].iloc[0]]}.",
        ["", *TITLES, "Yardstick", "After, less the yardstick"],
        rows,
    )


def _concepts(subject: ReportedRun, findings: Findings) -> list[Verdict]:
    tables, cards = findings.tables, []
    first, changed = tables["verdicts_before"], tables["changed_pairs"]
    outcomes = {row["concept"]: row for row in tables["outcomes"].to_dict("records")}
    edited = [*first.loc[first["evidence"] == Evidence.EDITS, "concept"]]
    for before, after in zip(first.itertuples(), tables["verdicts"].itertuples(), strict=True):
        name, card = after.concept, verdict_card(subject, before, after, TITLES)
        card = replace(card, evidence="repair")
        facts, pairs = dict(card.facts), changed[changed["concept"] == name]
        if name not in outcomes:
            card = replace(card, detail="It was only measured, and not repaired.")
        elif (outcome := outcomes[name]["outcome"]) == "skipped":
            continue
        else:
            kind, badge = REPAIR_BADGES[outcome]
            card = replace(card, kind=kind, badge=badge)
            if outcome in ("reduced", "failed"):
                ending = reduction_phrase(outcomes[name]) if outcome == "reduced" else "not removed"
                card = replace(card, sentence=f"{quoted(name)} is {ending}.")
        facts |= _layer_facts(tables, name)
        if before.lowest:
            values = dict(zip(TITLES, (tables["values_before"], tables["values"]), strict=True))
            card = replace(card, examples=by_value(subject, before, values))
        elif name in outcomes and len(pairs) and before.verdict != NOT_USED:
            facts["Examples"] = "These changed the original model's output most."
            card = replace(
                card, examples=changed_most(subject, findings, pairs, edited.index(name))
            )
        cards.append(replace(card, facts=facts))
    skipped = [name for name, row in outcomes.items() if row["outcome"] == "skipped"]
    return cards + [
        Verdict(
            *REPAIR_BADGES["skipped"],
            f"{quoted(name)} was not repaired.",
            outcomes[name]["untested"],
        )
        for name in skipped
    ]


def _layer_facts(tables: dict[str, pd.DataFrame], concept: str) -> dict[str, str]:
    facts = {}
    for own in (row for row in tables["encoding"].itertuples() if row.concept == concept):
        score = (
            f"A region at the head's input recognises {own.accuracy_after:.0%} of held-out "
            f"examples, against {own.accuracy_before:.0%} before."
        )
        answer = (
            "Still. The model has not forgotten it, and further training could bring it back."
            if own.encoded
            else "Not detectably."
        )
        facts["Encoded"] = f"{answer} {score}"
    for own in (row for row in tables["regions"].itertuples() if row.concept == concept):
        facts["Labelled"] = (
            f"By its region at {own.layer}, which is right for {own.accuracy:.0%} of its "
            "own held-out examples."
        )
    return facts
