"""Listing the layers that can be audited."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.intake.settling import trying
from carscope.models.base import Model
from carscope.models.kinds import as_model
from carscope.models.layers.tap import Network
from carscope.models.layers.trial_passes import list_layers
from carscope.models.settings import ModelSettings


def layers(
    model: Any,
    inputs: Any,
    *,
    preprocess: Callable[[Any], Any] | None = None,
    sequence_first: bool = False,
    choices: Sequence[str] | None = None,
) -> pd.DataFrame:
    """The name, type and shape for one example of each layer, in the order that they run.

    ``name#2`` is a module's second call, and ``name:1:0`` is a part of what it returns. The
    arguments are as in ``audit``.

    Examples
    --------
    >>> import carscope, torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> carscope.layers(model, torch.ones(5, 4))["type"].tolist()
    ['Linear', 'ReLU', 'Linear']
    """
    settings = ModelSettings(choices=choices, sequence_first=sequence_first)
    taken = as_model(model, preprocess, settings)
    return layer_table(taken, Selection.of(taken.examples(inputs)))


def layer_table(model: Model, inputs: Selection) -> pd.DataFrame:
    if not isinstance(model, Network):
        raise InputError("This model has no layers to read. An audit needs none.")
    with trying(inputs):
        rows = [
            (layer.name, layer.kind, layer.shape) for layer in list_layers(model.module, inputs)
        ]
    return pd.DataFrame(rows, columns=["layer", "type", "shape"])
