"""A concept's effect, from the outputs of examples that happen to have it and to lack it."""

from dataclasses import replace

import numpy as np

from carscope.concepts.definition import Premise
from carscope.concepts.sides import Sides
from carscope.effects.adjustment import SEPARABLE, Adjustment, indicators, left_over
from carscope.effects.effect import Basis, Effect, Outputs
from carscope.effects.label_role import Role, role_by_inputs, role_by_logits
from carscope.effects.on_inputs import InputReader
from carscope.effects.sides import ObservedSides
from carscope.util.arrays import Array

ENOUGH = 30  # examples a side, to learn anything from the inputs or the logits
INSEPARABLE = "the sets cannot separate the concept from"
READINGS = {
    Role.CAUSE: "The concept causes the label",
    Role.NO_CAUSE: "The concept does not cause the label",
}


def observed_effect(
    outputs: Outputs,
    reader: InputReader,
    sides: Sides,
    concepts: list[str],
    premise: Premise,
    bounds: Array,
    seed: int,
) -> Effect:
    whole, note = ObservedSides.of(outputs, reader, sides, concepts), ""
    causes_label = premise is True
    wants_labels = outputs.dataset.labelled and not causes_label
    if wants_labels and not whole.has_labels and (seen := _among_audited(outputs, reader, sides)):
        whole = ObservedSides.of(outputs, reader, seen, concepts)
        note = " The sets have no labels, so the concept was recognised in the audited inputs."
    across = whole.adjusted(labels=False)
    if not across.separable:
        return _inseparable(whole, seed)
    if whole.has_labels:
        effect = _with_labels(whole, across, premise, bounds, seed)
        return replace(effect, assumed=effect.assumed + note)
    if causes_label:
        return whole.measure(across, labels=False, assumed=_stated(premise), seed=seed)
    assumed = "The two sides hold the same mix of classes, as there are no labels to adjust for"
    effect = whole.measure(across, labels=False, assumed=assumed, seed=seed)
    if wants_labels and not reader.same_classes(whole.rows, across):
        reason = f"{INSEPARABLE} the class without labels of their own"
        return replace(effect, obstacle=(Basis.UNLABELLED, reason))
    return effect


def _stated(premise: Premise) -> str:
    grounds = premise if isinstance(premise, str) else "as you said"
    return f"{READINGS[Role.CAUSE if premise is True else Role.NO_CAUSE]}, {grounds}"


def _with_labels(
    whole: ObservedSides, across: Adjustment, premise: Premise, bounds: Array, seed: int
) -> Effect:
    """The reading that fits the concept's role, with the other beside it."""
    outputs, part = whole.outputs, whole.labelled_part()
    within = part.adjusted(labels=True)
    if not (within.separable or premise is True):
        return _inseparable(whole, seed)
    plain = across.estimate(outputs.responses(whole.rows), outputs.level, outputs.typical_jump)
    adjusted = (
        within.estimate(outputs.responses(part.rows), outputs.level, outputs.typical_jump)
        if within.separable
        else None
    )
    if premise is not None:
        role, assumed = Role.CAUSE if premise is True else Role.NO_CAUSE, _stated(premise)
    elif adjusted and (abs(adjusted.effect - plain.effect) < bounds).all():
        role = Role.NO_CAUSE
        assumed = "Whether the concept causes the label makes little difference"
    else:
        role = _role(part, within)
        assumed = f"{READINGS[role]}, as the data suggest" if role in READINGS else ""
    by_content = outputs.dataset.inputs.source().are_labelled_by_content
    as_cause = role is Role.CAUSE or (role is Role.UNKNOWN and by_content)
    if role is Role.UNKNOWN:
        assumed = (
            f"The concept {'causes' if as_cause else 'does not cause'} the label, which the data "
            "do not settle, so the interval covers both readings"
        )
    sides, comparison, other = (whole, across, adjusted) if as_cause else (part, within, plain)
    effect = sides.measure(comparison, labels=not as_cause, assumed=assumed, seed=seed)
    if role is Role.UNKNOWN and other:
        effect = replace(effect, estimate=effect.estimate.spanning(other), spans_both=True)
    return replace(effect, other=other)


def _role(part: ObservedSides, within: Adjustment) -> Role:
    across = part.adjusted(labels=False)
    if not across.separable or min(within.targets.sum(), part.has.sum()) < ENOUGH:
        return Role.UNKNOWN
    if (role := role_by_inputs(within, across, part.reader.features(part.rows))) is Role.UNKNOWN:
        return role_by_logits(within, across, part.outputs.logits(part.rows))
    return role


def _among_audited(outputs: Outputs, reader: InputReader, sides: Sides) -> Sides | None:
    """The audited examples with the concept and without, if their inputs show it reliably."""
    scored = outputs.dataset.scored
    has = reader.has(sides.concept, scored)
    recognised = replace(sides, present=scored[has == 1], absent=scored[has == 0])
    if min(len(recognised.present), len(recognised.absent)) < ENOUGH:
        return None
    # A concept that is the class would seem to vary within it, by the region's errors alone.
    comparison = ObservedSides.of(outputs, reader, recognised, [])
    part = comparison.labelled_part()
    design = np.column_stack([np.ones(len(part.rows)), *map(indicators, part.label_terms()[0])])
    needed = SEPARABLE + 8 * reader.error(sides.concept)
    return recognised if comparison.has_labels and left_over(part.has, design) > needed else None


def _inseparable(whole: ObservedSides, seed: int) -> Effect:
    """All that can be measured is the plain difference, which is not the concept's own effect."""
    plain = ObservedSides(whole.outputs, whole.reader, whole.rows, whole.has, {})
    by_class = (
        whole.has_labels and not whole.labelled_part().adjusted(labels=True, others=False).separable
    )
    if by_class or not whole.others:
        obstacle = Basis.CLASS, f"{INSEPARABLE} the class"
    else:
        obstacle = Basis.OTHER_CONCEPT, f"{INSEPARABLE} {next(iter(whole.others))!r}"
    effect = plain.measure(plain.adjusted(labels=False), labels=False, assumed="", seed=seed)
    return replace(
        effect, obstacle=obstacle, assumed="", robustness=None, columns=(), by_proxy=False
    )
