"""A pretrained image network from timm, with a new head for the species."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from carscope.errors import InputError, first_line
from carscope.util.arrays import Array

REPLACED = ("fc.", "AuxLogits.")  # ImageNet's head, and Inception's auxiliary one


def build(model: str, classes: int, finetune: bool) -> nn.Module:
    backbone: Any = timm.create_model(model, num_classes=0)
    config = backbone.pretrained_cfg
    parts = OrderedDict[str, nn.Module](normalise=Normalise(config["mean"], config["std"]))
    for name, module in backbone.named_children():
        if name == "global_pool":
            break
        parts[name] = module.requires_grad_(finetune)
    parts["avgpool"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    parts["head"] = nn.Linear(backbone.num_features, classes)
    return nn.Sequential(parts)


class Normalise(nn.Module):
    """Normalisation as a first layer, so that the inputs are plain pixels from 0 to 1."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean)[:, None, None])
        self.register_buffer("std", torch.tensor(std)[:, None, None])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self.mean) / self.std


def pretrained(path: Path, model: str) -> dict[str, Array]:
    """The backbone's weights, from timm's or torchvision's file. No pickled code is run."""
    remedy = f"Point cub.weights at timm's or torchvision's weights for {model}."
    try:
        if path.suffix in (".pt", ".pth", ".bin"):
            state = torch.load(path, map_location="cpu", weights_only=True)
        else:
            from safetensors.torch import load_file

            state = load_file(path)
        state = {name: value for name, value in state.items() if not name.startswith(REPLACED)}
        backbone = timm.create_model(model, num_classes=0)
        backbone.load_state_dict(state)
    except Exception as error:  # each reader has its own
        raise InputError(
            f"{path} does not fit {model}: {first_line(error):.200}. {remedy}"
        ) from None
    return {name: value.numpy() for name, value in backbone.state_dict().items()}
