"""Which input features carry a concept, or a class."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn

from carscope.errors import InputError, require_count, unknown
from carscope.examples.selection import Selection
from carscope.explain.integrated_gradients import integrate, integrate_to_sum
from carscope.models.layers.tap import Network, Tap, halves_batches, tapped
from carscope.models.passes import require_finite
from carscope.models.pytorch import TorchModel
from carscope.probes.car import CAR
from carscope.pytorch.batch import Batch, device_of
from carscope.util import progress
from carscope.util.arrays import Array, as_numpy

METHODS = ("integrated_gradients", "gradient_shap")
# (logits, activations by layer, the examples' rows) -> for each target, one number an example
Target: TypeAlias = Callable[
    [torch.Tensor, dict[str, torch.Tensor], torch.Tensor], list[torch.Tensor]
]
CACHED_BYTES, FEWEST_POINTS = 16e6, 10
TOLERANCE = 0.1  # of what a map should add up to


class NoGradientError(InputError):
    """Attribution cannot reach the model's input."""


@dataclass(frozen=True)
class IntegrationPath:
    """How to get from the baseline to each example."""

    method: str
    steps: int
    seed: int
    baseline: Any = 0.0  # or a function from a batch of examples to their own baselines


@dataclass(frozen=True)
class Attributions:
    maps: list[Array]  # shaped like each example; for tokens, one value each
    change: Array  # what each should add up to

    @property
    def gaps(self) -> Array:
        return abs(np.array([values.sum(dtype=np.float64) for values in self.maps]) - self.change)


def attribute(
    probe: CAR,
    model: nn.Module,
    inputs: Any,
    *,
    layer: str,
    method: str = "integrated_gradients",
    baseline: Any = 0.0,
    n_steps: int = 50,
    batch_size: int = 256,
    random_state: int = 0,
    pooling: str = "none",
) -> Array:
    """Each input feature's share of the concept's density at ``layer``, shaped like ``inputs``.

    An example's attributions add up to its density less the baseline's, more closely as
    ``n_steps`` grows. Positive ones push it towards the concept. Of several inputs, the first is
    explained. Token ids are explained through their embeddings, which ``baseline`` then refers to.

    Parameters
    ----------
    probe : a CAR fitted at ``layer`` with ``pooling``. Call its ``tune_density`` first for the
        paper's method.
    method : "integrated_gradients" or "gradient_shap".
    baseline : the input without information: a number, one example, or one for each input.
    n_steps : points between baseline and input. GradientShap draws them from ``random_state``.
    batch_size : the most points that go through the model at once.

    Examples
    --------
    >>> import carscope, torch
    >>> model, X = torch.nn.Sequential(torch.nn.Identity()), torch.eye(2)
    >>> carscope.attribute(carscope.CAR().fit(X, [0, 1]), model, X, layer="0").round(2) + 0
    array([[-0.98,  0.  ],
           [ 0.  ,  0.98]], dtype=float32)
    """
    if not isinstance(probe, CAR):
        raise InputError(f"Attribution needs a concept density: pass a fitted CAR, not {probe!r}.")
    network = TorchModel.for_layers(model, {layer: pooling}, batch_size)
    path = IntegrationPath(method, n_steps, random_state, baseline)
    by_target = attribute_all(network, Selection.of(network.examples(inputs)), [probe], layer, path)
    if method == "integrated_gradients" and (note := incomplete(by_target, "n_steps")):
        warnings.warn(note, stacklevel=2)
    maps = by_target[0].maps
    if len({values.shape for values in maps}) > 1:
        raise InputError("The examples differ in size. Pad them alike, or pass one at a time.")
    return np.stack(maps)


@halves_batches
def attribute_all(
    network: Network,
    inputs: Selection,
    probes: Sequence[CAR],
    layer: str,
    path: IntegrationPath,
    classes: Array | None = None,
) -> list[Attributions]:
    """Attribute each probe's density and then, given ``classes``, each example's probability."""
    with tapped(network, [layer] if probes else [], inputs) as tap:
        densities = [p._density_on(device_of(tap.model) or torch.device("cpu")) for p in probes]

        def targets(logits: torch.Tensor, hidden: Any, rows: torch.Tensor) -> list[torch.Tensor]:
            values = [density(hidden[layer]) for density in densities]
            if classes is not None:
                label = torch.from_numpy(classes)[rows.cpu()].to(logits.device)
                values.append(network.kind.response(logits).gather(1, label[:, None])[:, 0])
            return values

        return _explain(targets, tap, inputs, path)


