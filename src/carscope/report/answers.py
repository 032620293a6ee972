"""For each concept, the answer, its grounds and the next step."""

from typing import Any

import numpy as np
import pandas as pd

from carscope.effects.effect import DEFAULT_BOUND, Basis, Evidence
from carscope.effects.judging import CANNOT_TELL, NOT_USED, RARE, USED
from carscope.report.notation import effect_interval, effect_size, number
from carscope.report.parts import ReportedRun, Verdict
from carscope.util.wording import counted, factor, listed, quoted, times_as_likely

WORDS = {USED: "Used", CANNOT_TELL: "Cannot tell", NOT_USED: "Not used"}
STATES = {NOT_USED: "not used", CANNOT_TELL: "undecided", USED: "used"}  # from best to worst
NEXT_STEPS = {
    Basis.PROXIES: (
        "Audit those columns with carscope.edits.column. Leaving the concept out of the inputs "
        "has not kept it out of the output."
    ),
    Basis.FEW_GROUPS: "Add examples from other groups. More from the same ones would help little.",
    Basis.NO_DIRECTION: "Give the concept as an edit, which counts the predictions that flip.",
    Basis.LABEL_ROLE: (
        "Set causes_label to say whether the concept changes the true label, or give it as an edit."
    ),
    Basis.OTHER_CONCEPT: (
        "Add examples that have one concept without the other, or give it as an edit."
    ),
    Basis.RIVAL: "Audit that as a concept too, scan the model, or give this one as an edit.",
    Basis.UNLABELLED: "Give the concept's examples their labels, or give it as an edit.",
    Basis.OVERLAP: "Add examples with the concept from every class, or give it as an edit.",
}


def answer(subject: ReportedRun, row: Any, cell: Any) -> Verdict:
    """Write a concept's card, from its ``row`` of the verdicts and its ``cell`` of the effects."""
    facts = {
        "Rare classes": _rare_classes(subject, row),
        "Rests on": _grounds(row),
        "Assumed": _assumptions(row),
        "Decisions": _decisions(subject, row, cell),
        "Layers": _layers(subject, row),
        "Next step": _next_step(row, subject.repairable),
    }
    sentence = f"{quoted(row.concept)} {_outcome(subject, row, cell)}."
    return Verdict(row.verdict, WORDS[row.verdict], sentence, facts=facts)


def change_sentence(concept: str, was: str, now: str) -> str:
    change = "is still" if was == now else f"was {STATES[was]}, and is now"
    return f"{quoted(concept)} {change} {STATES[now]}."


def cells_of(table: pd.DataFrame, verdict: Any) -> pd.DataFrame:
    """Select a table's rows for the concept and the class of a verdict."""
    return table[(table["concept"] == verdict.concept) & (table["label"] == verdict.label)]


def output_name(subject: ReportedRun, label: str) -> str:
    if subject.kind.has_classes:
        return f"P({label})"
    return "the output" if label == "output" else quoted(label)


def _outcome(subject: ReportedRun, row: Any, cell: Any) -> str:
    output, figure = output_name(subject, row.label), effect_interval(row)
    if row.basis == Basis.FLIPS:
        return f"is used: {row.reason}"
    if row.verdict == USED and row.lowest:
        return f"moves {output} by {figure}, from {quoted(row.lowest)} to {quoted(row.highest)}"
    if row.verdict == USED:
        verb = "raises" if row.effect > 0 else "lowers"
        ratio = times_as_likely(row._asdict())
        proxies = ", through proxies" if row.basis == Basis.PROXIES else ""
        return f"{verb} {output} by {effect_size(row)}{ratio}{proxies}"
    if row.basis == Basis.SMALL:
        bound = number(cell.bound)
        return f"has a real but small effect: {figure} on {output}, where {bound} would count"
    if row.verdict == NOT_USED:
        return f"barely changes the output: {output} most, by {figure}"
    if row.basis in (Basis.TOO_FEW, Basis.FEW_GROUPS):
        return f"may or may not be used: {row.reason}. So far, {output} changes by {figure}"
    return f"may or may not be used: {row.reason}"


def _rare_classes(subject: ReportedRun, row: Any) -> str:
    """Name the rare classes that a concept moves, besides the verdict's, with their ratios."""
    if not subject.kind.has_classes or len(subject.classes) <= 2:
        return ""
    cells = subject.tables["effects"]
    cells = cells[(cells["concept"] == row.concept) & (cells["label"] != row.label)]
    rare = cells[(cells["verdict"] == USED) & (cells["bound"] < DEFAULT_BOUND)]
    rare = rare[rare["ratio"].between(1e-9, 1e9) & (rare["mean_without"] < RARE)]
    ranked = rare.loc[np.log(rare["ratio"]).abs().sort_values(ascending=False).index]
    names = [f"{output_name(subject, c.label)} by {factor(c.ratio)}" for c in ranked.itertuples()]
    return f"It also multiplies {listed(names)}." if names else ""


