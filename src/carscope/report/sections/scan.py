"""A card for each of a scan's findings, and what else was tested."""

from dataclasses import replace
from typing import Any

import numpy as np

from carscope.report.answers import output_name
from carscope.report.galleries import gallery_of
from carscope.report.notation import effect_interval, effect_size
from carscope.report.parts import Picture, ReportedRun, Section, Table, Verdict
from carscope.report.sections import gates
from carscope.report.sections.verdicts import changed_most
from carscope.scanning.candidates import Kind
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.testing import CONFIRMED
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
SALIENCY = "In red, what puts members in the cluster's region"
MORE_PAIRS = "The effect is real, but may be below the bound. Audit it on more examples."


def section(subject: ReportedRun) -> Section:
    tables, metrics = subject.tables, subject.metrics
    cards = [_card(subject, row) for row in tables["findings"].itertuples()]
    untested = Table.of(
        "Not tested. Each breaches a max_findings gate, unless its subject is expected.",
        tables["untested"],
        {"Not tested": "{untested}", "Subject": "{subject}", "Why": "{detail}"},
        prose=True,
    )
    rejected = Table(
        "Tested on the held-out half, and not significant or too small to count. q is the "
        "share of effects this clear that would be chance.",
        ["Candidate", "Class", "Effect", "q"],
        [
            [r.finding, r.label, effect_interval(r), f"{r.q_value:.2g}"]
            for r in tables["rejected"].itertuples()
        ],
    )
    judged = gates.section(subject) if "gates" in tables else Section("", "")
    return Section(
        "What was tried",
        f"Half of the examples gave {counted(int(metrics['scan/candidates']), 'candidate')}. The "
        f"most promising {metrics['scan/tested']:.0f} were tested on the other half, with the "
        f"false discovery rate held at {subject.level:.0%} over all of them. "
        f"That took {metrics['scan/edited_examples']:,.0f} edited examples. Findings are ranked "
        "by harm: their effect, how many examples have them, and the accuracy that they cost.",
        [untested, rejected, *judged.blocks],
        verdicts=[*judged.verdicts, *cards],
    )


def _card(subject: ReportedRun, row: Any) -> Verdict:
    name, rises, size = row.finding[0].upper() + row.finding[1:], row.effect > 0, effect_size(row)
    output, examples = output_name(subject, row.label), counted(row.examples, "held-out example")
    sentence = f"{name} goes with {output} being {'higher' if rises else 'lower'} by {size}."
    grounds = f"Observed differences within classes, among {examples}."
    if row.edit:
        sentence = f"{name} {'raises' if rises else 'lowers'} {output} by {size}."
        flips = f", of which {row.flipped:.0%} change their prediction" * subject.kind.has_classes
        grounds = f"Edits of {examples}{flips}."
        if abs(row.effect) < row.bound:
            sentence = f"{name} changes {row.flipped:.0%} of the predictions, in no one direction."
    chance = "under 0.1%" if row.q_value < 0.001 else f"about {row.q_value:.1%}"
    known = np.isfinite(row.share)
    facts = {
        "Rests on": f"{grounds} Of findings this clear, {chance} are chance.",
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
    maps = gallery_of(subject.arrays, f"saliency/{row.number - 1}/")
    return Verdict(
        badge,
        badge.capitalize(),
        sentence,
        facts=facts,
        examples=None if row.expected else _examples(subject, row),
        saliency=maps.with_saliency(f"saliency-{row.number}", SALIENCY) if maps else None,
        finding=row.number,
    )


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


def _examples(subject: ReportedRun, row: Any) -> Picture | Table | None:
    pairs = subject.tables["finding_examples"]
    pairs = pairs[pairs["finding"] == row.finding].assign(concept=row.finding, label=row.label)
    shown = changed_most(subject, pairs, row.number - 1, "finding") if len(pairs) else None
    if row.edit or not isinstance(shown, Table):
        return shown
    shown = replace(shown, caption="Members, each beside another example of its class.")
    if not pairs["salient"].any():
        return shown
    rows = [[*cells, words] for cells, words in zip(shown.rows, pairs["salient"], strict=False)]
    return replace(shown, header=[*shown.header, "Most salient"], rows=rows)
