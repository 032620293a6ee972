"""The examples that the report shows for each finding, from both of its sides."""

import numpy as np
import pandas as pd

from carscope.errors import CarscopeError, first_line
from carscope.examples.base import Form, copied
from carscope.examples.selection import Selection
from carscope.explain.attribution import IntegrationPath, attribute_all
from carscope.models.layers.tap import Network
from carscope.probes.car import CAR
from carscope.scanning.subject import Scanned
from carscope.scanning.testing import Tested
from carscope.studies.shared.display import as_arrays, shown_together, tokens_of
from carscope.util.arrays import Array

SHOWN, SALIENT, STEPS, MOST_EXPLAINED = 4, 3, 10, 3  # examples; examples; points; clusters
COLUMNS = ["finding", "output_before", "output_after", "before", "after", "salient"]


def exhibits(
    scanned: Scanned, findings: list[Tested]
) -> tuple[pd.DataFrame, dict[str, Array], list[str]]:
    """Return the table of examples to show, their pictures, and any notes."""
    records, notes, explained = [], [], 0
    arrays: dict[str, Array] = {}
    for number, tested in enumerate(findings):
        candidate = tested.lead.candidate
        inputs, outputs = _edited(scanned, tested) if tested.changes else _members(scanned, tested)
        salient = [""] * len(outputs)
        for rank, picture in enumerate(candidate.outlines() if candidate.outlines else ()):
            arrays |= as_arrays(Form.IMAGE, f"outlined/{number}/{rank}", picture[None] / 255)
        if candidate.region and (explained := explained + 1) <= (
            1 if scanned.saves_time else MOST_EXPLAINED
        ):
            members = inputs.take(slice(1, 2 * SALIENT, 2))
            try:
                words, maps = _saliency(scanned, candidate.region, members, number)
                salient[: len(words)], arrays = words, arrays | maps
            except (CarscopeError, RuntimeError) as error:  # which costs only these maps
                notes = [f"Clusters are shown with no saliency. {first_line(error).rstrip('.')}."]
        for rank, pair in enumerate(outputs):
            rows, name = [2 * rank, 2 * rank + 1], f"{number}/{rank}"
            texts, pictures = shown_together(scanned.outputs.model, inputs, rows, name)
            records.append((candidate.name, *pair, *texts, salient[rank]))
            arrays |= pictures
    return pd.DataFrame(records, columns=COLUMNS), arrays, notes


def _edited(scanned: Scanned, tested: Tested) -> tuple[Selection, Array]:
    """Take the pairs that changed most, one side after the other, with their outputs."""
    changes = tested.changes
    assert changes
    label = tested.lead.label
    outputs = np.column_stack([scanned.kind.responses(side)[:, label] for side in changes.logits])
    moves = np.diff(outputs)[:, 0] * (1 if tested.lead.rises else -1)
    places = np.argsort(-moves, kind="stable")[:SHOWN]
    sides = [edit or copied for edit in changes.sides]
    jobs = [(changes.rows[place], edit) for place in places for edit in sides]
    return scanned.edited(jobs), outputs[places]


def _members(scanned: Scanned, tested: Tested) -> tuple[Selection, Array]:
    """Take held-out members, each after an example of its class that is not one."""
    members, region = tested.lead.candidate.members, tested.lead.candidate.region
    assert members is not None
    rows = tested.lead.candidate.within(scanned.testing)
    depth = region.decision_function(scanned.hidden[rows]) if region else members[rows]
    order = rows[np.argsort(-depth.astype(np.float64), kind="stable")]
    others = [*order[~members[order]][::-1]]
    pairs = []
    for member in order[:SHOWN]:
        alike = (row for row in others if scanned.classes[row] == scanned.classes[member])
        others.remove(other := next(alike, others[0]))
        pairs.append([other, member])
    chosen = np.ravel(pairs)
    outputs = scanned.outputs.responses(chosen)[:, tested.lead.label].reshape(-1, 2)
    return scanned.outputs.dataset.inputs.take(chosen), outputs


def _saliency(
    scanned: Scanned, region: CAR, inputs: Selection, number: int
) -> tuple[list[str], dict[str, Array]]:
    """Find what puts these examples in the cluster's region: their words, or maps to draw."""
    if not isinstance(network := scanned.outputs.model, Network):  # it has no gradients
        return [], {}
    examples = [network.main_input(inputs, row) for row in range(len(inputs))]
    form, preprocess = inputs.source().form_of(examples[0]), inputs.source().recipient.preprocess
    if form in (None, Form.TABLE) or (form is Form.TEXT and not getattr(preprocess, "spell", None)):
        return [], {}  # the ids of tokens would mean nothing to a reader
    path = IntegrationPath("gradient_shap", STEPS, scanned.seed)
    maps = attribute_all(network, inputs, [region], scanned.layer, path)[0].maps
    if form is Form.TEXT:
        tokens = [np.array(tokens_of(network, inputs, row)) for row in range(len(inputs))]
        tops = [t[np.argsort(-m[: len(t)])[:5]] for t, m in zip(tokens, maps, strict=True)]
        return [", ".join(dict.fromkeys(top)) for top in tops], {}
    arrays: dict[str, Array] = {}
    for rank, stack in enumerate(zip(examples, maps, strict=True)):
        arrays |= as_arrays(form, f"saliency/{number}/{rank}", np.stack(stack))
    return [], arrays
