"""Training a model's last layers, for a concept that its head cannot shed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy

from carscope.config.params import RepairParams
from carscope.errors import InputError
from carscope.models.layers.tap import Network
from carscope.pytorch.batch import Batch
from carscope.pytorch.modules import borrowed
from carscope.repairing.calibration import taught
from carscope.repairing.choosing import Fitted, Remedy
from carscope.repairing.design import RepairDesign
from carscope.repairing.frozen import FrozenFront, Recording
from carscope.repairing.weights import with_weights
from carscope.util import progress
from carscope.util.arrays import Array, as_numpy
from carscope.util.recall import Arrays, Recall
from carscope.util.seeds import derive_seed
from carscope.util.wording import counted, size_of

FEWEST_LAYERS, LOT = 4, 32  # modules; rows in a step, about
PENALTY = 1.0  # on the variance of an example's logits over its versions
TAUGHT = 0.7  # the share of the targets that the original gives, in place of the labels
RATE, AT_WEIGHTS = 5e-3, 1e4  # the learning rate falls with the root of any more weights


class Tuner:
    """Holds a copy of the model, and the frozen layers' outputs for fixed lots of rows."""

    def __init__(
        self,
        network: Network,
        design: RepairDesign,
        modules: list[str],
        params: RepairParams,
        seed: int,
        room: float,
        recall: Recall,
    ) -> None:
        model = with_weights(network.module, {}).float().requires_grad_(False).eval()
        count = max(FEWEST_LAYERS, len(modules) // 3) if params.layers == "auto" else params.layers
        for name in modules[-count:]:
            for weights in model.get_submodule(name).parameters(recurse=False):
                weights.requires_grad_()
        self.model, self._head, self._design, self._params = model, network.head, design, params
        self._trained = {name: w for name, w in model.named_parameters() if w.requires_grad}
        self._start, trained = self._weights(), {key.rpartition(".")[0] for key in self._trained}
        self.layers = [name for name in modules if name in trained]
        self._seed, self._room, self._recall = seed, room, recall
        self._batch_size, (self._lots, self._lot_of) = network.batch_size, _lots(design, seed)
        self._kept: dict[int, list[tuple[Array, Batch, Recording]]] = {}
        self._front: FrozenFront

    @contextmanager
    def ready(self, fits: int, original: Array | None) -> Iterator[Remedy]:
        """Announce what ``fits`` fits will cost, and yield a remedy that ``original`` teaches."""
        with borrowed(self.model):
            _, trial = next(self._batches(self._lots[0]))
            self._front = FrozenFront(self.model, self._head, trial)
            progress.display().note(self._cost(fits))
            yield Remedy("finetune", partial(self._fit, original))

    def logits(self, changed: Arrays, rows: Array) -> Array:
        self._load(changed)
        logits = np.empty((len(self._design.rows), len(self._design.dataset.classes)), np.float32)
        wanted = np.isin(self._design.rows, rows)
        with torch.no_grad():
            for number, lot in enumerate(self._lots):
                if wanted[places := self._design.at(lot)].any():
                    logits[places] = as_numpy(self._run(number))
        return logits[self._design.at(rows)]

    def _fit(self, original: Array | None, design: RepairDesign) -> Fitted:
        train = partial(self._train, design, original)
        changed = self._recall(design.mixture.origins, "finetune", train)
        return Fitted(changed, partial(self.logits, changed))

    def _train(self, design: RepairDesign, original: Array | None) -> Arrays:
        """Train on ``design``, less some groups that decide when to stop."""
        params, groups = self._params, design.dataset.groups
        folds = np.unique(design.folds[design.mixture.origins])
        stopping = design.folds == folds[0] if len(folds) > 2 else groups % 5 == 0
        targets = np.eye(len(design.dataset.classes))[design.mixture.classes]
        if original is not None:
            targets += TAUGHT * (taught(design, original) - targets)
        steps, checks = (
            self._losses(design.part(part), targets[part[design.mixture.origins]])
            for part in (~stopping, stopping)
        )
        count = sum(map(torch.numel, self._trained.values()))
        rate = RATE * min(1, np.sqrt(AT_WEIGHTS / count))
        self._load(self._start)
        optimizer = torch.optim.Adam(
            self._trained.values(), rate if params.learning_rate == "auto" else params.learning_rate
        )
        random = np.random.default_rng(derive_seed(self._seed, "finetuning"))
        best, least, best_epoch = self._start, np.inf, 0
        for epoch in progress.track(range(params.epochs), "epochs"):
            with torch.enable_grad():
                for step in random.permutation(len(steps)):
                    optimizer.zero_grad()
                    (steps[step]() * len(steps)).backward()
                    optimizer.step()
            with torch.no_grad():
                loss = sum(float(check()) for check in checks)
            if not np.isfinite(loss):
                raise InputError("Fine-tuning diverged. Lower repair.learning_rate.")
            if loss < least:
                best, least, best_epoch = self._weights(), loss, epoch
            elif epoch - best_epoch >= max(3, params.epochs // 4):
                break
        return best

    def _losses(self, design: RepairDesign, targets: Array) -> list[Callable[[], torch.Tensor]]:
        """List a function for each lot, which gives its part of the loss on ``design``."""
        mixture, lot_of = design.mixture, self._lot_of
        entries = _by_lot(lot_of[mixture.origins])
        pairs = [(sides, _by_lot(lot_of[sides.labelled_by[0]])) for sides in design.paired]

        def loss(number: int) -> torch.Tensor:
            logits, lot = self._run(number), self._lots[number]
            in_lot = entries.get(number, np.empty(0, int))
            predicted = logits[np.searchsorted(lot, mixture.rows[in_lot])]
            wanted = torch.as_tensor(targets[in_lot]).to(logits)
            each = cross_entropy(predicted, wanted, reduction="none")
            total = each @ torch.as_tensor(mixture.weights[in_lot]).to(each)
            centred = logits - logits.mean(dim=1, keepdim=True)
            for sides, places in pairs:
                if number in places:
                    rows = np.searchsorted(lot, np.array(sides.versions)[:, places[number]])
                    spread = centred[torch.as_tensor(rows)].var(dim=0).mean(dim=1)
                    total = total + PENALTY * spread.sum() / len(sides.absent)
            return total

        numbers = {*entries, *(number for _, places in pairs for number in places)}
        return [partial(loss, number) for number in sorted(numbers)]

    def _run(self, number: int) -> torch.Tensor:
        if not (parts := self._kept.get(number)):
            parts = [
                (places, replace(batch, args=(), kwargs={}), self._front.record(batch))
                for places, batch in self._batches(self._lots[number])
            ]
            self._room -= sum(recording.size for *_, recording in parts)
            if self._room >= 0:
                self._kept[number] = parts
        logits = torch.cat([self._front.logits(batch, recording) for _, batch, recording in parts])
        return logits[np.argsort(np.concatenate([places for places, *_ in parts]))]

    def _batches(self, rows: Array) -> Iterator[tuple[Array, Batch]]:
        for places, batch in self._design.dataset.inputs.take(rows).batches(self._batch_size):
            yield places, batch.placed(self.model)

    def _cost(self, fits: int) -> str:
        room, epochs, rows = self._room, self._params.epochs, len(self._design.rows)
        with torch.no_grad():
            self._run(0)
        held = (room - self._room) * len(self._lots)
        started = time.perf_counter()
        with torch.enable_grad():
            self._run(0).sum().backward()
        minutes = (time.perf_counter() - started) * len(self._lots) * epochs * fits / 60
        frozen = f"The frozen layers run once, and their outputs take about {size_of(held)}."
        if held > room:
            frozen = (
                f"The frozen layers' outputs need {size_of(held)}, and {size_of(room)} can be "
                "kept, so the rest are run in each epoch. Raise memory_gb to keep more."
            )
        elif not self._front.modules:
            frozen = "Every layer runs in each epoch."
        weights = counted(sum(map(torch.numel, self._trained.values())), "weight")
        return (
            f"Fine-tuning {weights} takes {fits} fits of up to {epochs} epochs over {rows:,} "
            f"inputs: at most about {counted(max(round(minutes), 1), 'minute')}. {frozen}"
        )

    def _weights(self) -> Arrays:
        return {name: as_numpy(weights).copy() for name, weights in self._trained.items()}

    @torch.no_grad()
    def _load(self, changed: Arrays) -> None:
        for name, values in changed.items():
            self._trained[name].copy_(torch.tensor(values))


def _lots(design: RepairDesign, seed: int) -> tuple[list[Array], Array]:
    """Return each lot's rows, and each example's lot. A lot has all versions of its examples."""
    links = [(design.mixture.origins, design.mixture.rows)]
    links += [(sides.labelled_by[0], rows) for sides in design.paired for rows in sides.versions]
    origins, rows = map(np.concatenate, zip(*links, strict=True))
    rest = np.setdiff1d(design.rows, rows)  # which are only predicted
    random, lots = np.random.default_rng(derive_seed(seed, "lots")), 0
    size = max(4, LOT * len(np.unique(origins)) // len(np.unique(rows)))
    lot_of = np.zeros(len(design.folds), int)
    for fold in np.unique(design.folds):
        examples = random.permutation(np.unique(origins[design.folds[origins] == fold]))
        lot_of[examples] = lots + np.arange(len(examples)) // size
        lots += -(-len(examples) // size)
    rest = rest[np.argsort(design.folds[rest], kind="stable")]
    fitted = [np.unique(rows[places]) for places in _by_lot(lot_of[origins]).values()]
    return fitted + [np.sort(rest[n : n + LOT]) for n in range(0, len(rest), LOT)], lot_of


def _by_lot(lots: Array) -> dict[int, Array]:
    """The places that have each number, in the numbers' order."""
    return dict(pd.Series(lots).groupby(lots).indices)
