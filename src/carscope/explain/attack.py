"""Adversarial examples, by Captum's projected gradient descent."""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from captum.robust import PGD
from torch.nn.functional import binary_cross_entropy_with_logits

from carscope.examples.selection import Selection
from carscope.explain.attribution import NoGradientError, has_gradient, run_at
from carscope.models.layers.tap import Network, Tap, halves_batches, tapped
from carscope.util.arrays import Array, as_numpy

REACH = 2.5  # the steps add up to this many radii, enough to cross the ball


@dataclass(frozen=True)
class Attacked:
    hidden: Array
    logits: Array
    distances: Array  # each example's largest change in any input


@halves_batches
def attack(
    network: Network,
    inputs: Selection,
    members: Array,
    layer: str,
    *,
    epsilon: float,
    steps: int,
    seed: int,
) -> Attacked:
    """Push each example away from its classes, from a random start within ``epsilon`` of it.

    Values stay inside the range that the examples have, such as 0 to 1 for pixels.
    """
    ended: dict[int, tuple[Array, ...]] = {}

    def loss(logits: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        if not network.kind.exclusive:
            return binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(dim=1)
        # It rises with cross-entropy, and its gradient does not vanish for a confident model.
        return -network.kind.log_odds(logits, wanted.argmax(dim=1))

    with tapped(network, [layer], inputs) as tap, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        low, high = _range(tap, inputs)
        for rows, batch in tap.batches(inputs):
            clean, run = batch.main_input(tap.model), partial(run_at, tap, batch)
            wanted = torch.from_numpy(members[rows]).to(clean.device, torch.float32)
            with torch.enable_grad(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Input Tensor 0 did not already require")
                varied = clean.clone().requires_grad_()
                if not has_gradient(run(varied)[0].sum(), varied):
                    raise NoGradientError("no gradient reaches the model's first input")
                descent = PGD(lambda points, run=run: run(points)[0], loss, low, high)
                points = descent.perturb(
                    clean, epsilon, REACH * epsilon / steps, steps, wanted, random_start=True
                )
            distances = (points - clean).abs().reshape(len(rows), -1).amax(dim=1)
            rounding = 2 * torch.finfo(clean.dtype).eps * max(abs(low), abs(high), epsilon)
            if distances.max() > epsilon + rounding:
                raise RuntimeError(f"The attack moved an input by {distances.max()} > {epsilon}.")
            with torch.no_grad():
                logits, hidden = run(points)
            parts = map(as_numpy, (hidden[layer], logits, distances))
            ended |= dict(zip(rows, zip(*parts, strict=True), strict=True))
    return Attacked(*map(np.stack, zip(*(ended[row] for row in range(len(inputs))), strict=True)))


def _range(tap: Tap, inputs: Selection) -> tuple[float, float]:
    ends = []
    for _, batch in tap.batches(inputs):
        values = batch.main_input(tap.model)
        if batch.joined:
            raise NoGradientError("each batch joins its examples, as graphs are joined")
        if not values.is_floating_point():
            raise NoGradientError(
                "the inputs are whole numbers, such as tokens, and cannot be nudged"
            )
        ends += [values.min().item(), values.max().item()]
    return float(np.nanmin(ends)), float(np.nanmax(ends))
