"""Pretrained backbones on real data, with the edits that are planted in it as shortcuts."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
import transformers
import unlisted
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer
from torch import nn
from torchvision.transforms import v2

from carscope import Concept, edits
from carscope.util.arrays import Array

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SIDE, REVIEWS = 126, 2800  # pixels, which are nine of the ViT's patches; texts
FEATURES = Path("build/benchmark-features")


class Remembering(nn.Module):
    """A frozen backbone that runs each distinct input once, so that many heads can share it."""

    def __init__(self, name: str, features: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.features, self.file, self.passes = features, FEATURES / f"{name}.npz", 0
        self.known = dict(np.load(self.file)) if self.file.exists() else {}

    def forward(self, values: torch.Tensor, *mask: torch.Tensor) -> torch.Tensor:
        if values.requires_grad:
            self.passes += 3 * len(values)  # a backward pass costs about two forward
            return self.features(values, *mask)
        rows = [row[real == 1] for row, real in zip(values, *mask, strict=True)] if mask else values
        keys = [hashlib.sha1(row.numpy().tobytes()).hexdigest() for row in rows]
        self.passes += len(keys)
        if new := [place for place, key in enumerate(keys) if key not in self.known]:
            with torch.no_grad():
                found = self.features(*(tensor[new] for tensor in (values, *mask)))
            self.known |= {keys[place]: row.numpy() for place, row in zip(new, found, strict=True)}
        return torch.from_numpy(np.stack([self.known[key] for key in keys]))

    def __deepcopy__(self, _: Any) -> "Remembering":
        return self  # it has no weights for a repair to change

    def save(self) -> None:
        FEATURES.mkdir(parents=True, exist_ok=True)
        np.savez(self.file, **self.known)


class Classifier(nn.Module):
    def __init__(self, backbone: Remembering, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, values: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        return self.head(self.backbone(values, *([] if mask is None else [mask])))


@dataclass(frozen=True, eq=False)
class Material:
    backbone: Remembering
    examples: list[Any]
    preprocess: Callable[[Any], Any]  # as ``carscope.audit`` takes it
    batch: Callable[[list[Any]], tuple[torch.Tensor, ...]]
    labels: Callable[[np.random.Generator], Array]
    shortcuts: dict[str, Concept]

    def features(self, examples: list[Any]) -> torch.Tensor:
        starts = range(0, len(examples), 32)
        return torch.cat([self.backbone(*self.batch(examples[n : n + 32])) for n in starts])


@cache
def material(name: str, data: Path) -> Material:
    return (_reviews if name in ("DistilBERT", "Words") else _birds)(name, data)


def _birds(name: str, data: Path) -> Material:
    if name == "ResNet-18":
        features = (
            timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval().forward
        )
    else:
        vit = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()

        def features(pixels: torch.Tensor) -> torch.Tensor:
            return vit(pixels).pooler_output

    files = sorted((data / "cub/CUB_200_2011/images").glob("*/*.jpg"))
    square = v2.Compose([v2.Resize(SIDE), v2.CenterCrop(SIDE)])
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def preprocess(image: Image.Image) -> torch.Tensor:
        return (torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255 - mean) / spread

    species = pd.factorize(pd.Series([file.parent.name for file in files]))[0]

    def labels(random: np.random.Generator) -> Array:
        """The species, dealt at random into two or five classes."""
        return (random.permutation(species.max() + 1) % random.choice([2, 5]))[species]

    return Material(
        Remembering(name, features),
        [square(Image.open(file).convert("RGB")) for file in files],
        preprocess,
        lambda images: (torch.stack([*map(preprocess, images)]),),
        labels,
        {
            "caption": edits.overlay("SAMPLE", size=0.16),
            "tint": edits.tint("orange", 0.25),
            "border": edits.border(0.06),
            "blur": edits.blur(1.5),
            "street": Concept(add=partial(unlisted.street, data)),
            **{
                n: Concept(add=getattr(unlisted, n)) for n in ("logo", "sticker", "stripes", "grey")
            },
        },
    )


def _reviews(name: str, data: Path) -> Material:
    table = pd.read_csv(data / "cebab/train_inclusive.csv", dtype=str)
    table = (
        table[table["stars"].isin([*"1245"])].drop_duplicates("text").sample(frac=1, random_state=0)
    )
    # As few versions of each review as will do, since versions are not independent.
    table = table.iloc[np.argsort(table.groupby("original_id").cumcount(), kind="stable")[:REVIEWS]]
    table = table.iloc[np.argsort(table["text"].str.len(), kind="stable")]
    texts, shortcuts = (
        list(table["text"]),
        {
            "footer": edits.insert("Sent from my phone."),
            "prefix": edits.insert("Update:", at="start"),
            "filler": Concept(add=unlisted.filler),
            "dots": edits.insert("~~"),
        },
    )
    seen = texts + [own.add(text) for own in shortcuts.values() for text in texts[:100]]
    features, batch = _bag_of_words(seen) if name == "Words" else _distilbert()
    labels = (table["stars"].astype(int) > 3).to_numpy(int)
    return Material(Remembering(name, features), texts, batch, batch, lambda _: labels, shortcuts)


def _distilbert() -> tuple[Callable[..., torch.Tensor], Callable[..., Any]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    encoder = transformers.AutoModel.from_pretrained(SENTIMENT).eval()

    def batch(texts: list[str]) -> tuple[torch.Tensor, ...]:
        encoded = tokenizer(texts, padding=True, return_tensors="pt")
        return encoded["input_ids"], encoded["attention_mask"]

    return lambda ids, mask: encoder(ids, mask).last_hidden_state[:, 0], batch


def _bag_of_words(seen: list[str]) -> tuple[Callable[..., torch.Tensor], Callable[..., Any]]:
    counter = CountVectorizer(token_pattern=r"\w+|\S", binary=True, max_features=500).fit(seen)
    return torch.clone, lambda texts: (torch.tensor(counter.transform(texts).toarray()).float(),)
