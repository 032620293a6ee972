"""``preprocess`` applies to a Dataset as it does to a list, and an odd image is no obstacle."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

import carscope
from carscope.errors import InputError
from carscope.examples.base import Recipient
from carscope.examples.kinds import as_examples
from carscope.examples.selection import Selection

MODEL = nn.Sequential(nn.Flatten(), nn.Linear(12, 2))
PIXELS = np.random.default_rng(0).integers(256, size=(20, 2, 2, 3), dtype=np.uint8)
IMAGES = [*map(Image.fromarray, PIXELS)]
TENSORS = torch.from_numpy(PIXELS) / 255
TEXTS, LABELS = ["a" * n for n in range(1, 21)], [0, 1] * 10


class Listed(Dataset):
    def __init__(self, items, transform=None):
        self.items, self.transform = [*items], transform

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        item = self.items[index]
        return (self.transform(item[0]), item[1]) if self.transform else item


def to_tensor(image):
    return torch.from_numpy(np.atleast_3d(np.array(image))) / 255


def lengths(texts):
    return torch.tensor([[len(text)] for text in texts])


def doubled(batch):
    return 2 * batch


def whole(values, preprocess):
    return Selection.of(as_examples(values, Recipient(MODEL, preprocess))).batch(np.arange(20))


PAIRS = [*zip(IMAGES, LABELS, strict=True)]
LABELLED = TensorDataset(TENSORS, torch.tensor(LABELS))


@pytest.mark.parametrize(
    ("values", "preprocess", "expected"),
    [
        (LABELLED, doubled, 2 * TENSORS),
        (DataLoader(LABELLED, batch_size=3, shuffle=True), doubled, 2 * TENSORS),
        (Listed(PAIRS), to_tensor, TENSORS),
        (PAIRS, to_tensor, TENSORS),
        (Listed({"id": "x", "image": x, "label": y} for x, y in PAIRS), to_tensor, TENSORS),
        (Listed(zip(TEXTS, LABELS, strict=True)), lengths, lengths(TEXTS)),
        (
            Listed({"text": x, "label": y} for x, y in zip(TEXTS, LABELS, strict=True)),
            lengths,
            lengths(TEXTS),
        ),
        (Subset(Listed(PAIRS, to_tensor), range(20)), to_tensor, TENSORS),  # and only once
    ],
)
def test_preprocess_applies_to_a_datasets_examples(values, preprocess, expected):
    assert torch.equal(*whole(values, preprocess).args, expected)
    assert [*map(as_examples(values, Recipient(MODEL, preprocess)).label, range(20))] == LABELS


@pytest.mark.parametrize(
    ("values", "preprocess", "message"),
    [
        (Listed(PAIRS, to_tensor), doubled, "its own transform"),
        (LABELLED, lambda image: image.convert("RGB"), "leave preprocess out"),
        (Listed(zip(IMAGES, IMAGES, LABELS, strict=True)), to_tensor, "takes one image, text or"),
    ],
)
def test_preprocess_is_never_passed_over(values, preprocess, message):
    with pytest.raises(InputError, match=message):
        whole(values, preprocess)


def test_a_dataset_gives_the_lists_result():
    settings = {"preprocess": to_tensor, "studies": ["verdicts"]}
    settings["concepts"] = {"tint": carscope.edits.tint()}
    listed = carscope.audit(MODEL, IMAGES, LABELS, **settings)
    assert carscope.audit(MODEL, Listed(PAIRS), **settings).metrics == listed.metrics


@pytest.mark.parametrize("place", [0, 13])
def test_an_image_of_another_mode_is_converted_unless_preprocess_does_that(place):
    images = [*IMAGES]
    images[place] = Image.new("RGBA", (2, 2), (0, 0, 0, 0))
    expected = TENSORS.clone()
    expected[place] = 1
    assert torch.equal(*whole(images, to_tensor).args, expected)
    expected[place] = 0
    assert torch.equal(*whole(images, lambda x: to_tensor(x.convert("RGB"))).args, expected)


def test_examples_that_cannot_be_stacked_are_named():
    images = [*IMAGES[:13], Image.new("RGB", (3, 2)), *IMAGES[14:]]
    inputs = Selection.of(as_examples(images, Recipient(MODEL, to_tensor)))
    with pytest.raises(InputError, match=r"inputs\[13\] becomes \(2, 3, 3\), and inputs\[8\]"):
        list(inputs.batches(8))
