"""What a reviewer reads first: what was found, how sure it is, what was left out, and what to do.

It rests on tables alone, so it also serves a run that was stored without some of today's.
"""

from collections.abc import Iterable
from typing import Any

from carscope.effects.effect import Evidence
from carscope.effects.judging import CANNOT_TELL, NOT_USED, USED
from carscope.report import outcomes
from carscope.report.answers import WORDS
from carscope.report.outcomes import breached, is_true
from carscope.report.parts import ReportedRun, Verdict
from carscope.util.wording import counted, listed, quoted

ALSO, SURE, UNTESTED, NEXT = "Also", "How sure", "Not tested", "What to do"
SENTENCES = {
    USED: "The model uses {}.",
    CANNOT_TELL: "We cannot tell whether the model uses {}.",
    NOT_USED: "The model does not use {}.",
}
REPAIR_BADGES = {
    "removed": ("passed", "Removed"),
    "not_needed": ("passed", "Not needed"),
    "reduced": ("cannot_tell", "Reduced"),
    "skipped": ("cannot_tell", "Skipped"),
    "failed": ("breached", "Failed"),
}
AFTER_REPAIR = {
    "removed": (
        "Load the repaired model in place of the original. A gate, must_be: not_used, will check "
        "later versions."
    ),
    "not_needed": "Keep the model that you have.",
    "reduced": (
        "Do not ship it as free of the concept. Repair again with more examples, or with the "
        "concept as an edit, or decide that what is left is acceptable."
    ),
    "failed": (
        "Do not ship this model. Repair again with more examples, above all those where the "
        "concept points away from the true class, or retrain on such examples. If it fails only "
        "on a cost that you accept, raise that limit."
    ),
}


def first_screen(subject: ReportedRun) -> Verdict:
    writers = {"scan": _scan, "repair": _repair, "comparison": _comparison}
    return writers.get(subject.action, _audit)(subject)


def _names(names: Iterable[str], most: int = 4) -> str:
    return listed(map(quoted, names), most)


def _gates_sentence(subject: ReportedRun) -> str:
    count = len(breached(subject.rows))
    return f" {counted(count, 'gate')} {'is' if count == 1 else 'are'} breached." * bool(count)


def _gated(subject: ReportedRun, screen: Verdict) -> Verdict:
    """Let a breached gate overrule the screen's badge."""
    if gates := _gates_sentence(subject):
        return Verdict("breached", "Breached", screen.sentence + gates, facts=screen.facts)
    return screen


def _key(subject: ReportedRun, rows: list[dict[str, Any]]) -> str:
    """Say how to read the figures that follow."""
    ranges = f"Brackets hold {1 - subject.level:.0%} intervals."
    if not (rows and subject.kind.has_classes):
        return ranges * bool(rows)
    label = rows[0]["label"]
    return f"{ranges} P({label}) is the probability that the model gives to class {quoted(label)}."


def _audit(subject: ReportedRun) -> Verdict:
    rows, skipped = (
        subject.rows("verdicts"),
        [r["concept"] for r in subject.rows("skipped_concepts")],
    )
    too_few = f"{_names(skipped)}, for want of examples. " * bool(skipped)
    if not rows:
        facts = {
            UNTESTED: f"{too_few}Whether any prediction depends on them.",
            NEXT: "Run the verdicts study before you rely on this model.",
        }
        headline = "This run shows where the concepts are encoded, and not whether they are used."
        return Verdict(CANNOT_TELL, "No verdict", headline + _gates_sentence(subject), facts=facts)
    concepts = {v: [row["concept"] for row in rows if row["verdict"] == v] for v in SENTENCES}
    given = [verdict for verdict, names in concepts.items() if names]
    headline, *others = (SENTENCES[verdict].format(_names(concepts[verdict])) for verdict in given)
    edited = [
        row["concept"] for row in rows if row.get("evidence") in (Evidence.EDITS, Evidence.INFERRED)
    ]
    observed = [row["concept"] for row in rows if row["concept"] not in edited]
    sure = f"Edits of real inputs show the effect of {_names(edited)}. " * bool(edited)
    sure += (
        f"The effect of {_names(observed)} was only observed, so something that goes with it "
        "could be the cause. "
    ) * bool(observed)
    facts = {
        ALSO: " ".join(others),
        SURE: sure + _key(subject, sorted(rows, key=lambda row: row["verdict"] != USED)),
        UNTESTED: f"{too_few}Other concepts, other data and other training runs."
        + " A scan looks for concepts that nobody named." * (not subject.is_case),
        NEXT: _after_audit(subject, concepts[USED], concepts[CANNOT_TELL]),
    }
    return _gated(subject, Verdict(given[0], WORDS[given[0]], headline, facts=facts))


