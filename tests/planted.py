"""A spec on simulated data, with one model that leans on a mark and one that does not."""

import numpy as np
import safetensors.torch
import torch
from audits import QUICK

MODEL = """
from torch import nn
from sizes import HIDDEN

def build():
    return nn.Sequential(nn.Linear(6, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 2))
"""
SPEC = """
name: planted
model: {{factory: "model.py:build", weights: "{weights}", classes: [benign, malignant]}}
data: {{series: data/audited.npz, input: x, label: y}}
layers: ["1"]
concepts:
  mark: {{positives: data/marked.npy, negatives: data/plain.npy, paired: true}}
studies: [usage, accuracy, significance]
params: {params}
gates: {gates}
"""
NOT_USED = "[{concept: mark, must_be: not_used}, {concept: mark, must_be: present}]"


def examples(count, seed, leak=False):
    """The label follows the first feature, with noise. The last is the mark."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 6)).astype(np.float32)
    y = (x[:, 0] + 0.7 * random.normal(size=count) > 0).astype(int)
    x[:, 5] = 3 * (y if leak else random.integers(2, size=count))
    return x, y


def write_project(folder, weights="clean.safetensors", gates=NOT_USED):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(MODEL)
    (folder / "sizes.py").write_text("HIDDEN = 16\n")
    x, y = examples(300, 0)
    np.savez(folder / "data/audited.npz", x=x, y=y)
    plain = examples(80, 1)[0] * [1, 1, 1, 1, 1, 0]
    np.save(folder / "data/plain.npy", plain.astype(np.float32))
    np.save(folder / "data/marked.npy", (plain + np.eye(6)[5] * 3).astype(np.float32))
    for name, leak in {"clean": False, "shortcut": True}.items():
        safetensors.torch.save_file(trained(leak).state_dict(), folder / f"{name}.safetensors")
    return write_spec(folder, weights, gates)


def write_spec(folder, weights, gates):
    params = QUICK | {"significance.permutations": 100}
    (folder / "audit.yaml").write_text(SPEC.format(weights=weights, gates=gates, params=params))
    return folder / "audit.yaml"


def trained(leak):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
    x, y = map(torch.from_numpy, examples(20_000, 2, leak))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(80):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model
