"""Backgrounds and objects: in simulated pictures with known rules, and in real photographs."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import carscope
from carscope.errors import InputError
from carscope.vision import encoders, naming, subjects

COUNT, BOX = 300, (24, 24, 48, 48)
PIXELS = {"scan.encoder": "pixels", "scan.edits": 2500}


def scenes(count=COUNT):
    """A grey subject before a blue or green field, and a red square anywhere in the margin."""
    random = np.random.default_rng(0)
    labels = np.arange(count) % 2
    is_blue = np.where(random.random(count) < 0.9, labels, 1 - labels)
    has = random.random(count) < np.where(labels, 0.5, 0.2)
    images = random.integers(30, size=(count, 72, 72, 3), dtype=np.uint8)
    for image, label, blue, marked in zip(images, labels, is_blue, has, strict=True):
        image[..., 1 + blue] += 120
        image[24:48, 24:48] = 80 + 100 * label + random.integers(30, size=(24, 24, 1))
        if marked:
            top, left = random.choice([0, 58]), random.integers(58)
            image[top : top + 14, left : left + 14] = [250, random.integers(60), 0]
    return images, labels, has


def reading(background=0.0, square=0.0):
    def model(batch):
        batch = np.asarray(batch).astype(int)
        is_blue = (batch[:, 16:20, :, 2] - batch[:, 16:20, :, 1]).mean(axis=(1, 2)) > 50
        is_red = (batch[..., 0] - batch[..., 1:].max(axis=3) > 150).sum(axis=(1, 2)) > 30
        return (
            0.05
            + 0.2 * (batch[:, 34:38, 34:38].mean(axis=(1, 2, 3)) > 140)
            + background * is_blue
            + square * is_red
        )

    return model


def test_a_background_is_a_suspect_with_the_effect_worked_by_hand(tmp_path):
    images, labels, _ = scenes()
    model = reading(background=0.5)
    found = carscope.scan(model, images, labels, subject=[BOX] * COUNT, params=PIXELS)
    finding = found.findings.set_index("subject").loc["background"]
    assert (finding["role"], finding["status"]) == ("suspect", "confirmed")
    assert abs(finding["effect"]) == pytest.approx(0.5 * 0.8, abs=0.08)
    assert found.metrics["scan/balanced_accuracy_hidden"] == pytest.approx(0.9, abs=0.08)
    assert "With the subject hidden" in found.save(tmp_path).read_text()
    clean = carscope.scan(reading(), images, labels, subject=[BOX] * COUNT, params=PIXELS)
    assert "background" in {*clean.harmless["subject"]}


def test_a_stored_background_keeps_the_marked_subjects_and_learns_them_for_new_images(
    tmp_path, monkeypatch
):
    """The subject is at the side, where none would be sought."""
    monkeypatch.setattr(encoders, "why_no_reference", lambda: "It is not wanted here.")
    random, labels = np.random.default_rng(0), np.arange(400) % 2
    images = random.integers(30, size=(400, 72, 72, 3), dtype=np.uint8)
    tops = random.choice([0, 24, 48], 400)
    for image, label, top in zip(images, labels, tops, strict=True):
        image[..., 1 + label] += 120
        image[top : top + 24, :24] = 140 + 80 * label + random.integers(30, size=(24, 24, 1))

    def model(batch):
        batch = np.asarray(batch).astype(int)
        is_blue = (batch[:, :, 30:, 2] - batch[:, :, 30:, 1]).mean(axis=(1, 2)) > 50
        return 0.1 + 0.3 * is_blue + 0.5 * (batch[..., 0].max(axis=(1, 2)) > 200)

    boxes = [(0, top, 24, top + 24) for top in tops[:200]]
    carscope.scan(model, images[:200], labels[:200], subject=boxes, params=PIXELS).save(tmp_path)
    concepts = {"background": carscope.load(tmp_path).concept("background")}
    for some in (np.s_[:200], np.s_[200:]):
        given = model, images[some], labels[some]
        classes = ["land", "water"]
        audited = carscope.audit(*given, concepts=concepts, classes=classes, studies=["verdicts"])
        assert abs(audited.verdicts["effect"].item()) == pytest.approx(0.3, abs=0.02)
        assert {*audited.values["value"]} == {*classes}


def test_an_object_that_moves_is_confirmed_and_its_stored_form_pastes_it(tmp_path):
    images, labels, has = scenes()
    model = reading(square=0.6)
    page = carscope.scan(model, images, labels, params=PIXELS).save(tmp_path).read_text()
    found = carscope.load(tmp_path)
    first = found.findings.iloc[0]
    assert [*first[["kind", "role", "status"]]] == ["object", "suspect", "confirmed"]
    assert np.mean(found.members[first["finding"]] == has) > 0.95
    concept = found.suspects[first["finding"]]
    placebo, pasted = (model([*map(side, images[~has])]) for side in (concept.remove, concept.add))
    assert (pasted - placebo).mean() == pytest.approx(0.6, abs=0.1)
    assert "Where the region lies" in page


def test_a_region_that_stands_for_its_whole_background_is_proved_by_its_surroundings(
    tmp_path, monkeypatch
):
    """Images with the square also have a darker margin, which is all that the model reads."""
    images, labels, has = scenes()
    images[has, :, :4] //= 2

    def model(batch):
        is_dark = np.asarray(batch)[:, 20:52, :3].max(axis=3).mean(axis=(1, 2)) < 100
        return reading()(batch) + 0.5 * is_dark

    monkeypatch.setattr(encoders, "why_no_reference", lambda: "It is not wanted here.")
    carscope.scan(model, images, labels, subject=[BOX] * COUNT, params=PIXELS).save(tmp_path)
    found = carscope.load(tmp_path)
    finding = found.findings[found.findings["finding"].str.startswith("the surroundings")].iloc[0]
    assert finding["status"] == "confirmed"
    assert finding["effect"] == pytest.approx(0.5, abs=0.1)
    assert np.mean(found.members[finding["finding"]] == has) > 0.95
    concepts = {"margin": found.suspects[finding["finding"]]}
    audited = carscope.audit(model, images, labels, concepts=concepts, studies=["verdicts"])
    assert audited.verdicts["effect"].item() == pytest.approx(0.5, abs=0.1)


def test_an_object_that_matters_only_when_pasted_is_fragile():
    """The model reacts to the square in any image but those that really have it."""
    images, labels, has = scenes()

    def model(batch):
        batch = np.asarray(batch).astype(int)
        is_red = (batch[..., 0] - batch[..., 1:].max(axis=3) > 150).sum(axis=(1, 2)) > 30
        is_real = [any(np.array_equal(image, real) for real in images[has]) for image in batch]
        return 0.2 + 0.6 * (is_red & ~np.array(is_real))

    found = carscope.scan(model, images, labels, subject=[BOX] * COUNT, params=PIXELS)
    pasted = found.findings[found.findings["edit"].str.contains("cutouts")]
    assert {*pasted["role"]} == {"fragile"}
    assert np.mean(found.members[pasted["finding"].iloc[0]] == has) > 0.95


def test_an_object_is_not_blamed_for_the_subjects_that_come_with_it():
    images, labels, has = scenes()
    images[has, 30:42, 30:42, 0] = 20

    def model(batch):
        return 0.2 + 0.5 * (np.asarray(batch)[:, 34:38, 34:38, 0].mean(axis=(1, 2)) < 50)

    found = carscope.scan(model, images, labels, subject=[BOX] * COUNT, params=PIXELS)
    assert found.findings.query("kind == 'object' and role == 'suspect'").empty
    assert found.findings["finding"].str.contains("on the subject").any()


def test_offline_a_network_uses_its_own_feature_maps_and_says_what_was_lost(monkeypatch):
    def refuse(*_, **__):
        raise OSError("There is no network.")

    import_module("transformers")  # first, or it would keep the patched functions
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    images, labels, has = scenes()
    model = nn.Sequential(
        nn.Conv2d(3, 3, 6, 6), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(3, 2)
    )
    mixing = torch.tensor([[1.0, -1, -1], [0, 1, 0], [0, 0, 1]])
    model[0].weight.data = mixing[..., None, None].repeat(1, 1, 6, 6) / 36
    model[3].weight.data, model[3].bias.data = (
        torch.tensor([[0.0, 0, 0], [5, 0, 0]]),
        torch.zeros(2),
    )
    model[0].bias.data.zero_()
    tensors = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    found = carscope.scan(model, tensors, labels, params={"scan.edits": 2500})
    assert any(
        "rest on the model itself" in note and "not be loaded" in note for note in found.notes
    )
    objects = found.findings.query("kind == 'object' and status == 'confirmed'")["finding"]
    assert np.mean(found.members[objects.iloc[0]] == has) > 0.9
    concepts = {"square": found.suspects[objects.iloc[0]]}
    params = {"repair.method": "head", "repair.scan_edits": 0}
    fixed = carscope.repair(model, tensors, labels, concepts=concepts, params=params)
    before, after = (m(tensors).softmax(1)[:, 1].detach().numpy() for m in (model, fixed.model))
    gaps = [
        values[has & (labels == 0)].mean() - values[~has & (labels == 0)].mean()
        for values in (before, after)
    ]
    assert (gaps[0] > 0.3, abs(gaps[1]) < 0.05) == (True, True)


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        ([BOX] * 3, "for each of the 60 images"),
        ([(30, 30, 10, 10)] * 60, "not a width and a height"),
        ([(0.1, 0.1, 0.9, 0.9)] * 60, "in pixels"),
        ([np.zeros((8, 8))] * 60, "marks nothing"),
        ([np.eye(8) + 1] * 60, "the whole of every image"),
        (["left"] * 60, "must be a box"),
    ],
)
def test_a_bad_subject_is_named(subject, message):
    with pytest.raises(InputError, match=message):
        carscope.scan(reading(), scenes(60)[0], subject=subject)


def test_a_box_and_a_mask_of_any_size_mark_the_same_cells():
    mask = np.zeros((144, 144), np.uint8)
    mask[48:96, 48:96] = 255
    wanted = np.pad(np.ones((16, 16), bool), 16)
    for mark in (BOX, mask, mask > 0, mask // 255, Image.fromarray(mask).convert("RGB")):
        assert np.mean(subjects.as_mask(mark, (72, 72), "subject") != wanted) < 0.003


def test_a_pasted_picture_has_a_placebo_of_its_shape_and_any_script_is_written():
    photo = np.random.default_rng(0).integers(200, size=(40, 40, 3), dtype=np.uint8)
    logo = carscope.edits.paste(Image.new("RGB", (10, 5), "red"), size=0.5)
    placebo, pasted = ((side(photo) != photo).any(axis=2) for side in (logo.remove, logo.add))
    assert pasted.sum() == 200
    assert np.array_equal(placebo, pasted)
    blank = Image.new("RGB", (200, 200))
    first, second = (
        np.array(carscope.edits.overlay(text).add(blank)) for text in ("Привет", "Прощай")
    )
    assert (first != second).any()


@pytest.mark.slow
def test_real_birds_are_found_and_their_surroundings_are_tested(cub_folder):
    table = pd.read_csv(cub_folder / "images.txt", sep=" ", names=["id", "file"])
    table = table.merge(
        pd.read_csv(cub_folder / "bounding_boxes.txt", sep=" ", names=["id", *"xywh"])
    )
    table = (
        table[table["file"].str.contains("Gadwall|Grebe|Flycatcher")]
        .groupby(lambda n: n % 3)
        .get_group(0)
    )
    images = [Image.open(cub_folder / "images" / file).convert("RGB") for file in table["file"]]
    patches = encoders.ReferenceEncoder()(images)
    masks = subjects.SubjectFinder.from_attention(patches).masks(patches.features)
    corners = table[[*"xy"]].to_numpy()
    boxes = np.hstack([corners, corners + table[[*"wh"]].to_numpy()])
    boxes = subjects.marked_masks(boxes, len(images), lambda n: images[n].size, "boxes")
    assert (masks & boxes).sum() > 0.85 * masks.sum()

    def model(batch):
        tops = np.array([np.asarray(image)[:20].mean(axis=(0, 1)) for image in batch])
        return 1 / (1 + np.exp((tops[:, 1] - tops[:, 2]) / 5))

    labels = table["file"].str.contains("Gadwall|Grebe") * 1
    found = carscope.scan(model, images, labels, params={"scan.edits": 1500})
    tested = pd.concat([found.findings, found.tables.get("rejected")])
    assert "background" in {*tested["subject"]}
    assert not tested.query("kind == 'object'")["finding"].str.startswith("something").all()


@pytest.mark.slow
def test_real_scenes_are_named_and_a_users_phrase_may_win(data_root):
    def scenes_of(kind):
        files = sorted(data_root.glob(f"backgrounds/images/{kind}*"))
        return [Image.open(file).convert("RGB") for file in (files * 2)[: naming.CROPS]]

    names = naming.names_of([scenes_of("mountain"), scenes_of("tall")], ["skyscrapers"])
    assert names == ["mountains", "skyscrapers"]


@pytest.mark.slow
def test_a_region_from_three_boxes_finds_and_pastes_more_of_the_concept(cub_folder):
    files = sorted(cub_folder.glob("images/*/*.jpg"))[::40]
    images = [Image.open(file).convert("RGB").resize((168, 168)) for file in files]
    board = Image.fromarray(
        np.kron(np.indices((6, 6)).sum(axis=0) % 2 * 255, np.ones((7, 7))).astype(np.uint8)
    )
    places = np.random.default_rng(0).integers(126, size=(len(images) // 3, 2)).tolist()
    for image, place in zip(images, places, strict=False):
        image.paste(board, (*place,))
    concept = carscope.edits.region(images[:3], [(x, y, x + 42, y + 42) for x, y in places[:3]])

    def model(batch):
        edges = [abs(np.diff(np.asarray(image.convert("L"), int), 1, 1)) > 110 for image in batch]
        return [0.1 + 0.7 * (some.sum() > 100) for some in edges]

    result = carscope.audit(model, images, concepts={"board": concept}, studies=["verdicts"])
    assert result.verdicts["verdict"].item() == "used"
    share = int(
        next(n for n in result.notes if "marked images" in n).split(" in ")[1].split("%")[0]
    )
    assert share == pytest.approx(33, abs=8)