def _after_audit(subject: ReportedRun, used: list[str], unsure: list[str]) -> str:
    remedy = (
        "Remove it with carscope repair."
        if subject.repairable
        else "Retrain on examples both with it and without. carscope repair cannot help here: it "
        "needs labels, and a classifier of your own that can be refitted."
    )
    steps = [f"Do not ship a model that uses a concept which should not matter. {remedy}"] * bool(
        used
    )
    steps += [f"To settle {_names(unsure)}, follow the next step under each."] * bool(unsure)
    return " ".join(steps) or "Nothing. A gate, must_be: not_used, will check later versions."


def _scan(subject: ReportedRun) -> Verdict:
    rows = subject.rows("findings")
    expected = [row["finding"] for row in rows if is_true(row["expected"])]

    def named(role: str, *statuses: str) -> list[str]:
        return [
            row["finding"]
            for row in rows
            if row.get("role", "suspect") == role
            and row["finding"] not in expected
            and row["status"] in (statuses or [row["status"]])
        ]

    confirmed, suspected = named("suspect", "confirmed"), named("suspect", "suspected")
    others = {
        "It relies on {}, where we know of no reason to object.": named("relied_on"),
        "It would be moved by {}, which no example has.": named("fragile"),
        "As expected, it leans on {}.": expected,
    }
    sentences = [
        *[f"The model leans on {listed(confirmed, 3)}."] * bool(confirmed),
        *[f"The model may lean on {listed(suspected, 3)}."] * bool(suspected),
    ] or ["The scan found no suspect." if rows else "The scan found nothing."]
    sentences += [sentence.format(listed(names, 3)) for sentence, names in others.items() if names]
    gaps = [f"{names}: {reason}" for names, reason in outcomes.untested(subject.rows)]
    headline = sentences[0] + " Some things could not be tested." * bool(gaps)
    first = next((row for row in rows if row["finding"] in (confirmed or suspected)), {})
    spots = [row["weak_spot"] for row in subject.rows("weak_spots")]
    cleared = listed(outcomes.harmless(subject.rows))
    facts = {
        "Why object": "To the first: " * bool((confirmed or suspected)[1:]) + first.get("why", ""),
        ALSO: " ".join(sentences[1:]),
        "Weak spots": f"The model is clearly worse for {listed(dict.fromkeys(spots), 3)}."
        * bool(spots),
        "Harmless": f"These were tested, and move it too little to count: {cleared}."
        * bool(cleared),
        SURE: (
            "Each finding was tested on examples that did not suggest it, so that at most "
            f"{subject.level:.0%} of findings should be chance. Confirmed means that an edit "
            f"proved a large effect, and suspected that this is not proved. {_key(subject, rows)}"
        )
        * bool(rows),
        UNTESTED: " ".join([*gaps, "A scan tries only some cues, so it cannot clear a model."]),
        NEXT: (
            "Check the reason given for each finding, as only you can say whether a cue is fair. "
            "Mark each in the report as fair or to be repaired, and it writes the lines to run."
            if len(rows) > len(expected)
            else "Audit any concept that you are worried about by name."
        ),
    }
    if confirmed:
        look = "confirmed", "Confirmed"
    elif suspected or gaps:
        look = CANNOT_TELL, "Suspected" if suspected else "Untested"
    else:
        look = "passed", "No suspect"
    return _gated(subject, Verdict(*look, headline, facts=facts))


