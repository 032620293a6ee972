"""Models that follow a written rule, so that their true effects are known by editing the input."""

import torch
from audits import audit, rows
from torch import nn

N = 600
LABELS = torch.arange(N) % 2


class Reader(nn.Module):
    """Column 0 holds the class. Columns 1 and 2 hold concepts, which the layer always encodes."""

    def __init__(self, rule):
        super().__init__()
        self.layer, self.rule = nn.Linear(4, 4, bias=False), rule
        self.layer.weight.data = torch.linalg.qr(rows(4, 4))[0]

    def forward(self, x):
        scores = self.rule(self.layer(x) @ self.layer.weight.detach())
        return scores.reshape(len(x), -1)


def examples(seed=0):
    content = rows(N, 4, seed=seed) * torch.tensor([1, 0.2, 0.2, 1])
    content[:, 0] += 4 * LABELS - 2
    return content


def chance(probability, seed, count=N):
    return torch.rand(count, generator=torch.Generator().manual_seed(seed)) < probability


def marked(inputs, where=True, column=1, height=3.0):
    return inputs + torch.eye(4)[column] * (torch.ones(len(inputs)) * where * height)[:, None]


def mark(example):
    return example + torch.tensor([0, 3.0, 0, 0])


def true_effect(model, before, after):
    return (model(after).sigmoid() - model(before).sigmoid()).mean().item()


def judged(model, inputs, labels=LABELS, **options):
    return audit(model, inputs, labels, studies=["verdicts"], **options)


def verdict(result, concept="c"):
    return result.tables["verdicts"].set_index("concept").loc[concept]


def on_last_class(result, concept="c"):
    return result.tables["effects"].query("concept == @concept").iloc[-1]


RELIES, IGNORES = Reader(lambda x: 2 * x[:, 0] + 1.5 * x[:, 1]), Reader(lambda x: 2 * x[:, 0])
MOSTLY_ON_ONES = chance(0.2 + 0.5 * LABELS, 1)
