"""Protected attributes: their direct effect, their effect through proxies, and gaps in errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.values import RARER, rows_by_value
from carscope.edits.columns import NONE
from carscope.edits.tables import set_to
from carscope.effects.adjustment import Adjustment
from carscope.effects.columns import carrying_columns
from carscope.effects.estimates import Estimate
from carscope.effects.pairs import mean_change
from carscope.errors import InputError, unknown
from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.choosing import most_moved
from carscope.scanning.column_roles import protected_grounds
from carscope.scanning.contrasts import has_single_values
from carscope.scanning.editing import Editor
from carscope.scanning.roles import Grounds
from carscope.scanning.subject import FEWEST_TESTED, Scanned
from carscope.scanning.tables import whole_columns
from carscope.scanning.testing import within_classes
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array
from carscope.util.spelling import folded

MOST_COMPARED, MOST_EDITED = 4, 300  # values of an attribute, beside the commonest; rows for each
FIGURES = ["gap", "direct", "indirect", "false_positive_gap", "false_negative_gap", "error_gap"]
COLUMNS = [
    *("attribute", "value", "reference", "examples", "label", "is_input", "proxies"),
    *(f"{figure}{end}" for figure in FIGURES for end in ("", "_low", "_high")),
]
TOO_FEW = "No two of its values have enough held-out examples to compare. Add some of each."


@dataclass(frozen=True, eq=False)
class ProtectedGroup:
    """One value of a protected attribute against its commonest."""

    attribute: str
    value: str
    reference: str
    grounds: Grounds
    members: Array
    among: Array  # the examples with either value
    edit: tuple[Any, Any] | None  # if it is an input: the column, and the cell to put in it

    def candidate(self) -> Candidate:
        name = f'"{self.attribute}" is "{self.value}" against "{self.reference}"'
        name = (
            f"column {name}, with its proxies" if self.edit else f"metadata {name}, through proxies"
        )
        about = name, Kind.PROXY, self.attribute, self.grounds
        return Candidate(
            *about, members=self.members, among=self.among, is_promised=True, is_fallback=True
        )


def comparisons(
    scanned: Scanned, table: pd.DataFrame, facts: pd.DataFrame
) -> tuple[list[ProtectedGroup], list[Untested]]:
    """Find the protected attributes among the inputs (``table``) and metadata (``facts``)."""
    inputs, one_hot = whole_columns(table[[n for n in table if has_single_values(table[n])]])
    every = {name: facts[name] for name in facts if has_single_values(facts[name])} | inputs
    for name in scanned.hints.protected:
        if folded(name) not in [folded(str(known)) for known in every]:
            raise unknown(
                "protected column", name, map(str, every), where=" in the inputs or metadata"
            )
    compared, gaps = list[ProtectedGroup](), []
    for name, cells in every.items():
        if not (grounds := protected_grounds(cells, scanned.hints.protected)):
            continue
        cells, before = cells.reset_index(drop=True), len(compared)
        (reference, usual), *others = _values(
            cells.replace(NONE, "none") if name in one_hot else cells
        )
        for value, members in others:
            among = members | usual
            if scanned.can_compare(members, scanned.compared[among[scanned.compared]]):
                typical = cells[members].sort_values().tolist()[members.sum() // 2]
                edit = (one_hot.get(name, name), typical) if name in inputs else None
                compared.append(
                    ProtectedGroup(str(name), value, reference, grounds, members, among, edit)
                )
        gaps += [Untested(f'the gaps by "{name}"', str(name), TOO_FEW)] * (len(compared) == before)
    return compared, gaps


def _values(cells: pd.Series) -> list[tuple[str, Array]]:
    try:
        rows = rows_by_value(cells, "")[0]
    except InputError:  # nearly all the examples have one value
        return [("", np.ones(len(cells), bool))]
    common = sorted(
        (value for value in rows if value != RARER), key=lambda value: -len(rows[value])
    )
    everyone = np.arange(len(cells))
    return [(value, np.isin(everyone, rows[value])) for value in common[: MOST_COMPARED + 1]]


def gaps_table(editor: Editor, compared: list[ProtectedGroup], budget: int) -> pd.DataFrame:
    each = min(budget // max(sum(bool(c.edit) for c in compared), 1), MOST_EDITED)
    records = (_record(editor, comparison, each) for comparison in compared)
    return pd.DataFrame([*filter(None, records)], columns=COLUMNS)


def _record(editor: Editor, comparison: ProtectedGroup, edits: int) -> dict[str, Any] | None:
    scanned, members = editor.scanned, comparison.members
    outputs, rows = scanned.outputs, scanned.compared[comparison.among[scanned.compared]]
    if not (adjusted := within_classes(scanned, members, rows, 0)).separable:
        return None
    gap = adjusted.estimate(scanned.responses[rows], outputs.level, outputs.typical_jump)
    is_binary = scanned.kind.exclusive and len(scanned.bounds) == 2
    label = 1 if is_binary else most_moved(gap.effect / scanned.bounds)
    estimates = {"gap": gap.of_class(label), **dict(_error_gaps(scanned, members, rows, label))}
    if not comparison.edit:
        estimates["indirect"] = estimates["gap"]
    elif direct := _direct(editor, comparison, rows[adjusted.targets][:edits]):
        rest = Estimate.within(
            gap.effect - direct.effect, np.hypot(gap.half, direct.half), outputs.level
        )
        estimates |= {"direct": direct.of_class(label), "indirect": rest.of_class(label)}
    proxies: tuple[str, ...] = ()
    if "indirect" in estimates and estimates["indirect"].least[0] > 0:
        output = scanned.responses[rows, label]
        proxies = carrying_columns(outputs, rows, members[rows], adjusted.weights, output)[0]
    itself = comparison.edit[0] if comparison.edit else []
    itself = [*map(str, itself)] if isinstance(itself, list) else [str(itself)]
    return {
        **{name: getattr(comparison, name) for name in ("attribute", "value", "reference")},
        "examples": int(members[rows].sum()),
        "label": outputs.dataset.classes[label],
        "is_input": bool(comparison.edit),
        "proxies": "; ".join(name for name in proxies if name not in itself),
        **{
            f"{name}{end}": values[0]
            for name, estimate in estimates.items()
            for end, values in {
                "": estimate.effect,
                "_low": estimate.low,
                "_high": estimate.high,
            }.items()
        },
    }


def _direct(editor: Editor, comparison: ProtectedGroup, rows: Array) -> Estimate | None:
    """Set the attribute alone, in rows that have its commonest value."""
    scanned = editor.scanned
    assert comparison.edit
    edit = set_to(*comparison.edit)
    if len(rows) < FEWEST_TESTED or isinstance(
        results := editor.run([(row, edit) for row in rows]), str
    ):
        return None
    changes = scanned.kind.responses(results[0]) - scanned.responses[rows]
    return mean_change(scanned.outputs, changes, scanned.outputs.dataset.groups[rows])


def _error_gaps(
    scanned: Scanned, members: Array, rows: Array, label: int
) -> Iterator[tuple[str, Estimate]]:
    if not scanned.labelled.any():
        return
    truth, outputs = scanned.labels[:, label], scanned.outputs
    errors = {"error_gap": (rows, abs(scanned.responses[:, label] - truth))}
    if scanned.kind.has_classes:
        is_wrong = 1.0 * (scanned.kind.predictions(scanned.logits)[:, label] != truth)
        errors = {
            "false_positive_gap": (rows[truth[rows] == 0], is_wrong),
            "false_negative_gap": (rows[truth[rows] == 1], is_wrong),
        }
    for name, (some, values) in errors.items():
        if scanned.can_compare(members, some):
            plain = Adjustment(
                members[some], outputs.dataset.groups[some], [], np.empty((len(some), 0)), []
            )
            yield (
                name,
                plain.estimate(values[some, None], outputs.level, values[some].std(keepdims=True)),
            )
