"""Training only the head of a network whose first layers are frozen."""

from dataclasses import replace

import torch
from torch import nn

from carscope.models.pytorch import TorchModel
from carscope.outputs.head import NoHead
from carscope.paper.training import Recipe
from carscope.pytorch.devices import place
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed


def without_frozen_layers(recipe: Recipe, seed: int) -> tuple[Recipe, dict[str, Array]]:
    """The recipe for the rest, on the frozen part's outputs, and the frozen weights.

    Each example then goes through that part once, and not once an epoch.
    """
    torch.manual_seed(derive_seed(seed, "frozen weights"))
    model = recipe.build()
    if all(weights.requires_grad for weights in model.parameters()):
        return recipe, {}
    assert isinstance(model, nn.Sequential)
    count = [any(w.requires_grad for w in part.parameters()) for part in model].index(True)
    body, last = model[:count], list(dict(model.named_children()))[count - 1]
    weights = {name: value.numpy().copy() for name, value in body.state_dict().items()}
    network = TorchModel(place(body, recipe.device), head=NoHead(), room=recipe.budget.share)
    features = network.run(recipe.examples.dataset().inputs, [last])[0][last]
    examples = replace(recipe.examples, values=features, full_scale=1)
    return replace(recipe, build=lambda: recipe.build()[count:], examples=examples), weights  # type: ignore[index]
