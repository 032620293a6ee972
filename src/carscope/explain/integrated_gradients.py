"""Integrated gradients of several targets, from one forward pass. The results are Captum's."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from carscope.util.arrays import Array

AFFINE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
CLOSE_ENOUGH, MOST_PARTS = 0.03, 24  # of the sum; stretches of the line
MOST_THREADS = 4  # one thread's forward passes can keep no more busy
# (points, the example that each belongs to) -> each target's value at each point
Targets = Callable[[torch.Tensor, torch.Tensor], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class _FirstLayer:
    """An affine layer that is given the points as they are."""

    module: nn.Module
    received: Any  # the autograd node of its input
    output: GradientEdge


def integrate(
    targets: Targets,
    model: nn.Module,
    starts: torch.Tensor,
    ends: torch.Tensor,
    steps: int,
    chunk: int,
) -> torch.Tensor:
    """Return maps of shape (targets, *ends.shape), from at most ``chunk`` points at a time."""
    places, weights = (torch.tensor(v).to(ends) for v in _quadrature(steps))
    parts = torch.arange(steps).tensor_split(-(-steps // chunk))

    def forward(index: torch.Tensor) -> Iterator[Callable[[], torch.Tensor]]:
        span = ends[index] - starts[index]
        path = starts[index] + places.reshape(-1, *[1] * ends.ndim) * span
        return (_slopes(targets, model, path[part], index, weights[part]) for part in parts)

    examples = torch.arange(len(ends), device=ends.device).split(max(1, chunk // steps))
    # A model that is small enough for this has operations too short to share among threads.
    threads = torch.get_num_threads() if ends.is_cpu and chunk >= steps and examples[1:] else 1
    slopes = _call_all(chain.from_iterable(map(forward, examples)), min(threads, MOST_THREADS))
    summed = [
        sum(slopes[n + 1 : n + len(parts)], slopes[n]) for n in range(0, len(slopes), len(parts))
    ]
    return torch.cat(summed, dim=1) * (ends - starts)


def _call_all(calls: Iterable[Callable[[], torch.Tensor]], threads: int) -> list[torch.Tensor]:
    """Make the calls side by side. Only this thread prepares them, and so runs the model."""
    if threads == 1:
        return list(map(operator.call, calls))
    usual, jobs = torch.get_num_threads(), list[Future[torch.Tensor]]()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            for call in calls:
                jobs.append(pool.submit(call))
                wait(jobs[-threads - 1 : -threads])  # so that few graphs are held at once
        return [job.result() for job in jobs]
    finally:
        torch.set_num_threads(usual)


def integrate_to_sum(
    targets: Targets,
    model: nn.Module,
    start: torch.Tensor,
    end: torch.Tensor,
    steps: int,
    chunk: int,
) -> torch.Tensor:
    """``integrate`` for one example, with the line split wherever its shares miss their sum.

    A model that normalises its embeddings, as Llama does, makes its whole change next to zero.
    """
    index = torch.zeros(1, dtype=torch.long, device=end.device)

    def stretch(
        low: float, high: float, steps: int
    ) -> tuple[float, float, torch.Tensor, torch.Tensor]:
        first, last = (torch.lerp(start, end, place) for place in (low, high))
        shares = integrate(targets, model, first, last, steps, chunk)
        with torch.no_grad():
            change = torch.cat([*targets(last, index)]) - torch.cat([*targets(first, index)])
        return low, high, shares, shares.flatten(1).sum(dim=1) - change

    parts = [stretch(0, 1, steps)]
    whole = parts[0][2].flatten(1).sum(dim=1) - parts[0][3]
    allowed = CLOSE_ENOUGH * whole.abs().clamp(min=0.01)
    while len(parts) < MOST_PARTS and (sum(part[3].abs() for part in parts) > allowed).any():
        parts.sort(key=lambda part: float((part[3].abs() / allowed).max()))
        low, high, *_ = parts.pop()
        middle = (low * high) ** 0.5 or high / 10
        parts += [stretch(a, b, max(steps // 5, 2)) for a, b in ((low, middle), (middle, high))]
    return torch.stack([part[2] for part in parts]).sum(dim=0)


def _slopes(
    targets: Targets,
    model: nn.Module,
    path: torch.Tensor,
    index: torch.Tensor,
    weights: torch.Tensor,
) -> Callable[[], torch.Tensor]:
    """Run the model on ``path`` (steps, examples, ...), and return the backward passes."""
    points = path.flatten(0, 1).requires_grad_()
    with _watching(model, points) as openings:
        values = targets(points, index.repeat(len(path)))
    opening = next((o for o in openings if _is_only_way(o, values)), None)
    return partial(_backward, values, points, opening, path[0], weights)


def _backward(
    values: Sequence[torch.Tensor],
    points: torch.Tensor,
    opening: _FirstLayer | None,
    first: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    """By target, the weighted sum of the gradients at the points."""
    slopes = [_mean_slope(v, opening.output if opening else points, weights) for v in values]
    if opening:
        # Its backward pass is linear and the same at every point, so the sum over the points can
        # go first. In a small image model, that pass is most of the work.
        anywhere = first.detach().clone().requires_grad_()
        output = opening.module.forward(anywhere)
        slopes = [
            s if s is None else torch.autograd.grad(output, anywhere, s, retain_graph=True)[0]
            for s in slopes
        ]
    return torch.stack([torch.zeros_like(first) if s is None else s for s in slopes])


@cache
def _quadrature(steps: int) -> tuple[Array, Array]:
    """Give Gauss-Legendre's points and weights from 0 to 1."""
    places, weights = np.polynomial.legendre.leggauss(steps)
    return (places + 1) / 2, weights / 2


