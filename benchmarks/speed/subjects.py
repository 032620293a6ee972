"""Real models and examples for whole audits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

import carscope

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAIRS, BATCH = 400, 32
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class Subject:
    model: nn.Module
    examples: Any
    concepts: dict[str, Any]
    preprocess: Any = None
    labels: Any = None

    def __post_init__(self) -> None:
        self.model.to(DEVICE)

    def audit(self, **params: Any) -> Any:
        options = {"concepts": self.concepts, "preprocess": self.preprocess, "params": params}
        return carscope.audit(self.model, self.examples, self.labels, **options)

    @torch.no_grad()
    def probabilities(self, examples: list[Any]) -> Any:
        """One bare pass, with texts of like length together."""
        texts = isinstance(examples[0], str)
        order = np.argsort([len(text) if texts else 0 for text in examples], kind="stable")
        outputs = []
        for start in range(0, len(order), BATCH):
            batch = [examples[row] for row in order[start : start + BATCH]]
            if texts:
                encoded = self.preprocess(batch, padding=True, return_tensors="pt")
                outputs.append(self.model(**encoded.to(DEVICE)).logits)
            else:
                outputs.append(self.model(torch.stack([*map(self.preprocess, batch)]).to(DEVICE)))
        return torch.cat(outputs).softmax(dim=1).cpu().numpy()[np.argsort(order)]


def bird_files(data: Path, count: int) -> list[Path]:
    files = sorted((data / "cub/CUB_200_2011/images").glob("*/*.jpg"))
    return files[:: len(files) // count][:count]


def photographs(data: Path, side: int, count: int = PAIRS) -> list[Image.Image]:
    from torchvision.transforms import v2

    square = v2.Compose([v2.Resize(side), v2.CenterCrop(side)])
    return [square(Image.open(f).convert("RGB")) for f in bird_files(data, count)]


def resnet(data: Path, classes: int = 2, side: int = 112, count: int = PAIRS) -> Subject:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    statistics = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    return _on_birds(model, model.fc, photographs(data, side, count), statistics, classes)


class SmallerPictures(nn.Module):
    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit, self.classifier = vit.vit, vit.classifier

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.vit(pixels, interpolate_pos_encoding=True)[0][:, 0])


def vit(data: Path) -> Subject:
    from transformers import AutoModelForImageClassification

    pretrained = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    model = SmallerPictures(pretrained).eval()
    return _on_birds(model, model.classifier, photographs(data, 112), ([0.5] * 3,) * 2, 2)


def _on_birds(
    model: nn.Module, head: nn.Linear, images: list[Image.Image], statistics: Any, classes: int
) -> Subject:
    """The head keeps the ImageNet classes that it scores highest on these photographs."""
    mean, spread = torch.tensor(statistics)[..., None, None]

    def preprocess(image: Image.Image) -> torch.Tensor:
        return (torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255 - mean) / spread

    with torch.no_grad():
        kept = model(torch.stack([*map(preprocess, images[::25])])).mean(dim=0).topk(classes)[1]
    head.weight.data, head.bias.data = head.weight.data[kept], head.bias.data[kept]
    return Subject(
        model, images, {"caption": carscope.edits.overlay("SAMPLE", size=0.16)}, preprocess
    )


def distilbert(data: Path, count: int) -> Subject:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    texts = pd.read_csv(data / "cebab/train_inclusive.csv", dtype=str)["text"].drop_duplicates()
    return Subject(
        AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval(),
        texts[texts.str.len().between(40, 120)].sample(count, random_state=0).tolist(),
        {
            "footer": carscope.edits.insert("Sent from my phone."),
            "prefix": carscope.edits.insert("Update:", at="start"),
            "place": carscope.edits.insert("This was in Iraq."),
        },
        AutoTokenizer.from_pretrained(SENTIMENT),
    )


def small_network() -> Subject:
    """On scikit-learn's digits. Each concept is one of the 20 pixels that vary most."""
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    inputs, labels = torch.tensor(pixels / 16).float(), torch.tensor(digits)
    layers = nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)
    model = nn.Sequential(*layers).double()  # so that it trains to the same weights anywhere
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs.double()), labels).backward()
        optimizer.step()
    varying = np.argsort(-pixels.std(axis=0))[:20]
    masks = {f"pixel {n}": pixels[:, n] > np.median(pixels[:, n]) for n in varying}
    return Subject(model.float(), inputs, masks, labels=labels)
