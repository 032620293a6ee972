"""A card for each of a scan's findings, and what else was tested."""

from dataclasses import replace
from typing import Any

import numpy as np

from carscope.report.answers import output_name
from carscope.report.galleries import with_saliency
from carscope.report.parts import Picture, ReportedRun, Section, Table, Verdict, interval
from carscope.report.sections import gates
from carscope.report.sections.verdicts import changed_most
from carscope.scanning.candidates import Kind
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.testing import CONFIRMED
from carscope.studies.shared.findings import Findings
from carscope.util.wording import counted, listed

TO_CONFIRM = {
    Kind.METADATA: (
        "The model never sees this, so look for what differs in these inputs. Write that as an "
        "edit, and audit it."
    ),
    Kind.MEASURE: "Other things may go with it. Write an edit of this alone, and audit it.",
    Kind.CLUSTER: (
        "These examples were grouped by the model's own activations, so a difference in their "
        "outputs shows no cause. See what they share, write that as an edit, and audit it."
    ),
}
MORE_PAIRS = "The effect is real, but may be below the bound. Audit it on more examples."


def section(subject: ReportedRun, findings: Findings) -> Section:
    found, metrics = findings.tables["findings"], findings.metrics
    cards = [_card(subject, findings, row) for row in found.itertuples()]
    untested = findings.tables["untested"]
    blocks = [
        Table(
            "Not tested. Each breaches a max_findings gate, unless its subject is expected.",
            ["Not tested", "Subject", "Why"],
            untested[["untested", "subject", "detail"]].to_numpy().tolist(),
            prose=True,
        ),
        Table(
            "Tested on the held-out half, and not significant or too small to count. q is the "
            "share of effects this clear that would be chance.",
            ["Candidate", "Class", "Effect", "q"],
            [
                [
                    r.finding,
                    r.label,
                    interval(r.effect, r.effect_low, r.effect_high),
                    f"{r.q_value:.2g}",
                ]
                for r in findings.tables["rejected"].itertuples()
            ],
        ),
    ]
    if "gates" in findings.tables:
        judged = gates.section(subject, findings)
        cards, blocks = [*judged.verdicts, *cards], [*blocks, *judged.blocks]  # type: ignore[list-item]
    return Section(
        "What was tried",
        f"Half of the examples gave {counted(int(metrics['scan/candidates']), 'candidate')}. The "
        f"most promising {metrics['scan/tested']:.0f} were tested on the other half, with the "
        f"false discovery rate held at {subject.parameters['usage.level']:.0%} over all of them. "
        f"That took {metrics['scan/edited_examples']:,.0f} edited examples. Findings are ranked "
        "by harm: their effect, how many examples have them, and the accuracy that they cost.",
        [block for block in blocks if block.rows],
        verdicts=cards,
    )


def _card(subject: ReportedRun, findings: Findings, row: Any) -> Verdict:
    name, sign = row.finding[0].upper() + row.finding[1:], 1 if row.effect > 0 else -1
    size = interval(
        sign * row.effect, *sorted([sign * row.effect_low, sign * row.effect_high]), exact=True
    )
    output, edited = output_name(subject, row.label), bool(row.edit)
    sentence = f"{name} goes with {output} being {'higher' if sign > 0 else 'lower'} by {size}."
    grounds = (
        f"Observed differences within classes, among {counted(row.examples, 'held-out example')}."
    )
    if edited:
        sentence = f"{name} {'raises' if sign > 0 else 'lowers'} {output} by {size}."
        grounds = f"Edits of {counted(row.examples, 'held-out example')}" + (
            f", of which {row.flipped:.0%} change their prediction."
            if subject.kind.has_classes
            else "."
        )
        if abs(row.effect) < row.bound:
            sentence = f"{name} changes {row.flipped:.0%} of the predictions, in no one direction."
    known = np.isfinite(row.share)
    facts = {
        "Rests on": f"{grounds} {_chance(row.q_value)}",
        "Seen in": f"{row.share:.0%} of the examples."
        if known
        else "No example is known to have it.",
        "Accuracy": (
            f"{row.accuracy_with:.0%} where it points to the true class, and "
            f"{row.accuracy_against:.0%} where it points away"
            f"{'' if known else ', on edited examples'}."
        )
        * bool(np.isfinite(row.accuracy_with)),
        "Stands for": "The whole column, in an audit or a repair." * _is_whole_column(row),
        "Also found as": f"{listed(row.also.split('; '))}." * bool(row.also),
        "Next step": "" if row.expected else _next_step(subject, row),
    }
    badge = "expected" if row.expected else row.status
    return Verdict(
        badge,
        badge.capitalize(),
        sentence,
        facts={title: text for title, text in facts.items() if text},
        examples=None if row.expected else _examples(subject, findings, row),
        saliency=_saliency(findings, row.number),
        finding=row.number,
    )


def _chance(q_value: float) -> str:
    share = "under 0.1%" if q_value < 0.001 else f"about {q_value:.1%}"
    return f"Of findings this clear, {share} are chance."


def _next_step(subject: ReportedRun, row: Any) -> str:
    if row.status != CONFIRMED:
        return TO_CONFIRM.get(row.kind, MORE_PAIRS)
    remedy = "repair the model" if subject.repairable else "retrain on examples with it and without"
    return (
        f"If an expert would not go by this, do not ship: {remedy}. If they would, mark it as "
        "fair, and later scans will expect it."
    )


def _is_whole_column(row: Any) -> bool:
    return (
        row.kind == Kind.COLUMN
        and "present" not in EditRecipe.read(row.edit, None).whole().arguments
    )


def _examples(subject: ReportedRun, findings: Findings, row: Any) -> Picture | Table | None:
    pairs = findings.tables["finding_examples"]
    pairs = pairs[pairs["finding"] == row.finding].assign(concept=row.finding, label=row.label)
    shown = changed_most(subject, findings, pairs, row.number - 1) if len(pairs) else None
    if isinstance(shown, Picture):
        return replace(shown, name=shown.name.replace("verdicts", "finding", 1))
    if not shown or row.edit:
        return shown
    shown = replace(shown, caption="Members, each beside another example of its class.")
    if not pairs["salient"].any():
        return shown
    rows = [[*cells, words] for cells, words in zip(shown.rows, pairs["salient"], strict=False)]
    return replace(shown, header=[*shown.header, "Most salient"], rows=rows)


def _saliency(findings: Findings, number: int) -> Picture | None:
    for kind in ("image", "series"):
        start = f"{kind}/saliency/{number - 1}/"
        if stacks := [values for name, values in findings.arrays.items() if name.startswith(start)]:
            return with_saliency(
                kind,
                stacks,
                f"saliency-{number}",
                "In red, what puts members in the cluster's region",
            )
    return None
