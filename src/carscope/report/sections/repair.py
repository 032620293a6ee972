"""The proof of a repair: whether it worked, what it cost, and what else changed."""

from dataclasses import replace

import pandas as pd

from carscope.report.before_after import both_accuracies, group_blocks, percentages, verdict_card
from carscope.report.outcomes import MEASURES, repair_outcome
from carscope.report.parts import ReportedRun, Section, Table, Verdict
from carscope.report.sections.verdicts import changed_most
from carscope.studies.shared.findings import Findings
from carscope.usage.measurement import Evidence
from carscope.util.wording import listed, quoted

TITLES = "Before", "After"
METHODS = {
    "head": "The head, {layer}, was refitted, and no other weight changed.",
    "finetune": "These layers were fine-tuned: {layer}.",
    "reweighted": "A clone was fitted on rows weighted to balance each concept.",
    "resampled": "A clone was fitted on rows repeated to balance each concept.",
    "subsampled": "A clone was fitted on a sample of the rows that balances each concept.",
}


def section(subject: ReportedRun, findings: Findings) -> Section:
    tables = findings.tables
    groups, (about,) = tables["groups"], tables["repair"].itertuples()
    method = METHODS[about.method].format(layer=listed(map(quoted, about.layer.split("; "))))
    costs = [
        [MEASURES[row["measure"]], *both_accuracies(row), percentages(row, "change", "+")]
        for row in tables["costs"].to_dict("records")
    ]
    checks = [
        [f"{g.concept} {g.demand}", "Failed" if g.breached else "Passed", g.detail]
        for g in tables["gates"].itertuples()
    ]
    return Section(
        "What it cost",
        f"{method} {about.fitted:,} examples fitted it and chose its settings. Every figure of the "
        f"repair is from {about.judged:,} others, and no group has examples in both.",
        [
            Table(
                "Accuracy is on the examples as they were given, where a shortcut may help. "
                "Balanced accuracy counts every class alike, with each repaired concept and "
                "without it.",
                ["", *TITLES, "Change"],
                costs,
            ),
            *group_blocks(groups, TITLES),
            Table(
                "What a repair must meet to pass.", ["Check", "Result", "Why"], checks, prose=True
            ),
        ],
        verdicts=[_outcome(tables), *_concepts(subject, findings)],
    )


def _outcome(tables: dict[str, pd.DataFrame]) -> Verdict:
    failed = tables["gates"][tables["gates"]["breached"]]
    reasons = " ".join(
        f"{quoted(g.concept)} {g.demand}, but {g.detail}." for g in failed.itertuples()
    )
    facts = {
        MEASURES[row.measure].replace(
            " accuracy", ""
        ): f"{row.accuracy_before:.1%} before, and {row.accuracy_after:.1%} after."
        for row in tables["costs"].itertuples()
    }
    kind, badge = ("breached", "Not passed") if len(failed) else ("passed", "Passed")
    return Verdict(kind, badge, repair_outcome(tables["gates"].to_dict("records")), reasons, facts)


def _concepts(subject: ReportedRun, findings: Findings) -> list[Verdict]:
    tables, cards = findings.tables, []
    first, changed, repaired = (
        tables["verdicts_before"],
        tables["changed_pairs"],
        {*tables["gates"]["concept"]},
    )
    edited = [*first.loc[first["evidence"] == Evidence.EDITS, "concept"]]
    for before, after in zip(first.itertuples(), tables["verdicts"].itertuples(), strict=True):
        name, card = after.concept, verdict_card(subject, before, after, TITLES)
        facts = dict(card.facts)
        for own in (row for row in tables["encoding"].itertuples() if row.concept == name):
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
        for own in (row for row in tables["regions"].itertuples() if row.concept == name):
            facts["Labelled"] = (
                f"By its region at {own.layer}, which is right for {own.accuracy:.0%} of its "
                "own held-out examples."
            )
        card = replace(
            card,
            facts=facts,
            detail="It was only measured, and not repaired." * (name not in repaired),
        )
        if name in repaired and len(pairs := changed[changed["concept"] == name]):
            facts["Examples"] = "These changed the original model's output most."
            card = replace(
                card, examples=changed_most(subject, findings, pairs, edited.index(name))
            )
        cards.append(card)
    return cards
