"""Candidates with several values, such as a family of words. They are tested on two."""

from dataclasses import replace

import numpy as np
import pandas as pd

from carscope.effects.pairs import mean_change
from carscope.errors import InputError
from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.editing import Editor
from carscope.scanning.subject import FEWEST_TESTED
from carscope.scanning.untested import Untested
from carscope.util.arrays import Array

FEWEST_ROWS, MOST_ROWS, MOST_LISTED = 3, 16, 40  # to choose two values on; to list them all on
COLUMNS = ["concept", "value", "label", "mean", "effect", "effect_low", "effect_high", "examples"]
NO_ROOM = "The budget of edits had no room to try each of its values. Raise scan.edits."


def narrowed(
    editor: Editor, candidates: list[Candidate], budget: int
) -> tuple[list[Candidate], list[Untested]]:
    """Set each one's ``ends`` to the values that put the output furthest apart."""
    scanned, several, gaps = editor.scanned, {}, {}
    for candidate in candidates:
        if candidate.kind is Kind.OBJECT:  # it has two sides, whose donors are slow to cut out
            continue
        try:
            edits = editor.edits(candidate, scanned.proposing)
        except InputError as error:  # the classes are too small to give donors
            gaps[candidate] = str(error)
            continue
        if len(edits.values) == 2:
            candidate.ends = edits.values[0], edits.values[1]
        elif edits.values:
            several[candidate] = edits
    each = budget // max(sum(len(edits.values) for edits in several.values()), 1)
    for candidate, edits in several.items():
        rows = candidate.within(scanned.proposing)[: min(max(each, FEWEST_ROWS), MOST_ROWS)]
        if (budget := budget - len(rows) * len(edits.values)) < 0:
            gaps[candidate] = NO_ROOM
        elif (logits := editor.at_every_value(candidate, edits, rows)) is not None:
            # A few examples show a shift in the logits, even where the model is sure of them all.
            shifts = (logits - scanned.logits[rows]).mean(axis=1)
            start = scanned.logits[candidate.within(scanned.proposing)]
            means = np.stack([scanned.kind.responses(start + s).mean(axis=0) for s in shifts])
            order = np.argsort(means[:, _widest(np.ptp(means, axis=0) / scanned.bounds)])
            candidate.ends = edits.values[order[0]], edits.values[order[-1]]
    kept = [c for c in candidates if c not in gaps and (c.ends or c not in several)]
    return kept, [candidate.untested(detail) for candidate, detail in gaps.items()]


def _widest(spreads: Array) -> int:
    """Of two classes that mirror each other, take the second, which is mostly the positive one."""
    return int(np.flatnonzero(spreads >= spreads.max() * (1 - 1e-9))[-1])


def by_value(editor: Editor, labels: dict[Candidate, int], budget: int) -> pd.DataFrame:
    """List the output at every value, on held-out examples. ``labels`` has each one's class."""
    scanned, records = editor.scanned, []
    every = {candidate: editor.edits(candidate, scanned.testing) for candidate in labels}
    each = budget // max(sum(len(edits.values) for edits in every.values()), 1)
    for candidate, edits in every.items():
        rows = candidate.within(scanned.testing)[: np.clip(each, FEWEST_TESTED, MOST_LISTED)]
        if (budget := budget - len(rows) * len(edits.values)) < 0:
            break
        if (logits := editor.at_every_value(candidate, edits, rows)) is None:
            continue
        responses, label = np.stack([*map(scanned.kind.responses, logits)]), labels[candidate]
        outputs = replace(scanned.outputs, level=scanned.outputs.level / len(edits.values))
        groups, name = outputs.dataset.groups[rows], outputs.dataset.classes[label]
        for place in np.argsort(-responses[..., label].mean(axis=1), kind="stable"):
            gap = mean_change(outputs, responses[place] - responses.mean(axis=0), groups)
            figures = (
                responses[place, :, label].mean(),
                gap.effect[label],
                gap.low[label],
                gap.high[label],
            )
            records.append((candidate.name, edits.values[place], name, *figures, len(rows)))
    return pd.DataFrame(records, columns=COLUMNS)
