"""Listing the layers that can be audited."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from torch import nn

from carscope.intake.audit import trying
from carscope.model.inputs import Inputs
from carscope.model.sources import as_source, time_first
from carscope.model.trial_passes import list_layers


def layers(
    model: nn.Module,
    inputs: Any,
    *,
    preprocess: Callable[[Any], Any] | None = None,
    sequence_first: bool = False,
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
    source = as_source(model, inputs, preprocess=preprocess)
    return layer_table(model, Inputs.of(time_first(source) if sequence_first else source))


def layer_table(model: nn.Module, inputs: Inputs) -> pd.DataFrame:
    with trying(inputs):
        rows = [(layer.name, layer.kind, layer.shape) for layer in list_layers(model, inputs)]
    return pd.DataFrame(rows, columns=["layer", "type", "shape"])
