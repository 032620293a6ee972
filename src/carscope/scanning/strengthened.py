"""Scanning a repaired model, as removing one shortcut can make it lean harder on another."""

from dataclasses import replace

import numpy as np
import pandas as pd

from carscope.config.params import UsageParams
from carscope.effects.effect import Outputs
from carscope.effects.pairs import mean_change
from carscope.outputs.activations import Activations
from carscope.scanning.editing import Changes, Editor
from carscope.scanning.search import tried
from carscope.scanning.sources import propose_from_inputs
from carscope.scanning.subject import Scanned
from carscope.scanning.testing import CONFIRMED, Tested
from carscope.scanning.untested import untested_table
from carscope.studies.shared.findings import Findings
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

FINDINGS, MOST_EXAMPLES = 6, 5000
TOO_FEW = "The repaired model was not scanned for other shortcuts, as the examples are few."
COLUMNS = ["finding", "label", "effect_before", "effect", "effect_low", "effect_high", "stronger"]


def strengthened(
    original: Outputs, repaired: Outputs, budget: int, usage: UsageParams, seed: int
) -> Findings:
    """Scan the repaired model by edits, and set what they confirm beside the original's effects."""
    random = np.random.default_rng(derive_seed(seed, "rescan"))
    rows = np.sort(random.permutation(original.dataset.scored)[:MOST_EXAMPLES])
    before, after = (Scanned(_only(outputs, rows), usage, seed) for outputs in (original, repaired))
    if not after.can_be_halved:
        return Findings({}, {}, notes=[TOO_FEW])
    proposal = propose_from_inputs(after)
    edits = [candidate for candidate in proposal.candidates if candidate.recipe]
    tested, table, gaps = tried(Editor(after, budget), edits, FINDINGS)
    table = table[table["status"] == CONFIRMED].sort_values("harm", ascending=False, kind="stable")
    level = usage.level / max(len(table), 1)
    earlier = [_on_original(before, tested[place], level) for place in table.index]
    added = pd.DataFrame(earlier, table.index, ["effect_before", "stronger"])
    untested = untested_table([*proposal.untested, *gaps], table["subject"])
    table = table.join(added).reset_index(drop=True).reindex(columns=COLUMNS)
    tables = {"rescan": table, "untested": untested[["untested"]]}
    return Findings(tables, {"repair/stronger": table["stronger"].sum()})


def _only(outputs: Outputs, rows: Array) -> Outputs:
    whole, scored = outputs.dataset, np.arange(len(rows))
    dataset = replace(whole, inputs=whole.inputs.take(rows), scored=scored)
    dataset = replace(dataset, labels=whole.labels[rows], groups=whole.groups[rows])
    stored = Activations(scored, {}, outputs.stored.logits(rows))
    return replace(outputs, dataset=dataset, stored=stored)


def _on_original(before: Scanned, tested: Tested, level: float) -> tuple[float, bool]:
    """Return a finding's effect on the original, and whether the repair added over the bound."""
    assert tested.changes
    candidate, label, rows = tested.lead.candidate, tested.lead.label, tested.changes.rows
    changes = Changes(tested.changes.sides, iter(rows))
    Editor(before, 2 * len(rows)).extend({candidate: changes}, 2 * len(rows) + 2)
    if not before.are_enough(np.array(changes.rows, int)):  # the original refuses this edit
        return np.nan, False
    old, new = (
        np.diff([*map(before.kind.responses, pairs.logits)], axis=0)[0]
        for pairs in (changes, tested.changes)
    )
    new, outputs = new[np.isin(rows, changes.rows)], replace(before.outputs, level=level)
    groups = before.outputs.dataset.groups[changes.rows]
    added = mean_change(outputs, (new - old) * np.sign(new.mean(axis=0)), groups)
    stronger = added.low[label] > 0 and added.effect[label] >= before.bounds[label]
    return float(old[:, label].mean()), bool(stronger)
