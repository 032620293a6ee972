"""Listing the layers that can be audited."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from torch import nn

from carscope.examples.kinds import time_first
from carscope.intake.settling import trying
from carscope.models.examples import source_of
from carscope.models.kinds import ModelSettings, adapt
from carscope.models.layers.trial_passes import list_layers
from carscope.pytorch.batch import Inputs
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
    source = source_of(adapt(unwrapped(model), preprocess, ModelSettings(choices=choices)), inputs)
    return layer_table(model, Inputs.of(time_first(source) if sequence_first else source))


def layer_table(model: nn.Module, inputs: Inputs) -> pd.DataFrame:
    with trying(inputs):
        rows = [(layer.name, layer.kind, layer.shape) for layer in list_layers(model, inputs)]
    return pd.DataFrame(rows, columns=["layer", "type", "shape"])
