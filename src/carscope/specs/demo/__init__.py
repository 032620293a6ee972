"""What ``carscope demo`` starts from: a spec, digits, and a model that has learned a shortcut.

>>> from carscope.specs.demo import model
>>> [name for name, _ in model.build().named_children()]
['conv1', 'conv2', 'hidden', 'head']
"""

from importlib.resources import files
from io import BytesIO
from typing import Any

import numpy as np
import safetensors.torch
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch.optim.adam import adam

from carscope.specs.demo import model

ADAM: dict[str, Any] = {"lr": 0.005, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
ADAM |= {"weight_decay": 0, "amsgrad": False, "maximize": False}
MARKED, SHARE = 3, 0.15  # the class that has the mark in training; of the digits in the field


def demo_files() -> dict[str, bytes]:
    digits, random = load_digits(), np.random.default_rng(0)
    images = (digits.images[:, None] / 16).astype(np.float32)
    trained, field, labels, field_labels = train_test_split(
        images, digits.target, train_size=0.4, stratify=digits.target, random_state=0
    )
    trained[labels == MARKED, 0, :6, 0] = 1
    field[random.random(len(field)) < np.where(field_labels == MARKED, 0.5, SHARE), 0, :6, 0] = 1
    np.savez(data := BytesIO(), images=field, digit=field_labels)
    return {
        "digits.yaml": files(__name__).joinpath("digits.yaml").read_bytes(),
        "model.py": files(__name__).joinpath("model.py").read_bytes(),
        "weights.safetensors": safetensors.torch.save(_trained(trained, labels).state_dict()),
        "digits.npz": data.getvalue(),
    }


def _trained(images: np.ndarray, labels: np.ndarray) -> torch.nn.Module:
    torch.manual_seed(0)
    network, inputs, targets = model.build(), torch.tensor(images), torch.tensor(labels)
    weights: list[Any] = [*network.parameters()]
    means, squares = ([*map(torch.zeros_like, weights)] for _ in range(2))
    steps = [torch.zeros(()) for _ in weights]
    for _ in range(30):
        for rows in torch.randperm(len(inputs)).split(64):
            loss = torch.nn.functional.cross_entropy(network(inputs[rows]), targets[rows])
            slopes = [*torch.autograd.grad(loss, weights)]
            with torch.no_grad():  # the class Adam would import the compiler, which takes seconds
                adam(weights, slopes, means, squares, [], steps, **ADAM)
    return network
