"""The change in a model's output under a move, with its uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from scipy.stats import t as student

from carscope.model.activations import batches, require_finite
from carscope.model.inputs import Inputs
from carscope.model.out_of_memory import halves_batches
from carscope.model.output_kinds import OutputKind
from carscope.model.tap import Network, tapped
from carscope.stats.estimates import standard_error
from carscope.usage.contrast import Contrast
from carscope.usage.moves import Moves
from carscope.util.arrays import Array, as_numpy

# (moves, targets, resamples) -> the logits of those targets after those moves
Respond: TypeAlias = Callable[[Moves, Array, Array], Array]


@dataclass(frozen=True)
class Estimate:
    """One of each for every class."""

    effect: Array
    low: Array
    high: Array
    p_value: Array

    @classmethod
    def of(cls, effect: Array, variance: Array, freedom: float, level: float) -> "Estimate":
        error = np.sqrt(variance) + 1e-12
        half = student.ppf(1 - level / 2, freedom) * error
        return cls(
            effect, effect - half, effect + half, 2 * student.sf(abs(effect) / error, freedom)
        )


def estimate(
    contrast: Contrast,
    moves: Moves,
    respond: Respond,
    kind: OutputKind,
    logits: Array,
    budget: int,
    level: float,
) -> Estimate:
    """``logits`` are the targets' own, and ``budget`` is the passes to spend on resamples."""
    everyone = np.arange(len(logits))
    as_estimated = np.full(len(everyone), -1)
    moved = kind.responses(respond(moves, everyone, as_estimated))
    changes = moved - kind.responses(logits)
    # Targets are related both by their own groups and by the positives that they imitate.
    if moves.second is None:
        by_target, by_donor, alone = (
            standard_error(changes, groups) ** 2
            for groups in (contrast.target_groups, moves.donors, everyone)
        )
        variance = np.maximum(by_target + by_donor - alone, np.maximum(by_target, by_donor))
    else:
        half = (kind.responses(respond(moves.second, everyone, as_estimated)) - moved) / 2
        changes, donors = changes + half, np.concatenate([moves.donors, moves.second.donors])
        variance = standard_error(changes, contrast.target_groups) ** 2
        variance += 2 * standard_error(np.concatenate([-half, half]), donors) ** 2
    counts = [len(np.unique(groups)) for groups in (contrast.target_groups, contrast.groups)]
    freedom = min(counts) - 1.0
    if moves.errors is not None:
        # Each resample is tried on a share of the targets, which can only overstate its spread.
        resamples = len(moves.errors)
        share = int(np.clip(budget // resamples, 1, len(everyone)))
        targets = np.resize(everyone, resamples * share)
        again = kind.responses(respond(moves, targets, np.repeat(np.arange(resamples), share)))
        shifts = (again - moved[targets]).reshape(resamples, share, -1).mean(axis=1)
        variance = variance + (shifts**2).mean(axis=0)
        freedom = min(freedom - 1, resamples)
    return Estimate.of(changes.mean(axis=0), variance, max(freedom, 1), level)


def through_layer(network: Network, inputs: Inputs, layer: str) -> Respond:
    """Make the move at the layer, and let the rest of the model run on."""

    @halves_batches
    def respond(network: Network, moves: Moves, targets: Array, resamples: Array) -> Array:
        def edit(rows: Array, _layer: str, values: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(moves.of(targets[rows], resamples[rows])).to(values)

        chosen, parts = inputs.take(targets), []
        with tapped(network, [layer], chosen) as tap, torch.no_grad():
            for rows, batch in batches(tap, chosen):
                parts.append((rows, as_numpy(tap(batch, partial(edit, rows))[0])))
        order, logits = map(np.concatenate, zip(*parts, strict=True))
        logits = logits[np.argsort(order)]
        require_finite(logits, f"outputs after a move at layer {layer!r}", chosen)
        return logits

    return partial(respond, network)


def at_output(logits: Array) -> Respond:
    """Make the move on the logits themselves, which nothing can bypass and no pooling blurs."""
    return lambda moves, targets, resamples: logits[targets] + moves.of(targets, resamples)


def within_pairs(changes: Array, groups: Array, level: float) -> Estimate:
    """What the concept did to the outputs of the pairs themselves."""
    freedom = max(len(np.unique(groups)) - 1, 1)
    return Estimate.of(changes.mean(axis=0), standard_error(changes, groups) ** 2, freedom, level)