def _repair(subject: ReportedRun) -> Verdict:
    outcome, about = outcomes.outcome_of(subject.rows), subject.rows("repair")[0]
    skipped = [row["concept"] for row in subject.rows("outcomes") if row["outcome"] == "skipped"]
    tried = [row for row in subject.rows("outcomes") if row["concept"] not in skipped]
    failed = [r for r in breached(subject.rows) if r["is_cost"] or r["concept"] not in skipped]
    breaches = [*map(outcomes.breach_phrase, failed)]
    gaps = [f"{quoted(name)} was skipped." for name in skipped]
    gaps += [f"For {quoted(r['concept'])}: {r['untested']}" for r in tried if r["untested"]]
    if not any(row["test"] for row in subject.rows("quality")):
        gaps.append("A second data set, which the setting check would add.")
    stronger = outcomes.strengthened(subject.rows)
    facts = {
        "Why": " ".join(f"{text[0].upper()}{text[1:]}." for text in breaches[:4]),
        **({} if outcome == "not_needed" else _costs(subject)),
        SURE: (
            f"Each of {counted(int(about['judged']), 'example')} was judged by a fit that had not "
            "seen it. " * (outcome != "not_needed")
        )
        + _key(subject, subject.rows("verdicts_before")),
        UNTESTED: " ".join(gaps) or "Other concepts and other data.",
        "The model": f"It is {subject.model_file}, beside this page." * bool(subject.model_file),
        NEXT: f"Check that it is fair to lean on {stronger}. " * bool(stronger)
        + AFTER_REPAIR[outcome],
    }
    return Verdict(*REPAIR_BADGES[outcome], outcomes.repair_outcome(subject.rows), facts=facts)


def _costs(subject: ReportedRun) -> dict[str, str]:
    qualities = [
        f"{outcomes.QUALITIES[row['measure']]} {row['original']:.3f} to {row['repaired']:.3f}, "
        f"where a model without the concept gets {row['yardstick']:.3f}."
        for row in subject.rows("quality")
        if not (row["label"] or row["test"])
    ]
    costs = {row["measure"]: row for row in subject.rows("costs")}
    facts = {"Quality": " ".join(qualities)}
    if row := costs.get("accuracy"):
        facts["Accuracy"] = (
            f"{row['accuracy_before']:.1%} before and {row['accuracy_after']:.1%} after, on the "
            "examples as given, where a shortcut may help."
        )
    if row := costs.get("worst_group"):
        facts["Worst group"] = f"{outcomes.worst_groups(row, subject.rows('groups'))}."
    return facts


def _comparison(subject: ReportedRun) -> Verdict:
    changes, differing = subject.rows("changes"), {row["input"] for row in subject.rows("inputs")}
    examples = "the same examples"
    if "digest of examples" in differing:
        examples = "different examples, so a difference need not be the model's"
    facts = {
        ALSO: f"{counted(len(changes) - 1, 'more change')} below." * (len(changes) > 1),
        SURE: f"Each run was measured by itself, on {examples}.",
        UNTESTED: "Whatever only one of the runs measured.",
        NEXT: "Open B's report before you ship it. It has the evidence and the next steps."
        if any(row["is_worse"] for row in changes)
        else "B is no worse in any gate, finding or verdict that both runs have.",
    }
    if not changes:
        return Verdict("passed", "Same", "No gate, finding or verdict differs.", facts=facts)
    return Verdict(changes[0]["kind"], changes[0]["badge"], changes[0]["sentence"], facts=facts)
