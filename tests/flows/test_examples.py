"""The examples, run as their README says."""

import shutil

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from forking import forked_python
from nbclient import NotebookClient
from PIL import Image
from sklearn.svm import SVC

import carscope
from support import ROOT, finish, start, tables

pytestmark = pytest.mark.slow
# Less of the work that no check here reads.
SHORTER = [
    "concepts.repeats=1",
    "significance.probes=car",
    "usage.examples=10",
    "usage.controls=false",
    "attribution.examples=1",
    "attribution.steps=4",
]


@pytest.fixture
def run_example(home, tmp_path, prefect_url):
    def run(name, *arguments, settings=()):
        ignore = shutil.ignore_patterns("data", "out")
        folder = shutil.copytree(ROOT / "examples" / name, tmp_path / name, ignore=ignore)
        finish(start(home, "prepare.py", *arguments, command=[forked_python()], cwd=folder))
        words = [word for setting in settings for word in ("--set", setting)]
        finish(start(home, "audit", "audit.yaml", *words, cwd=folder, PREFECT_API_URL=prefect_url))
        return folder, carscope.load(folder / "out/audit")

    return run


def members(result, concept):
    sets = result.tables["concept_sets"]
    return sets[(sets["concept"] == concept) & (sets["repeat"] == 0)]


def test_tumours_and_its_notebook_give_the_same_figures(run_example):
    folder, result = run_example("tumours")
    assert result.metrics["model/accuracy"] > 0.9
    assert result.concepts.query("concept == 'large'")["present"].all()
    notebook = nbformat.read(folder / "audit.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    from_spec, from_notebook = tables(folder / "out/audit"), tables(folder / "out/notebook")
    del from_spec["concept_sets.csv"], from_notebook["concept_sets.csv"]  # names differ
    assert from_spec == from_notebook


def test_birds(run_example, cub_folder, full_size):
    import timm

    settings = [] if full_size else [*SHORTER, "concepts.size=60"]
    folder, result = run_example("birds", cub_folder, settings=settings)
    assert result.concepts.query("concept == 'black' and layer == 'layer4'")["present"].all()
    assert list(result.verdicts["verdict"][:2]) == ["cannot_tell"] * 2  # few species on each side
    assert result.verdicts["flipped"].iloc[2] > 0.1
    assert "goldfinch" in set(result.scores["label"])
    assert any("no labels" in note for note in result.notes)

    drawn = members(result, "black")
    species = pd.read_csv(folder / "data/photos.csv", index_col="photo")["species"]
    assert drawn.groupby(species[drawn["example"]].to_numpy())["fold"].nunique().max() == 1
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photos = [Image.open(folder / "data" / name).convert("RGB") for name in drawn["example"]]
    with torch.no_grad():
        hidden = model.forward_features(torch.stack([*map(transform, photos)])).mean(dim=(2, 3))
    assert result.probe("layer4", "black").examples_ == pytest.approx(hidden.numpy(), abs=1e-3)
    predicted = result.predict(
        folder / "audit.yaml", [folder / "data" / n for n in drawn["example"]]
    )
    assert list(predicted["black"]) == list(SVC().fit(hidden, drawn["has_concept"]).predict(hidden))


def test_sentences(run_example, full_size):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder, result = run_example("sentences", settings=[] if full_size else SHORTER)
    assert result.metrics["model/accuracy"] > 0.95
    assert set(result.scores["label"]) == {"NEGATIVE", "POSITIVE"}
    assert result.concepts.query("concept == 'negated praise'")["present"].all()
    assert list(result.verdicts["verdict"]) == ["not_used", "used", "used"]

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = AutoModelForSequenceClassification.from_pretrained(name).eval()
    tokenizer, texts = AutoTokenizer.from_pretrained(name), pd.read_csv(folder / "data/reviews.csv")
    lines = members(result, "about food")["example"].str.rpartition(" ")[2].astype(int)[:10]
    with torch.no_grad():  # one at a time, so with no padding
        alone = [
            model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[
                5
            ]
            for text in texts["text"][lines - 2]
        ]
    saved = result.probe("distilbert.transformer.layer.4", "about food").examples_[:10]
    assert saved == pytest.approx(np.stack([states[0].mean(dim=0) for states in alone]), abs=1e-4)
