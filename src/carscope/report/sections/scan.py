"""A card for each of a scan's findings, and what else was tested."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from carscope.report.answers import output_name
from carscope.report.galleries import gallery_of
from carscope.report.labelling import short
from carscope.report.notation import effect_interval, effect_size, interval, number
from carscope.report.outcomes import error_phrase
from carscope.report.parts import Picture, ReportedRun, Section, Table, Verdict
from carscope.report.sections import gates
from carscope.report.sections.verdicts import changed_most
from carscope.scanning.candidates import SURROUNDINGS, Kind
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.testing import CONFIRMED
from carscope.util.wording import counted, listed, quoted

STATUSES = {"confirmed": "Confirmed by an edit.", "suspected": "Suspected, and not proved."}
BADGES = {"suspect": "Suspect", "relied_on": "Relied on", "fragile": "Fragile"}
TO_CONFIRM = {
    Kind.PROXY: (
        "See the table of protected attributes. Decide whether the proxies are fair grounds here. "
        "If not, repair it, which evens out the outputs within each class."
    ),
    Kind.METADATA: (
        "The model never sees this, so look for what differs in these inputs. Write that as an "
        "edit, and audit it."
    ),
    Kind.OBJECT: "See what else its members share. Audit that, or test on images from elsewhere.",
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
    rejected = Table.of(
        "Tested on the held-out half, and no finding. Harmless means that the whole interval is "
        "below the bound. q is the share of effects this clear that would be chance.",
        tables["rejected"],
        {
            "Candidate": "{finding}",
            "Outcome": lambda row: "Harmless" if row.harmless else "Not shown",
            "Class": "{label}",
            "Effect": effect_interval,
            "q": "{q_value:.2g}",
        },
    )
    judged = gates.section(subject) if "gates" in tables else Section("", "")
    return Section(
        "What was tried",
        f"Half of the examples gave {counted(int(metrics['scan/candidates']), 'candidate')}. The "
        f"most promising {metrics['scan/tested']:.0f} were tested on the other half, with the "
        f"false discovery rate held at {subject.level:.0%} over all of them. "
        f"That took {metrics['scan/edited_examples']:,.0f} edited examples. Findings are ranked "
        "by role, and then by harm: their effect, "
        "how many examples have them, and the accuracy that they cost.",
        [_weak_spots(subject), *_protected(subject), untested, rejected, *judged.blocks],
        verdicts=[*judged.verdicts, *cards],
    )


def _weak_spots(subject: ReportedRun) -> Table:
    return Table.of(
        "Slices on which the model is clearly worse, on the held-out half. Those with the largest "
        "share of the errors come first.",
        subject.tables["weak_spots"],
        {
            "Where": lambda row: row.weak_spot + " (expected)" * row.expected,
            "The model": lambda row: error_phrase(row._asdict()),
            "Gap": lambda row: interval(row.gap, row.gap_low, row.gap_high),
            "Examples": "{examples:,}",
            "Also found as": "{also}",
        },
        prose=True,
        title="Weak spots",
    )


def _protected(subject: ReportedRun) -> list[Table]:
    table = subject.tables["protected"]

    def figure(name: str) -> Callable[[Any], str]:
        def cell(row: Any) -> str:
            values = [getattr(row, name + end) for end in ("", "_low", "_high")]
            return "" if np.isnan(values[0]) else interval(*values)

        return cell

    who: dict[str, Any] = {
        "Attribute": "{attribute}: {value} against {reference}",
        "Output": lambda row: output_name(subject, row.label),
    }
    effects = {
        "Gap": figure("gap"),
        "Direct": figure("direct"),
        "Through proxies": figure("indirect"),
    }
    errors = {"Mean error": figure("error_gap")}
    if subject.kind.has_classes:
        errors = {
            f"False {side}s": figure(f"false_{side}_gap") for side in ("positive", "negative")
        }
    has_errors = (
        table[["error_gap", "false_positive_gap", "false_negative_gap"]].notna().any(axis=1)
    )
    return [
        Table.of(
            "The gap in the output is between held-out examples with the same label. The direct "
            "effect is that of editing the attribute alone, if it is an input. The rest comes "
            "through other inputs, and the proxies are those that carry most of it.",
            table,
            who | effects | {"Proxies": "{proxies}"},
            prose=True,
            title="Protected attributes",
        ),
        Table.of(
            "The gaps in the errors. Each interval holds by itself.",
            table[has_errors],
            who | errors,
        ),
    ]


def _card(subject: ReportedRun, row: Any) -> Verdict:
    name, rises, size = row.finding[0].upper() + row.finding[1:], row.effect > 0, effect_size(row)
    output, examples = output_name(subject, row.label), counted(row.examples, "held-out example")
    sentence = f"{name} goes with {output} being {'higher' if rises else 'lower'} by {size}."
    grounds = f"Observed differences within classes, among {examples}."
    if row.edit:
        verb = ("raise" if rises else "lower") + "s" * (not row.finding.startswith(SURROUNDINGS))
        sentence = f"{name} {verb} {output} by {size}."
        flips = f", of which {row.flipped:.0%} change their prediction"
        grounds = (
            f"Edits of {examples}{flips * bool(subject.kind.has_classes and row.flipped >= 0)}."
        )
        if row.to_value:
            new, old = quoted(row.to_value), quoted(row.from_value)
            change = f"{new} in place of {old}"
            if row.kind != Kind.FAMILY:
                change = f"taking it from examples of {new}, and not of {old},"
            sentence = f"{name}: {change} {verb} {output} by {size}."
        if abs(row.effect) < row.bound:
            sentence = f"{name} changes {row.flipped:.0%} of the predictions, in no one direction."
    chance = "under 0.1%" if row.q_value < 0.001 else f"about {row.q_value:.1%}"
    known = np.isfinite(row.share)
    facts = {
        "Why": row.why,
        "Rests on": f"{grounds} Of findings this clear, {chance} are chance.",
        "Status": STATUSES[row.status],
        "Limit": row.caveat,
        "Seen in": f"{row.share:.0%} of the examples." * bool(known),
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
    look = {"suspect": row.status, "relied_on": "passed", "fragile": "suspected"}[row.role]
    return Verdict(
        "expected" if row.expected else look,
        "Expected" if row.expected else BADGES[row.role],
        sentence,
        facts=facts,
        examples=None if row.expected else _by_term(subject, row) or _examples(subject, row),
        saliency=_where(subject, row.number),
        finding=row.number,
    )


def _next_step(subject: ReportedRun, row: Any) -> str:
    if row.status != CONFIRMED:
        return MORE_PAIRS if row.edit else TO_CONFIRM[row.kind]
    remedy = "repair the model" if subject.repairable else "retrain on examples with it and without"
    steps = {
        "suspect": f"If that reason holds, do not ship: {remedy}. If not, mark it as fair.",
        "relied_on": f"Nothing, unless an expert would not go by this. Then {remedy}.",
        "fragile": f"If new examples could have it, {remedy}.",
    }
    return steps[row.role]


def _where(subject: ReportedRun, number: int) -> Picture | None:
    """Draw where in its members a cluster or a region is."""
    if members := gallery_of(subject.arrays, f"outlined/{number - 1}/"):
        rows = {"Members": [stack[0] for stack in members.stacks.values()]}
        return members.strip(rows, "Where the region lies", f"members-{number}", scale=1.7)
    maps = gallery_of(subject.arrays, f"saliency/{number - 1}/")
    return maps.with_saliency(f"saliency-{number}", SALIENCY) if maps else None


def _by_term(subject: ReportedRun, row: Any) -> Table | None:
    values = subject.tables["values"]
    if (values := values[values["concept"] == row.finding]).empty:
        return None
    texts = counted(values["examples"].iloc[0], "held-out text")
    return Table.of(
        f"{output_name(subject, row.label)} with each term in the same {texts}. The intervals "
        "hold together.",
        values,
        {
            "Term": "{value}",
            "Mean": lambda term: number(term.mean),
            "Less the average": effect_interval,
        },
    )


def _is_whole_column(row: Any) -> bool:
    return row.kind == Kind.COLUMN and "present" not in EditRecipe.read(row.edit).whole().arguments


def _examples(subject: ReportedRun, row: Any) -> Picture | Table | None:
    pairs = subject.tables["finding_examples"]
    pairs = pairs[pairs["finding"] == row.finding].assign(concept=row.finding, label=row.label)
    sides = short([row.from_value, row.to_value], 12) if row.to_value else ["without", "with"]
    sides = ["placebo", "with"] if row.edit and row.kind in (Kind.OBJECT, Kind.REGION) else sides
    shown = (
        changed_most(subject, pairs, row.number - 1, "finding", sides=sides) if len(pairs) else None
    )
    if row.edit or not isinstance(shown, Table):
        return shown
    shown = replace(shown, caption="Members, each beside another example of its class.")
    if not pairs["salient"].any():
        return shown
    rows = [[*cells, words] for cells, words in zip(shown.rows, pairs["salient"], strict=False)]
    return replace(shown, header=[*shown.header, "Most salient"], rows=rows)
