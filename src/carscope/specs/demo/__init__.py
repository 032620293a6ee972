"""What ``carscope demo`` starts from: a spec, digits, and a model that has learned a shortcut.

>>> from carscope.specs.demo import model
>>> [name for name, _ in model.build().named_children()]
['conv1', 'conv2', 'hidden', 'head']
"""

from importlib.resources import files
from io import BytesIO

import numpy as np
import safetensors.torch
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from carscope.specs.demo import model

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
    optimizer = torch.optim.Adam(network.parameters(), lr=0.005)
    for _ in range(30):
        for rows in torch.randperm(len(inputs)).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs[rows]), targets[rows]).backward()
            optimizer.step()
    return network
