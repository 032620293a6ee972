"""Train the network on half of the table, and write its weights and the other half into data/."""

from pathlib import Path

import torch
from model import build
from sklearn.datasets import load_breast_cancer


def main(data: Path) -> None:
    cancer = load_breast_cancer(as_frame=True)
    inputs = torch.tensor(cancer.data[::2].to_numpy()).float()
    malignant = torch.tensor(1 - cancer.target[::2].to_numpy()).float()
    torch.manual_seed(0)
    model = build()
    model.scale.mean, model.scale.std = inputs.mean(dim=0), inputs.std(dim=0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        logits = model(inputs)[:, 0]
        torch.nn.functional.binary_cross_entropy_with_logits(logits, malignant).backward()
        optimizer.step()
    data.mkdir(exist_ok=True)
    torch.save(model.state_dict(), data / "weights.pt")
    table = cancer.data.assign(diagnosis=cancer.target_names[cancer.target])
    table[1::2].to_csv(data / "tumours.csv", index=False)


if __name__ == "__main__":
    main(Path(__file__).parent / "data")
