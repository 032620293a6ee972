"""Two sets with no labels, on MNIST with a faint simulated line. See docs/usage.md.

python benchmarks/planted/unlabelled.py DATA
"""

import gzip
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from worlds import fit

import carscope
from carscope.util.arrays import Array

SIDE, TRAINED, AUDITED, FAINT, TARGET = 300, 6000, 1000, 0.25, 3
TRAINING = {"clean": (0.3, 0.3), "shortcut": (0.9, 0.02)}  # with the line: of the 3s; of the rest


def read(file: Path, header: int) -> Array:
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)


def lined(images: Array, where: Array | bool = True) -> Array:
    line = FAINT * np.multiply.outer(np.broadcast_to(where, len(images)), np.arange(28) == 22)
    return np.maximum(images, line[..., None]).astype(np.float32)


def main(data: Path) -> None:
    every = read(data / "mnist/train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28) / np.float32(
        255
    )
    digits = read(data / "mnist/train-labels-idx1-ubyte.gz", 8).astype(int)
    for seed, training in enumerate(["clean"] * 5 + ["shortcut"] * 3, 2000):
        random = np.random.default_rng(seed)
        trained, audited, spare = np.split(
            random.permutation(len(every)), [TRAINED, TRAINED + AUDITED]
        )
        has = random.random(TRAINED) < np.where(digits[trained] == TARGET, *TRAINING[training])
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
        fit(
            model,
            torch.from_numpy(lined(every[trained], has)),
            torch.from_numpy(digits[trained]),
            3,
        )
        plain, fresh = every[spare[:SIDE]], every[spare[-5000:]]
        # As in a folder of examples that were gathered for the concept, 3s are common among them.
        weights = np.where(digits[spare[SIDE:5000]] == TARGET, 5.0, 1.0)
        others = every[
            random.choice(spare[SIDE:5000], SIDE, replace=False, p=weights / weights.sum())
        ]
        concepts = {"line": carscope.Concept(lined(others), plain)}
        result = carscope.audit(
            model, every[audited], digits[audited], concepts=concepts, studies=["verdicts"]
        )
        with torch.no_grad():
            before, after = (model(torch.from_numpy(x)).softmax(1) for x in (fresh, lined(fresh)))
        (row,) = result.verdicts.itertuples()
        true = (after - before).mean(dim=0)[int(row.label)]
        print(
            f"{training}: true {true:+.3f}, {row.verdict} at {row.effect:+.3f}, by {row.evidence}"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
