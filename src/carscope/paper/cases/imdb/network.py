"""A small CNN over word vectors (the paper's Appendix I)."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional

FILTERS, WIDTHS = 100, (3, 4, 5)


def build(words: int, dimensions: int) -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            pooled=Phrases(words, dimensions),
            head=nn.Sequential(nn.Dropout(0.5), nn.Linear(FILTERS * len(WIDTHS), 2)),
        )
    )


class Phrases(nn.Module):
    """Each filter's largest response anywhere in a text. Padding (token 0) changes nothing."""

    def __init__(self, words: int, dimensions: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, dimensions, padding_idx=0)
        with torch.no_grad():
            self.embedding.weight *= 0.1  # a word that GloVe lacks starts out saying little
        self.filters = nn.ModuleList(nn.Conv1d(dimensions, FILTERS, width) for width in WIDTHS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        vectors, padding = self.embedding(tokens).transpose(1, 2), (tokens == 0)[:, None]
        # One window starts at each word, so that even a text of one word has some.
        responses = (
            convolution(functional.pad(vectors, (0, width - 1)))
            .masked_fill(padding, 0)
            .max(dim=2)[0]
            for convolution, width in zip(self.filters, WIDTHS, strict=True)
        )
        return torch.cat(list(responses), dim=1).relu()
