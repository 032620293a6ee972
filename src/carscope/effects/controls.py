"""The same probes on raw inputs and on an untrained network. They are never saved."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import nn

from carscope.concepts.sets import with_holdouts
from carscope.effects.raw import raw_features
from carscope.errors import InputError, first_line
from carscope.examples.dataset import AuditDataset
from carscope.models.layers.tap import Network
from carscope.models.passes import fill
from carscope.outputs.activations import Activations
from carscope.outputs.head import NoHead
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import ProbeKey, first_draws, inside_region, out_of_fold
from carscope.probes.probe import Probe
from carscope.pytorch.out_of_memory import is_out_of_memory
from carscope.pytorch.precision import is_quantised
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.recall import Recall

RAW = ""  # in place of a layer's name


def control_views(
    network: Network,
    dataset: AuditDataset,
    lots: Sequence[Array],
    layers: list[str],
    seed: int,
    recall: Recall,
) -> tuple[Activations, list[str]]:
    """The lots' rows as raw inputs and at each layer of the untrained network, with any notes."""
    every = np.concatenate(lots)
    rows, first = np.unique(every, return_index=True)
    lot_of = np.repeat(np.arange(len(lots)), [*map(len, lots)])[first]
    raw = {RAW: raw_features(network, dataset.inputs.take(rows))}

    @cache
    def blank() -> Network:
        return replace(network, module=untrained(network.module, seed), head=NoHead())

    def run(rows: Array) -> dict[str, Array]:
        return blank().run(dataset.inputs.take(rows), layers)[0]

    try:
        hidden: dict[str, Array] = {}
        for lot in np.unique(lot_of):
            places = np.flatnonzero(lot_of == lot)
            with progress.part_of(int(np.sum(lot_of < lot)), len(rows)):
                of_lot = recall(
                    rows[places], ("untrained", layers, seed), partial(run, rows[places])
                )
            for layer in layers:
                fill(hidden, layer, places, of_lot[layer], dataset.inputs.take(rows))
        return Activations(rows, raw | hidden), []
    except (InputError, RuntimeError, TypeError) as error:  # not every model can be copied or reset
        reason = (
            "a copy does not fit in memory"
            if is_out_of_memory(error)
            else first_line(error).partition(": ")[0].rstrip(".")
        )
        return Activations(rows, raw), [f"There is no control with random weights: {reason}."]


def untrained(model: nn.Module, seed: int) -> nn.Module:
    """A copy with each layer initialised afresh. Buffers that training does not set are kept."""
    if any(map(is_quantised, model.modules())):
        raise InputError("quantised weights cannot be drawn again")
    with torch.inference_mode(False):
        blank = copy.deepcopy(model)
    devices = [
        device.index for device in {p.device for p in blank.parameters()} if device.type == "cuda"
    ]
    with torch.random.fork_rng(devices=devices), torch.inference_mode(False), torch.no_grad():
        torch.manual_seed(seed)
        for weights in blank.parameters():  # for those that no layer resets, such as a class token
            if weights.is_floating_point() and weights.numel() > 1:
                mean, spread = weights.float().mean().item(), weights.float().std().item()
                weights.normal_(mean, spread)
        for module in blank.modules():
            reset = getattr(module, "reset_parameters", None) or getattr(
                module, "_reset_parameters", None
            )
            if reset:
                reset()
    return blank


def probe_accuracies(
    views: Activations, sets: pd.DataFrame, probes: Mapping[ProbeKey, Probe], layers: list[str]
) -> pd.Series:
    """By layer, concept and probe, scored exactly as the model's own accuracies are."""
    kinds, scores = list(dict.fromkeys(key.kind for key in probes)), []
    for drawn, holdout in progress.track(with_holdouts(sets), "control sets"):
        tested = holdout or drawn
        for view in views.by_layer:
            gram = Gram(views.of(view, drawn.rows))
            for kind in kinds:
                probe = clone(
                    probes[ProbeKey(view or layers[0], drawn.concept, drawn.repeat, kind)]
                )
                if tested is drawn:
                    predicted = out_of_fold(probe, gram, drawn)
                else:
                    probe._fit_gram(gram, drawn.has_concept)
                    predicted = probe.predict(views.of(view, tested.rows))
                scores.append((view, drawn.concept, kind, np.mean(predicted == tested.has_concept)))
    table = pd.DataFrame(scores, columns=["layer", "concept", "probe", "accuracy"])
    return table.groupby(["layer", "concept", "probe"], sort=False)["accuracy"].mean()


def control_accuracies(
    views: Activations, sets: pd.DataFrame, probes: Mapping[ProbeKey, Probe], layers: list[str]
) -> pd.DataFrame:
    means = probe_accuracies(views, sets, probes, layers)
    counts = {drawn.concept: len(drawn.rows) for drawn in first_draws(sets)}
    return pd.DataFrame(
        {
            "layer": layer,
            "concept": concept,
            "probe": kind,
            "examples": counts[concept],
            "accuracy_raw": raw,
            "accuracy_random": means.get((layer, concept, kind), np.nan),
        }
        for layer in layers
        for (concept, kind), raw in means[RAW].items()
    )


def control_regions(
    views: Activations, view: str, sets: pd.DataFrame, like: Probe, dataset: AuditDataset
) -> dict[str, Array]:
    """For each concept, whether each scored example is inside the control's region."""
    inside = {}
    for drawn in first_draws(sets):
        region = clone(like).fit(views.of(view, drawn.rows), drawn.has_concept)
        inside[drawn.concept] = inside_region(region, drawn, views, view, dataset)
    return inside
