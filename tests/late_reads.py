"""A model that reads a file only when it meets one row of its table."""

import numpy as np
import pandas as pd

MODEL = """
import functools, json, pathlib, safetensors.torch, torch
HERE = pathlib.Path(__file__).parent

@functools.cache
def gain():
    return %s

class Net(torch.nn.Linear):
    def forward(self, x):
        self.last, rare = x, x[:, 0] == 7
        logits = torch.stack([0 * x[:, 1], x[:, 1]], 1)
        return logits + rare[:, None] * torch.tensor([0, gain()]) if rare.any() else logits

def build():
    return Net(2, 2)
"""
READERS = {
    "by Python": 'json.loads((HERE / "gain.json").read_text())',
    "by compiled code": 'safetensors.torch.load_file(HERE / "gain.safetensors")["gain"].item()',
    "if it exists": '3 if (HERE / "tuned").exists() else 0',
}


def write_spec(folder, model):
    folder.mkdir(exist_ok=True)
    rows = pd.DataFrame({"a": (np.arange(80) == 37) * 7.0, "b": np.linspace(-1, 1, 80)})
    rows.assign(c=np.arange(80) % 2).to_csv(folder / "rows.csv", index=False)
    data = "data: {table: rows.csv, input: [a, b]}\nconcepts: {c: {column: c}}"
    (folder / "audit.yaml").write_text(f"model: {model}\n{data}")
    return folder / "audit.yaml"
