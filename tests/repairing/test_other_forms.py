"""A repair is tested on values, places and materials that its fit did not see."""

import warnings
import zlib

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

import carscope

HEAD = {"repair.trials": 8, "repair.scan_edits": 0, "repair.method": "head"}
OTHER_MATERIALS = "with materials that the fit did not see"


def repair(*given, concept, **more):
    with warnings.catch_warnings(action="ignore"):
        fixed = carscope.repair(*given, concepts={"c": concept}, params=HEAD, **more)
    return fixed, fixed.tables["tests"].set_index("test")


def linear(features, labels, **settings):
    fitted = LogisticRegression(max_iter=500, **settings).fit(features, labels)
    head = nn.Linear(features.shape[1], 1)
    head.weight.data, head.bias.data = (
        torch.tensor(terms).float() for terms in (fitted.coef_, fitted.intercept_)
    )
    return head


def test_a_phrase_that_still_counts_at_the_other_end_is_not_removed():
    def features(texts):
        """The phrase at the start can be mistaken for the score."""
        score = [float(text.split("=")[1].split()[0]) + 2 * text.startswith("Hi") for text in texts]
        return torch.tensor([score, [text.endswith("Hi") for text in texts]]).T

    random = np.random.default_rng(0)
    scores = random.normal(size=500)
    labels, head = (scores + random.normal(size=500) > 0).astype(int), nn.Linear(2, 1)
    head.weight.data, head.bias.data = torch.tensor([[1.7, 3.0]]), torch.zeros(1)
    texts = [f"score={score:.4f}" for score in scores]
    fixed, trials = repair(
        head, texts, labels, concept=carscope.edits.insert("Hi"), preprocess=features
    )
    assert trials["verdict"].to_dict() == {
        "": "not_used",
        "at the start": "used",
        "in the delivered model": "not_used",
    }
    assert fixed.outcome == "failed"


def test_a_range_is_proved_between_the_values_that_it_was_fitted_on():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=600)
    x = (random.normal(size=(600, 2)) + labels[:, None] * [1.5, 2]).astype(np.float32)
    head = linear(x[300:], labels[300:])
    fixed, trials = repair(head, x[:300], labels[:300], concept=carscope.edits.column(1))
    assert trials.loc["at other values", ["verdict_before", "verdict"]].tolist() == [
        "used",
        "not_used",
    ]
    assert fixed.outcome == "removed"
    assert abs(fixed.model.weight[0, 1]) < 0.03


def test_names_that_a_function_draws_on_are_held_out():
    """Each name has a weight of its own, so a repair can only learn them one by one."""
    random = np.random.default_rng(0)
    scores = random.normal(size=800)
    labels, head = (scores + random.normal(size=800) > 0).astype(int), nn.Linear(13, 1)
    head.weight.data, head.bias.data = torch.tensor([[1.7] + [2.0] * 12]), torch.zeros(1)

    def features(texts):
        named = [[f"name{n}" in text.split() for n in range(12)] for text in texts]
        return torch.tensor(np.c_[[float(text.split()[0]) for text in texts], named])

    concept = carscope.Concept(add=lambda text: f"{text} name{zlib.crc32(text.encode()) % 12}")
    fixed, trials = repair(
        head, [f"{s:.5f}" for s in scores], labels, concept=concept, preprocess=features
    )
    assert trials.loc[OTHER_MATERIALS, "examples"] == 800
    assert "about 12 materials" in repr(fixed)
    assert trials["verdict"].tolist() == ["not_used", "used", "not_used"]
    assert not fixed.passed


@pytest.mark.slow
def test_a_background_edit_with_few_scenes_claims_no_more_than_other_scenes_show(data_root):
    side, folder, random = 96, data_root / "cub/CUB_200_2011", np.random.default_rng(0)
    files = pd.read_csv(folder / "images.txt", sep=" ", header=None, index_col=0)[1]
    boxes = pd.read_csv(folder / "bounding_boxes.txt", sep=" ", header=None, index_col=0)
    files = files[[(folder / "images" / name).exists() for name in files]].sample(
        1300, random_state=0
    )
    labels = pd.factorize(files.str[:3], sort=True)[0] % 2
    sizes = pd.read_csv(data_root / "cub/image_sizes.txt", sep=" ", header=None, index_col=0)
    scenes = {True: [], False: []}
    for file in random.permutation(sorted((data_root / "backgrounds/images").iterdir())):
        built = file.name.lower().startswith(("street", "inside", "tall", "highway"))
        scenes[built].append(Image.open(file).convert("RGB").resize((side, side)))
    birds = []
    for number, name in files.items():
        photo, (x, y, width, height) = Image.open(folder / "images" / name), boxes.loc[number]
        scale = photo.width / sizes.loc[number].iloc[0]
        bird = photo.convert("RGB").crop([scale * n for n in (x, y, x + width, y + height)])
        birds.append(Image.new("RGB", (side, side)))
        birds[-1].paste(bird.resize((64, 64)), (16, 16))

    def before(some):
        def edit(image):
            inner = image.crop((16, 16, 80, 80))
            scene = some[zlib.crc32(inner.tobytes() + some[0].tobytes()) % len(some)].copy()
            scene.paste(inner, (16, 16))
            return scene

        return edit

    def tensor(image):
        return (torch.tensor(np.array(image)).permute(2, 0, 1) / 255 - 0.45) / 0.225

    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()

    @torch.no_grad()
    def features(images):
        return torch.cat([*map(backbone, torch.stack([*map(tensor, images)]).split(50))])

    built = random.random(400) < np.where(labels[:400] == 1, 0.95, 0.05)
    trained = [before(scenes[own])(bird) for bird, own in zip(birds, built, strict=False)]
    model = nn.Sequential(backbone, linear(features(trained), labels[:400], C=0.1))
    concept = carscope.Concept(add=before(scenes[True][:10]), remove=before(scenes[False][:10]))
    fixed, trials = repair(
        model, birds[400:1100], labels[400:1100], concept=concept, preprocess=tensor
    )

    others = [scenes[own][10:] for own in (False, True)]
    fresh = [features([*map(before(some), birds[1100:])]) for some in others]
    old, new = (
        abs((own[1](fresh[1]).sigmoid() - own[1](fresh[0]).sigmoid()).mean().item())
        for own in (model, fixed.model)
    )
    (row,) = fixed.tables["outcomes"].itertuples()
    assert "about 20 materials" in row.untested
    assert OTHER_MATERIALS in trials.index
    assert old > 0.3
    assert new < 0.05 if fixed.passed else row.reduction_low < old - new
