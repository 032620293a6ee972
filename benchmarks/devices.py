"""Run every study on a second device and on the CPU, compare their tables, and time them.

python benchmarks/devices.py [DEVICE]

It runs from a clone, with no network, Prefect or MLflow. The exit status is 1 if any differ.
"""

import copy
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

if find_spec("carscope") is None:
    sys.path.insert(0, str((ROOT := Path(__file__).parent.parent) / "src"))
    __import__("carscope").__path__.append(str(ROOT))  # for flows and tasks

import carscope
from carscope.config.memory import Budget
from carscope.flows.audit import run_audit
from carscope.flows.case_plan import CasePlan
from carscope.paper.request import Request
from carscope.pytorch.devices import choose_device, describe_hardware
from carscope.results.result import Result
from carscope.storage.memory import MemoryStore
from carscope.storage.output_folder import new_manifest
from carscope.tasks.runtime.caching import Run

SMALL = {
    "concepts.size": 30,
    "concepts.repeats": 1,
    "density.trials": 2,
    "significance.permutations": 3,
    "significance.max_permutations": 3,
    "attribution.examples": 4,
    "tuning.trials": 2,
    "adversarial.examples": 20,
    "adversarial.steps": 3,
}
TRAINING = {"layers": "conv2,lin2", "train.epochs": 6, "senn.epochs": 2, "concepts.holdout": 10}
COUNT = 120
# How far a figure may be from the CPU's. Rounding can move a borderline example across a probe's
# boundary. An attack starts at random, and training drifts, so those agree only roughly.
CLOSE, COUNTED, ROUGH = 1e-3, 0.1, 0.35
EXACT = ("verdicts", "effects", "usage")
RANDOM = ("adversarial",)


class Recurrent(nn.Module):
    """Packs its input, which needs the lengths on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.rnn, self.hidden, self.head = (
            nn.GRU(3, 8, batch_first=True),
            nn.Linear(8, 8),
            nn.Linear(8, 2),
        )

    def forward(self, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.head(self.hidden(self.rnn(packed)[1][0]).tanh())


class Attending(nn.Module):
    """Makes a mask of the lengths, which needs them on its own device."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 2)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, ids: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        padding = torch.arange(ids.shape[1], device=ids.device) >= lengths[:, None]
        hidden = self.block(self.embedding(ids), src_key_padding_mask=padding)
        return self.head(hidden.masked_fill(padding[..., None], 0).sum(dim=1) / lengths[:, None])


def audits() -> dict[str, Callable[[str], Result]]:
    """Small networks with random weights on simulated inputs, and one case that trains."""
    torch.manual_seed(0)
    lengths, ids = torch.randint(3, 7, (COUNT,)), torch.randint(2, 20, (COUNT, 6))
    images, series = torch.rand(COUNT, 3, 12, 12), torch.randn(COUNT, 6, 3)
    blocks = nn.Conv2d(3, 12, 3, padding=1), nn.BatchNorm2d(12), nn.ReLU(), nn.Flatten()
    convolutional = nn.Sequential(*blocks, nn.Linear(1728, 8), nn.Tanh(), nn.Linear(8, 3))

    def shifted(example: Any) -> Any:
        return (example[0] + 1) % 20 if example[0].ndim == 1 else example[0] + 1, example[1]

    edit = carscope.Concept(add=shifted)
    return {
        "images": partial(
            _audit,
            convolutional,
            images,
            carscope.edits.border(),
            images[:, 0, 5, 5],
            {"2": "mean", "5": "none"},
        ),
        "series": partial(
            _audit, Recurrent(), (series, lengths), edit, series[:, 0, 0], {"hidden": "none"}
        ),
        "tokens": partial(
            _audit, Attending(), (ids, lengths), edit, ids[:, 0].float(), {"block": "masked_mean"}
        ),
        "digits": _case,
    }


def _audit(
    model: nn.Module,
    inputs: Any,
    edit: Any,
    values: torch.Tensor,
    pooling: dict[str, str],
    device: str,
) -> Result:
    return carscope.audit(
        copy.deepcopy(model).to(device),
        inputs,
        concepts={"edit": edit, "high": values > values.median()},
        layers=list(pooling),
        pooling=pooling,
        studies=["all"],
        params=SMALL,
    )


def _case(device: str) -> Result:
    run = Run(MemoryStore(1e9), device, Budget(4))
    outputs = run_audit(
        run, CasePlan(Request.checked("digits", ["all"], SMALL | TRAINING, None, Path()))
    )
    return Result(
        new_manifest(outputs.description, device, outputs.notes, run.tasks, outputs.files),
        run.store,
    )


def faults(name: str, on_cpu: Result, on_device: Result) -> Iterator[str]:
    yield from (
        f"{name}: {study} failed. {why}"
        for study, why in on_device.manifest.get("failed", {}).items()
    )
    if missing := on_cpu.tables.keys() ^ on_device.tables.keys():
        yield f"{name}: only one device has {', '.join(sorted(missing))}"
    if name == "digits":  # it is another model on each device
        if abs(on_cpu.metrics["model/accuracy"] - on_device.metrics["model/accuracy"]) > ROUGH:
            yield f"{name}: the trained models' accuracies differ"
        return
    for title in sorted(on_cpu.tables.keys() - missing):
        allowed = CLOSE if title in EXACT else ROUGH if title in RANDOM else COUNTED
        if (gap := _gap(on_cpu.tables[title], on_device.tables[title])) > allowed:
            yield f"{name}: {title} differs by {gap:.3g}"


def _gap(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """The largest mean difference in a column, relative to its size if that is over 1."""
    if first.shape != second.shape:
        return np.inf
    first, second = (
        table.select_dtypes(float).drop(columns="needed", errors="ignore")
        for table in (first, second)
    )
    gaps = (first - second).abs().mask(first.isna() != second.isna(), np.inf).mean()
    return float((gaps / first.abs().mean().clip(lower=1)).fillna(0).to_numpy().max(initial=0))


def main() -> int:
    warnings.simplefilter("ignore")
    device, started = sys.argv[1] if sys.argv[1:] else choose_device("auto"), time.monotonic()
    if device == "cpu" and not sys.argv[1:]:
        sys.exit("PyTorch finds no GPU.")
    print(describe_hardware(choose_device(device.partition(":")[0])))
    found, seconds = [], {}
    for name, audit in audits().items():
        results = audit("cpu"), audit(device)
        found += faults(name, *results)
        for column, result in zip(("CPU", device), results, strict=True):
            steps = pd.DataFrame(result.manifest["tasks"]).groupby("name", sort=False)["seconds"]
            seconds[name, column] = steps.sum().filter(regex="^(study|train|activations)")
    print(pd.DataFrame(seconds).round(2).to_string(na_rep=""))
    print(*found or ["Every study agrees with the CPU."], sep="\n")
    print(f"It took {time.monotonic() - started:.0f} s.")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
