"""Which models, examples and concepts a repair takes."""

import numpy as np

from carscope.concepts.sides import Sides
from carscope.errors import InputError
from carscope.examples.dataset import AuditDataset
from carscope.intake.audit import CheckedAudit
from carscope.repairing.design import classes_of
from carscope.util.arrays import Array
from carscope.util.wording import counted, listed

FEWEST, FEWEST_PAIRS = 6, 30  # examples in a group; pairs
LARGE_CLASS = 0.15  # of the examples


def why_not_repairable(audit: CheckedAudit) -> str:
    """Say why the model and examples cannot be repaired, with the remedy. Empty if they can."""
    model, head = audit.model, audit.model.head
    if reason := model.why_not_refittable():
        return reason
    if not model.kind.exclusive or head.readout:
        kind = "read through choices or score" if head.readout else f"a {model.kind.name} model"
        return (
            f"A repair takes a classifier with one class an example, and this is {kind}. Retrain "
            "it on examples with the concept and without, then audit it again."
        )
    if not audit.dataset.labelled:
        return "A repair needs the examples' labels, to keep the model accurate. Give them."
    return ""


def require_every_class(dataset: AuditDataset) -> None:
    sizes = _independent(dataset, dataset.scored)
    if rare := [name for name, size in zip(dataset.classes, sizes, strict=True) if size < FEWEST]:
        raise InputError(
            f"A repair refits every class, and needs {FEWEST} labelled examples of each, from "
            f"different groups. Add some of {listed(map(repr, rare))}."
        )


def why_too_few(dataset: AuditDataset, sides: Sides) -> str:
    if sides.paired:
        pairs = len(np.unique(dataset.groups[sides.absent]))
        needed = f"a repair needs {FEWEST_PAIRS}. Add examples"
        return f"it has {counted(pairs, 'independent pair')}, and {needed}" * (pairs < FEWEST_PAIRS)
    remedy = f"and a repair needs {FEWEST} or more. Add some, or give the concept as an edit"
    sizes = _independent(dataset, dataset.scored)
    cells = np.array([_independent(dataset, rows) for rows in sides.versions])
    matter = sizes >= LARGE_CLASS * sizes.sum()
    if sides.values:  # a value may be rare in a class, so long as the class has others
        others = cells.sum(axis=0) - cells.max(axis=0)
        counts = {"beyond its commonest value": others}
    else:
        counts = {"without it": cells[0], "with it": cells[1]}
        matter |= cells[1] == cells[1].max()
    for side, by_class in counts.items():
        for few in np.flatnonzero(matter & (by_class < FEWEST)):
            has = counted(by_class[few], "independent example")
            return f"class {dataset.classes[few]!r} has {has} {side}, {remedy}"
    return ""


def _independent(dataset: AuditDataset, rows: Array) -> Array:
    """How many groups each class has among the rows."""
    pairs = np.unique(np.column_stack([classes_of(dataset)[rows], dataset.groups[rows]]), axis=0)
    return np.bincount(pairs[:, 0] + 1, minlength=len(dataset.classes) + 1)[1:]