def _grounds(row: Any) -> str:
    if row.evidence == Evidence.EDITS and row.lowest:
        return f"Edits: {counted(row.examples, 'example')}, each with every value in turn."
    if row.evidence != Evidence.OBSERVED:
        return f"Edits: {counted(row.examples, 'pair')} of inputs, without the concept and with it."
    count = counted(row.examples, "example")
    sentences = [f"Observed differences among {count}, which were not edited."]
    if row.basis == Basis.PROXIES:
        sentences.append("The concept is not an input of the model.")
    if row.columns and row.verdict != NOT_USED:
        sentences.append(f"The difference is carried by {listed(row.columns.split('; '))}.")
    return " ".join(sentences)


def _assumptions(row: Any) -> str:
    if not row.assumed:
        return ""
    sentences = [row.assumed]
    if np.isfinite(row.other_effect):
        effect = number(row.other_effect)
        sentences.append(f"With the opposite assumption about the label, the effect is {effect}.")
    if row.verdict == USED and row.basis != Basis.FLIPS and np.isfinite(row.robustness):
        sentences.append(
            f"To explain it away, something unseen would have to account for {row.robustness:.0%} "
            "of the remaining variance of both the concept and the output."
        )
    return " ".join(sentences)


def _decisions(subject: ReportedRun, row: Any, cell: Any) -> str:
    if not subject.kind.has_classes:
        return ""
    if row.evidence != Evidence.OBSERVED:
        accuracy = f" Accuracy goes from {row.accuracy_without:.1%} to {row.accuracy_with:.1%}."
        return (
            f"{round(row.flipped * row.examples):,} of {row.examples:,} change, which is "
            f"{row.flipped:.0%} ({row.flipped_low:.0%} to {row.flipped_high:.0%})"
            f"{', between the two values that change most' * bool(row.lowest)}."
            f"{accuracy if row.flipped and np.isfinite(row.accuracy_with) else ''}"
        )
    if row.verdict == CANNOT_TELL:
        return ""
    return (
        f"On balance, about {abs(100 * cell.net_flipped):.0f} in 100 "
        f"{'more' if cell.net_flipped >= 0 else 'fewer'} "
        f"are called {quoted(row.label)}. Only edits can count all that change."
    )


def _layers(subject: ReportedRun, row: Any) -> str:
    sentences, tests = [], subject.tables.get("significance")
    if tests is not None and row.concept in {*tests["concept"]}:
        kind = "car" if "car" in set(tests["probe"]) else tests["probe"].iloc[0]
        tests = tests[(tests["concept"] == row.concept) & (tests["probe"] == kind)]
        layers = [n for n in subject.layers if n in {*tests.loc[tests["significant"], "layer"]}]
        onwards = len(layers) > 1 and layers == subject.layers[-len(layers) :]
        where = f"from layer {layers[0]} onwards" if onwards else f"at {_named(layers)}"
        if "scales" in subject.model:
            outcome = "recognises" if layers else "was not shown to recognise"
            return f"None can be read. A region {outcome} the concept in the inputs."
        sentences.append(f"Encoded {where}." if layers else "Not found at any probed layer.")
    if "usage" in subject.tables and row.verdict == USED and row.basis != Basis.FLIPS:
        cells = cells_of(subject.tables["usage"], row)
        carried = cells[cells["verdict"] == USED].set_index("layer")["effect"]
        shares = (carried / row.effect).round(2)
        parts = [str(n) if s == 1 else f"{n} ({s:.0%} of it)" for n, s in shares.items()]
        bypassed = "The effect goes round the probed layers."
        sentences.append(f"Carried through {_named(parts)}." if parts else bypassed)
    return " ".join(sentences)


def _named(layers: list[str]) -> str:
    return f"layer{'s' * (len(layers) > 1)} {listed(layers)}"


def _next_step(row: Any, repairable: bool) -> str:
    edited = row.evidence != Evidence.OBSERVED
    if row.basis in NEXT_STEPS:
        return NEXT_STEPS[row.basis]
    if row.basis == Basis.TOO_FEW:
        more = (
            "pairs" if edited else "examples, or give the concept as an edit, which needs far fewer"
        )
        return f"Audit about {row.needed:,.0f} {more}."
    if row.verdict == USED and edited:
        remedy = "retrain on examples both with and without it, and audit again"
        remedy = "remove it with carscope repair" if repairable else remedy
        return f"If the prediction should not depend on it, do not ship: {remedy}."
    if row.verdict == USED:
        return (
            "If the prediction should not depend on it, confirm the effect with an edit before "
            "you ship."
        )
    if edited and row.flipped >= 0.05:
        return (
            "Decide whether that many changed decisions are acceptable. The gate max_flipped "
            "bounds them."
        )
    return "None needed. A gate, must_be: not_used, will check later versions of the model."
