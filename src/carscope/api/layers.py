"""Listing the layers that can be audited."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from torch import nn

from carscope.examples.selection import Selection
from carscope.intake.settling import trying
from carscope.models.kinds import as_model
from carscope.models.layers.trial_passes import list_layers
from carscope.models.settings import ModelSettings
from carscope.pytorch.modules import unwrapped


def layers(
    model: nn.Module,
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
    examples = as_model(unwrapped(model), preprocess, settings).examples(inputs)
    return layer_table(model, Selection.of(examples))


def layer_table(model: nn.Module, inputs: Selection) -> pd.DataFrame:
    with trying(inputs):
        rows = [(layer.name, layer.kind, layer.shape) for layer in list_layers(model, inputs)]
    return pd.DataFrame(rows, columns=["layer", "type", "shape"])