def incomplete(by_target: Sequence[Attributions], setting: str) -> str:
    """Write a note on the maps that do not add up to their change, or nothing if all do."""
    missed = total = 0
    for attributions in by_target:
        change = abs(attributions.change)
        missed += (attributions.gaps > TOLERANCE * np.maximum(change, change.mean()) + 1e-6).sum()
        total += len(change)
    return (
        f"{missed:,} of {total:,} attribution maps miss their sum by over {TOLERANCE:.0%}, so do "
        f"not trust their details. Raise {setting}, or choose another baseline."
    ) * bool(missed)


def _explain(
    target: Target, tap: Tap, inputs: Selection, path: IntegrationPath
) -> list[Attributions]:
    if path.method not in METHODS:
        raise unknown("attribution method", path.method, METHODS)
    require_count("n_steps", path.steps, least=2)
    require_count("batch_size", tap.batch_size)
    if (example := inputs.batch([0])).joined:
        raise NoGradientError(
            "Each batch joins its examples, as graphs are joined, so no input is one example's."
        )
    embedding = _embedding(tap, example.placed(tap.model))
    first = _Points(target, tap, example, np.zeros(1, dtype=int), embedding)
    own_baselines = callable(path.baseline) or (
        np.ndim(as_numpy(path.baseline)) == first.ends.ndim and len(path.baseline) > 1
    )
    # GradientShap treats several baselines as one pool, so an example with its own goes alone.
    # So does a sentence, whose padding would get a share.
    alone = (path.method == "gradient_shap" and own_baselines) or first.embedding is not None
    first.require_gradient()
    chunk = _chunk(tap, inputs)
    together = (tap.batch_size // path.steps or 1) if path.method == "gradient_shap" else chunk
    maps: dict[int, Array] = {}
    changes: dict[int, Array] = {}
    with _seeded(path.seed), torch.enable_grad():
        for rows, batch in inputs.batches(1 if alone else together):
            progress.display().advance(len(maps), len(inputs), "examples")
            points = _Points(target, tap, batch, rows, embedding)
            ends, index = points.ends, torch.arange(len(rows), device=points.ends.device)
            if callable(path.baseline):
                baselines = path.baseline(as_numpy(ends))
            else:
                baselines = _baselines(path.baseline, (len(inputs), *ends.shape[1:]))[rows]
            starts = torch.from_numpy(np.array(baselines)).to(ends)
            with torch.no_grad():
                change = torch.stack(points(ends, index)) - torch.stack(points(starts, index))
            if path.method == "gradient_shap":
                shares = _gradient_shap(points, len(change), starts[:1], path.steps)
            else:
                method = integrate if embedding is None else integrate_to_sum
                shares = method(points, tap.model, starts, ends, path.steps, chunk)
            shares = shares.to(ends.dtype) if points.embedding is None else shares.sum(dim=-1)
            maps.update(zip(rows, as_numpy(shares.transpose(0, 1)), strict=True))
            changes.update(zip(rows, as_numpy(change.T), strict=True))
    order = range(len(inputs))
    require_finite(np.array([maps[row].sum() for row in order]), "attributions", inputs)
    by_target = np.array([changes[row] for row in order], dtype=np.float64).T
    return [Attributions([maps[row][n] for row in order], sums) for n, sums in enumerate(by_target)]


def run_at(tap: Tap, batch: Batch, points: torch.Tensor) -> tuple[torch.Tensor, dict[str, Any]]:
    """Run a batch with ``points`` in place of its main input."""
    varied = batch.main_input(tap.model)
    return tap(batch.map(lambda tensor: points if tensor is varied else tensor))


def has_gradient(value: torch.Tensor, points: torch.Tensor) -> bool:
    if not value.requires_grad:
        return False
    return torch.autograd.grad(value, points, allow_unused=True, retain_graph=True)[0] is not None


def _chunk(tap: Tap, inputs: Selection) -> int:
    """How many points go through the model at once. A CPU is faster on few that stay in cache."""
    if inputs.batch([0]).placed(tap.model).tensors()[0].device.type != "cpu":
        return tap.batch_size
    fitting = int(CACHED_BYTES / tap.bytes_per_example(inputs))
    return min(tap.batch_size, max(FEWEST_POINTS, fitting))


def _gradient_shap(points: "_Points", count: int, start: torch.Tensor, steps: int) -> torch.Tensor:
    from captum.attr import GradientShap

    index, state = torch.arange(len(points.ends), device=start.device), np.random.get_state()

    def shares(number: int) -> torch.Tensor:
        np.random.set_state(state)  # the same points for every target
        method = GradientShap(lambda *arguments: points(*arguments)[number])
        return method.attribute(points.ends, start, steps, additional_forward_args=index)

    return torch.stack([shares(number) for number in range(count)])


class _Points:
    """The targets as functions of one input, or of its embeddings, with the others held fixed."""

    def __init__(
        self, target: Target, tap: Tap, batch: Batch, rows: Array, embedding: nn.Module | None
    ) -> None:
        self._target, self._tap, self._batch = target, tap, batch.placed(tap.model)
        self._rows, self.embedding = torch.from_numpy(rows), embedding
        self.ends = self._batch.main_input(tap.model)
        if self.embedding is not None:
            self.ends = self.embedding(self.ends).detach()

    def __call__(self, points: torch.Tensor, index: torch.Tensor) -> list[torch.Tensor]:
        batch = self._batch.take(index)
        if self.embedding is None:
            outputs = run_at(self._tap, batch, points)
        else:
            varied = batch.main_input(self._tap.model)

            def substitute(_module: nn.Module, ids: Any, output: torch.Tensor) -> torch.Tensor:
                if ids[0].shape == varied.shape and torch.equal(ids[0], varied):
                    return points.clone()
                if varied.ndim == 2 and torch.equal(ids[0], varied.T):
                    return points.transpose(0, 1).clone()
                return output

            with self.embedding.register_forward_hook(substitute, prepend=True):
                outputs = self._tap(batch)
        return self._target(*outputs, self._rows[index.cpu()])

    @torch.enable_grad()
    def require_gradient(self) -> None:
        points = self.ends[:1].clone().requires_grad_()
        if not all(has_gradient(v, points) for v in self(points, torch.zeros(1, dtype=torch.long))):
            raise NoGradientError(
                "No gradient reaches the model's first input. Remove any detach() or no_grad() on "
                "the way to it."
            )


def _embedding(tap: Tap, batch: Batch) -> nn.Module | None:
    """The module that the token ids go into, or None for inputs that are not tokens.

    It is found by running the model, as BART and T5 also keep one that is never called.
    """
    if (ids := batch.main_input(tap.model)).is_floating_point():
        return None
    forms, called = (ids, ids.t() if ids.ndim == 2 else ids), list[nn.Module]()

    def note(module: nn.Module, given: Any) -> None:
        if given and torch.is_tensor(given[0]) and any(map(given[0].equal, forms)):
            called.append(module)

    with ExitStack() as hooks, torch.no_grad():
        for module in tap.model.modules():
            if isinstance(module, nn.Embedding):
                hooks.enter_context(module.register_forward_pre_hook(note))
        batch.run(tap.model)
    if not called:
        raise NoGradientError(
            "Attribution needs floating-point inputs, or token ids that go into an nn.Embedding. "
            "Convert them to floating point."
        )
    return called[0]


def _baselines(baseline: Any, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(np.asarray(as_numpy(baseline), dtype=np.float64), shape)
    except (TypeError, ValueError):
        raise InputError(
            f"baseline must be a number, one example of shape {shape[1:]}, or one for each input."
        ) from None


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Captum draws from the global generators: seed numpy's, and leave both as they were."""
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(state)
