"""Training with a loss that separates the concepts in a shallow layer (Appendix J)."""

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

from carscope.config.memory import Budget
from carscope.config.params import CarParams, CavParams, ContrastiveParams
from carscope.errors import unknown
from carscope.examples.dataset import AuditDataset
from carscope.models.layers.tap import Network
from carscope.models.pytorch import TorchModel
from carscope.paper import training
from carscope.paper.data import Recipe, Split
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import unfitted_probes
from carscope.pytorch.devices import load_weights, place
from carscope.studies.shared.findings import NOT_TRAINED_HERE, Findings, not_run
from carscope.studies.shared.scoring import scoring_splits
from carscope.util.arrays import Array

EACH_SIDE, HIDDEN, PROJECTED = 16, 64, 16  # examples in a step; the projection head's widths


def run(
    recipe: Recipe | None,
    model: Network,
    dataset: AuditDataset,
    sets: pd.DataFrame,
    layers: tuple[str, ...],
    contrastive: ContrastiveParams,
    car: CarParams,
    cav: CavParams,
    seed: int,
    budget: Budget,
) -> Findings:
    if recipe is None:
        return not_run("contrastive", NOT_TRAINED_HERE)
    layer = layers[0] if contrastive.layer == "auto" else contrastive.layer
    if layer not in layers:
        raise unknown("layer", layer, layers, where=" in contrastive.layer")
    if not all(weights.requires_grad for weights in model.module.parameters()):
        return not_run("contrastive", "the model's layers are frozen")
    # A cross-validated concept's examples would be both trained on and scored.
    sets = sets[sets["concept"].isin(sets.loc[sets["role"] == "holdout", "concept"])]
    if sets.empty:
        return not_run("contrastive", "no concept has a hold-out set to be scored on")
    width = model.run(dataset.inputs.take(dataset.scored[:2]), [layer])[0][layer].shape[1]
    if excess := budget.excess(width * 4 * (sets["row"].nunique() + 8 * HIDDEN)):
        return not_run("contrastive", excess)
    sides = [
        [np.unique(part.loc[part["has_concept"] == side, "row"]) for side in (True, False)]
        for _, part in sets[sets["role"] == "fit"].groupby("concept", sort=False)
    ]

    def build() -> Projected:
        return Projected(recipe.build(), layer, width, len(sides))

    def objective(trained: Projected, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        concept = int(torch.randint(len(sides), ()))
        positives, negatives = (_some(rows) for rows in sides[concept])
        shown = torch.from_numpy(recipe.examples.inputs(np.concatenate([positives, negatives])))
        projected = trained.project(shown.to(inputs.device), concept)
        separation = concept_loss(projected, len(positives), contrastive.temperature)
        return functional.cross_entropy(trained(inputs), labels) + contrastive.weight * separation

    # The same seed, so both models start from the same weights and see the same batches.
    state = training.train(
        build, recipe.examples, recipe.params, seed=seed, device=recipe.device, objective=objective
    )
    both = place(load_weights(build(), state.best_weights), recipe.device)
    retrained = both.get_submodule("network")

    rows, records, metrics = np.unique(sets["row"]), [], {}
    for name, module in {"without": model.module, "with": retrained}.items():
        network = TorchModel(module, room=model.room)
        hidden = network.run(dataset.inputs.take(rows), [layer])[0][layer]
        for scoring in scoring_splits(sets):
            drawn = scoring.members
            examples = hidden[np.searchsorted(rows, drawn.rows)]
            probes = unfitted_probes(car, cav, seed, layer, drawn.concept, drawn.repeat)
            ((train, test),) = scoring.rounds
            fitted = Gram(examples[train])
            for kind in ("car", "cav"):
                probe = probes[kind]._fit_gram(fitted, drawn.has_concept[train])
                accuracy = probe.score(examples[test], drawn.has_concept[test])
                records.append((layer, drawn.concept, drawn.repeat, kind, name, accuracy))
        tested = training.evaluate(module, recipe.examples, Split.TEST, recipe.device)
        metrics[f"contrastive/model_accuracy/{name}"] = tested.accuracy
    table = pd.DataFrame(
        records, columns=["layer", "concept", "repeat", "probe", "loss", "accuracy"]
    )
    for (kind, name), value in table.groupby(["probe", "loss"])["accuracy"].mean().items():
        metrics[f"contrastive/{kind}_accuracy/{name}"] = value
    return Findings(
        {"contrastive": table, "contrastive_training": pd.DataFrame(state.history)}, metrics
    )


class Projected(nn.Module):
    """A network, with a projection head for each concept on one of its layers."""

    def __init__(self, network: nn.Module, layer: str, width: int, concepts: int) -> None:
        super().__init__()
        self.network, self.layer = network, layer
        self.shared = nn.Sequential(nn.Flatten(), nn.Linear(width, HIDDEN), nn.ReLU())
        self.heads = nn.Linear(HIDDEN, concepts * PROJECTED)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.network(inputs)

    def project(self, inputs: torch.Tensor, concept: int) -> torch.Tensor:
        # Every case's network is a sequence, so the later layers need not run.
        for name, module in self.network.named_children():
            inputs = module(inputs)
            if name == self.layer:
                break
        return self.heads(self.shared(inputs)).split(PROJECTED, dim=1)[concept]


def concept_loss(projected: torch.Tensor, positives: int, temperature: float) -> torch.Tensor:
    """The paper's Equation 6, as a mean over pairs of distinct positives. They come first."""
    unit = functional.normalize(projected, dim=1)
    itself = torch.eye(positives, len(unit), dtype=torch.bool, device=unit.device)
    similarity = (unit[:positives] @ unit.T / temperature).masked_fill(itself, -torch.inf)
    return -similarity.log_softmax(dim=1)[:, :positives][~itself[:, :positives]].mean()


def _some(rows: Array) -> Array:
    return rows[torch.randperm(len(rows))[:EACH_SIDE].numpy()]
