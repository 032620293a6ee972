"""Effects estimated from CEBaB's unedited reviews, beside those of its crowd workers' edits."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from backbones import SENTIMENT, Classifier, Remembering
from records import print_table
from torch import nn

import carscope

ASPECTS = ["food", "service", "ambiance", "noise"]


def compare(data: Path, edited_file: str) -> None:
    whole = transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    backbone = Remembering("SST-2", lambda ids, mask: whole(ids, mask).logits)
    model = Classifier(backbone, nn.Identity())

    def encode(texts: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
        encoded = tokenizer(texts, padding=True, return_tensors="pt")
        return encoded["input_ids"], encoded["attention_mask"]

    def read(name: str) -> pd.DataFrame:
        table = pd.read_csv(data / "cebab" / name)
        table = table.iloc[np.argsort(table["text"].str.len(), kind="stable")]
        texts = list(table["text"])
        logits = torch.cat([model(*encode(texts[n : n + 32])) for n in range(0, len(texts), 32)])
        sides = {aspect: table[aspect].map({"Positive": 1, "Negative": 0}) for aspect in ASPECTS}
        return table.assign(positive=logits.softmax(1)[:, 1].numpy(), **sides)

    reviews, edited = read("train_observational.csv"), read(edited_file)
    backbone.save()
    figures = {"Edits": [], "Plain difference": []}
    for aspect in ASPECTS:
        versions = edited[(edited["is_original"] == 1) | (edited["edit_type"] == aspect)]
        pairs = versions.groupby(["original_id", aspect])["positive"].mean().unstack().dropna()
        figures["Edits"].append((pairs[1] - pairs[0]).mean())
        figures["Plain difference"].append(reviews.groupby(aspect)["positive"].mean().diff()[1])
    labels = reviews["stars"].map({"1": 0, "2": 0, "4": 1, "5": 1})
    ways = {
        "no labels": (None, None),
        "`causes_label=True`": (labels, True),
        "left to judge": (labels, None),
    }
    for title, (given, said) in ways.items():
        result = carscope.audit(
            model,
            list(reviews["text"]),
            given,
            concepts={a: carscope.Concept(reviews[a], causes_label=said) for a in ASPECTS},
            preprocess=encode,
            studies=["verdicts"],
            params={"examples": "all"},
        )
        figures[f"carscope, {title}"] = list(
            result.tables["effects"].query("label == '1'")["effect"]
        )
    rows = [
        [
            title,
            *(f"{v:.2f}" for v in own),
            f"{np.abs(np.subtract(own, figures['Edits'])).mean():.3f}",
        ]
        for title, own in figures.items()
    ]
    print_table(["", *(aspect.capitalize() for aspect in ASPECTS), "Mean error"], rows)