def _mean_slope(values: torch.Tensor, of: Any, weights: torch.Tensor) -> torch.Tensor | None:
    """Each example's gradient, summed over its points with ``weights``."""
    (slope,) = torch.autograd.grad(values.sum(), of, retain_graph=True, allow_unused=True)
    if slope is None:
        return None
    # In the order that it has in memory, which may be channels last, so that nothing is copied.
    order = [0, *sorted(range(1, slope.ndim), key=lambda axis: -slope.stride(axis))]
    stored = slope.permute(order)
    summed = weights.to(slope.dtype) @ stored.reshape(len(weights), -1)
    return summed.reshape(-1, *stored.shape[1:]).permute(np.argsort(order).tolist())


@contextmanager
def _watching(model: nn.Module, points: torch.Tensor) -> Iterator[list[_FirstLayer]]:
    openings: list[_FirstLayer] = []

    def note(module: nn.Module, inputs: Any, output: torch.Tensor) -> None:
        node = inputs[0].grad_fn if inputs else None
        # The model gets a copy of the points. Changing that in place gives it another node.
        is_copy = node is not None and node.name() == "CloneBackward0" and output.requires_grad
        if is_copy and getattr(node.next_functions[0][0], "variable", None) is points:  # type: ignore[union-attr]
            openings.append(_FirstLayer(module, node, get_gradient_edge(output)))

    with ExitStack() as hooks:
        for module in model.modules():
            # PyTorch has no public way to list a module's hooks.
            is_plain = not (module._forward_pre_hooks or "forward" in vars(module))
            if type(module) in AFFINE and is_plain:
                hooks.enter_context(module.register_forward_hook(note, prepend=True))
        yield openings


def _is_only_way(opening: _FirstLayer, values: Sequence[torch.Tensor]) -> bool:
    """Whether every path from the points to the targets goes through that layer."""
    sources = opening.received, opening.received.next_functions[0][0]
    pending, seen = [value.grad_fn for value in values], set()
    while pending:
        node = pending.pop()
        if node in sources:
            return False
        if node is not None and node is not opening.output.node and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return True
