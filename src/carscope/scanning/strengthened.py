"""Scanning a repaired model, as removing one shortcut can make it lean harder on another."""

from dataclasses import replace

import numpy as np
import pandas as pd

from carscope.config.params import UsageParams
from carscope.effects.pairs import mean_change
from carscope.scanning.editing import Changes, Editor
from carscope.scanning.search import tried
from carscope.scanning.sources import propose_from_inputs
from carscope.scanning.subject import Scanned
from carscope.scanning.testing import CONFIRMED, Tested
from carscope.scanning.untested import untested_table

FINDINGS = 6
COLUMNS = ["finding", "label", "effect_before", "effect", "effect_low", "effect_high", "stronger"]


def strengthened(
    before: Scanned, after: Scanned, budget: int, usage: UsageParams
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What edits confirm in the repaired model, beside the original, and what went untested."""
    proposal = propose_from_inputs(after)
    edits = [own for own in proposal.candidates if own.recipe]
    tested, table, gaps = tried(Editor(after, budget), edits, FINDINGS, usage.smallest_flipped)
    table = table[table["status"] == CONFIRMED].sort_values("harm", ascending=False, kind="stable")
    level = usage.level / max(len(table), 1)
    earlier = [_on_original(before, tested[place], level) for place in table.index]
    added = pd.DataFrame(earlier, table.index, ["effect_before", "stronger"])
    untested = untested_table([*proposal.untested, *gaps], table["subject"])
    return table.join(added).reset_index(drop=True).reindex(columns=COLUMNS), untested


def _on_original(before: Scanned, tested: Tested, level: float) -> tuple[float, bool]:
    """Its effect there, and whether the repair clearly added more than the bound to that."""
    assert tested.changes
    candidate, label, rows = tested.lead.candidate, tested.lead.label, tested.changes.rows
    changes = Changes(iter(rows))
    Editor(before, 2 * len(rows)).extend({candidate: changes}, 2 * len(rows) + 2)
    if not before.are_enough(np.array(changes.rows, int)):  # the original refuses this edit
        return np.nan, False
    old, new = (
        np.diff([*map(before.kind.responses, own.logits)], axis=0)[0]
        for own in (changes, tested.changes)
    )
    new, outputs = new[np.isin(rows, changes.rows)], replace(before.outputs, level=level)
    groups = before.outputs.dataset.groups[changes.rows]
    added = mean_change(outputs, (new - old) * np.sign(new.mean(axis=0)), groups)
    stronger = added.low[label] > 0 and added.effect[label] >= before.bounds[label]
    return float(old[:, label].mean()), bool(stronger)
