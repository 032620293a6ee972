"""TCAV with a local concept vector: the gradient of the density at each example (Appendix B)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch

from carscope.config.memory import Budget
from carscope.explain.scores import gradients
from carscope.models.layers.tap import Network, halves_batches, tapped
from carscope.probes.car import CAR
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import ProbeKey
from carscope.studies.shared.class_scores import agreement, class_cells
from carscope.studies.shared.findings import Findings, not_run
from carscope.util.arrays import as_numpy


def run(audit: FittedAudit, densities: Mapping[ProbeKey, CAR], budget: Budget) -> Findings:
    dataset = audit.dataset
    places, labels = np.nonzero(audit.members)
    if not len(places):
        return not_run("sensitivity", "no example is in any class")
    layer, rows = audit.activations.deepest, dataset.scored[places]
    held = sum(len(region.examples_) + 4 for region in densities.values())
    if excess := budget.excess(held * audit.activations.width(layer) * 12):
        return not_run("sensitivity", excess)
    cpu, inputs = torch.device("cpu"), dataset.inputs.take(rows)
    local = {key.concept: region._density_on(cpu) for key, region in densities.items()}
    vectors = {
        name: _unit(np.asarray(audit.probes[ProbeKey(layer, name, 0, "cav")].coef_))[0]
        for name in local
    }
    figures = ("local_tcav", "tcav", "cosine", "cosine_to_cav")
    cells = {figure: {name: np.empty(len(rows)) for name in local} for figure in figures}

    @halves_batches
    def fill(network: Network) -> bool:
        with tapped(network, [layer], inputs) as tap, torch.enable_grad():
            for chunk, batch in tap.batches(inputs):
                slope = gradients(tap, batch, labels[chunk], ("probability",))["probability", layer]
                if slope is None:
                    return False
                rising = _unit(as_numpy(slope))
                # In float64, as far from a concept's examples its density is all but flat.
                hidden = torch.tensor(audit.activations.of(layer, rows[chunk]), dtype=torch.float64)
                for name, density in local.items():
                    (towards,) = torch.autograd.grad(density(hidden.requires_grad_()).sum(), hidden)
                    direction = _unit(towards.numpy())
                    cells["cosine"][name][chunk] = cosine = np.einsum("ij,ij->i", direction, rising)
                    cells["local_tcav"][name][chunk] = np.heaviside(cosine, 0)  # NaN stays
                    cells["tcav"][name][chunk] = rising @ vectors[name] > 0
                    cells["cosine_to_cav"][name][chunk] = direction @ vectors[name]
        return True

    if not fill(audit.model):
        return not_run("sensitivity", f"no gradient reaches {layer} from the output")
    members = np.eye(len(dataset.classes), dtype=bool)[labels]
    flags = {figure: pd.DataFrame(columns) for figure, columns in cells.items()}
    table = class_cells(flags, audit.truth.iloc[rows], members, dataset)
    table.insert(0, "layer", layer)
    metrics = {
        "sensitivity/r_truth": agreement(table, "local_tcav"),
        "sensitivity/r_tcav": agreement(table, "local_tcav", "tcav"),
        "sensitivity/cosine_to_cav": flags["cosine_to_cav"].mean().mean(),
    }
    flat = flags["cosine"].isna().to_numpy().mean()
    note = f"The sensitivity study leaves out the {flat:.1%} of cases where a gradient is zero."
    return Findings({"sensitivity": table}, metrics, notes=[note] if flat else [])


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1, or of NaN where they are zero."""
    with np.errstate(invalid="ignore"):
        # By the largest first, as the square of a tiny gradient would underflow.
        scaled = vectors / np.abs(vectors).max(axis=1, keepdims=True).astype(np.float64)
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True)
