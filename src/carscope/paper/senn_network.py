"""A self-explaining neural network (Alvarez-Melis and Jaakkola, 2018) for small images."""

import torch
from torch import nn
from torch.nn import functional

CONCEPTS, ROBUSTNESS, SPARSITY = 5, 0.1, 2e-5


class Senn(nn.Module):
    """Its logits are the sum of its concepts, each weighted by its relevance to the class."""

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        channels, height, width = shape
        self.concepts = nn.Sequential(_features(shape), nn.Linear(128, CONCEPTS))
        self.relevances = nn.Sequential(
            _features(shape),
            nn.Linear(128, CONCEPTS * classes),
            nn.Unflatten(1, (CONCEPTS, classes)),
        )
        quarter = 16, height // 4, width // 4
        self.decoder = nn.Sequential(
            nn.Linear(CONCEPTS, torch.Size(quarter).numel()),
            nn.ReLU(),
            nn.Unflatten(1, quarter),
            nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(8, channels, 4, stride=2, padding=1),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return _aggregate(self.concepts(images), self.relevances(images))


def objective(model: Senn, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    varied = images.detach().requires_grad_()
    concepts, relevances = model.concepts(images), model.relevances(varied)
    signs = torch.randint(2, (len(images), relevances.shape[2])).to(images) * 2 - 1
    return (
        functional.cross_entropy(_aggregate(concepts, relevances), labels)
        + ROBUSTNESS * instability(concepts, relevances, varied, signs).norm(dim=1).mean()
        + functional.mse_loss(model.decoder(concepts), images)
        + SPARSITY * concepts.abs().sum(dim=1).mean()
    )


def instability(
    concepts: torch.Tensor, relevances: torch.Tensor, images: torch.Tensor, signs: torch.Tensor
) -> torch.Tensor:
    """The logits' gradient, less what it would be with constant relevances, summed with ``signs``.

    That is the gradient through the relevances alone. With random signs, its squared length
    estimates the whole Jacobian's, from one backward pass in place of one a class and concept.
    """
    total = (_aggregate(concepts, relevances) * signs).sum()
    return torch.autograd.grad(total, images, create_graph=True)[0].flatten(1)


def _aggregate(concepts: torch.Tensor, relevances: torch.Tensor) -> torch.Tensor:
    return (concepts[:, :, None] * relevances).sum(dim=1)


def _features(shape: tuple[int, ...]) -> nn.Module:
    channels, height, width = shape
    return nn.Sequential(
        nn.Conv2d(channels, 10, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(10, 20, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(20 * (height // 4) * (width // 4), 128),
        nn.ReLU(),
    )
