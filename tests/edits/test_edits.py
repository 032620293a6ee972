"""The ready edits beside Pillow's own calls and values worked by hand."""

import doctest
import io

import numpy as np
import pandas as pd
import pytest
import torch
from audits import audit
from PIL import Image, ImageFilter
from torch import nn

from carscope import CarscopeError, edits

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)
PHOTO = Image.fromarray(PIXELS)
ON_IMAGES = [
    edits.jpeg(),
    edits.blur(),
    edits.tint(),
    edits.overlay("AB", size=0.4),
    edits.border(),
]


@pytest.mark.parametrize("name", edits.__all__)
def test_every_edit_has_an_example_that_runs(name):
    (test,) = doctest.DocTestFinder().find(getattr(edits, name), globs={})
    result = doctest.DocTestRunner().run(test)
    assert (result.failed, result.attempted > 0) == (0, True)


def test_images_are_edited_as_pillow_edits_them():
    PHOTO.save(file := io.BytesIO(), "JPEG", quality=20)
    assert np.array_equal(edits.jpeg(20).add(PHOTO), Image.open(file))
    assert np.array_equal(edits.blur(3).add(PHOTO), PHOTO.filter(ImageFilter.GaussianBlur(3)))
    assert np.allclose(edits.tint("red", 0.5).add(PHOTO), PIXELS / 2 + [127.5, 0, 0], atol=1)
    assert np.array_equal(
        edits.border(0.1).add(PHOTO), np.pad(PIXELS[4:-4, 4:-4], [(4, 4), (4, 4), (0, 0)])
    )
    down, across = np.nonzero(
        (np.array(edits.overlay("A", "top left", 0.3).add(PHOTO)) != PIXELS).any(2)
    )
    assert (down.max() < 20, across.max() < 30) == (True, True)
    assert np.array_equal(PHOTO, PIXELS)


@pytest.mark.parametrize("edit", ON_IMAGES)
def test_an_image_gets_the_same_edit_in_any_form(edit):
    expected, tensor = np.array(edit.add(PHOTO)), torch.from_numpy(PIXELS).permute(2, 0, 1)
    assert np.array_equal(edit.add(PIXELS), expected)
    assert np.array_equal(edit.add(tensor).permute(1, 2, 0), expected)
    assert np.allclose(edit.add(tensor / 255).permute(1, 2, 0), expected / 255, atol=1e-6)
    grey = PHOTO.convert("L")
    assert np.array_equal(edit.add(np.array(grey)[None])[0], edit.add(grey))
    with pytest.raises(CarscopeError, match="before they are normalised"):
        edit.add(tensor / 255 - 0.5)


def test_rounding_to_bytes_is_no_part_of_an_edit():
    image = torch.rand(3, 20, 20, generator=torch.Generator().manual_seed(0))
    assert torch.equal(edits.border(0.1).add(image)[:, 2:-2, 2:-2], image[:, 2:-2, 2:-2])


@pytest.mark.parametrize(
    ("edit", "before", "after"),
    [
        (
            edits.words({"he": "she"}).add,
            "He held the hen; HE did, he's sure.",
            "She held the hen; SHE did, she's sure.",
        ),
        (edits.words({"he": "she", "she": "he"}).add, "he and she", "she and he"),
        (
            edits.words({"New": "Old", "New York": r"\1"}).add,
            "New  York, New, new",
            r"\1, Old, new",
        ),
        (
            edits.words({"don't": "do", "c++": "go"}).add,
            "I don\N{RIGHT SINGLE QUOTATION MARK}t use c++.",
            "I do use go.",
        ),
        (edits.insert("Hi.", at="start").add, "Fine.", "Hi. Fine."),
        (edits.insert("really").add, "Really fine.", "Really fine."),
        (edits.delete("not").remove, "It is not a knot.", "It is a knot."),
        (edits.delete("!").remove, " Yes", " Yes"),
    ],
)
def test_words(edit, before, after):
    assert edit(before) == after


def test_series_are_disturbed_along_time_channel_by_channel():
    series = np.column_stack([np.sin(np.arange(5000.0)), 100 * np.cos(np.arange(5000.0))])
    noisy = edits.noise(0.2).add(series)
    assert np.array_equal(noisy, edits.noise(0.2).add(series.copy()))
    assert (noisy - series).std(axis=0) == pytest.approx(0.2 * series.std(axis=0), rel=0.05)
    drift = edits.drift(2).add(torch.from_numpy(series.T)).numpy().T - series
    assert np.allclose(drift, np.linspace(0, 2 * series.std(axis=0), 5000))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: edits.jpeg(0), "'quality'.*greater than or equal to 1"),
        (lambda: edits.tint("bleu"), "'colour'"),
        (lambda: edits.blur(size=2), "Its arguments are radius"),
        (lambda: edits.words({}), "'swaps'"),
        (lambda: edits.insert(" "), "'text'"),
        (lambda: edits.column("a", 1, 1), "Give two values"),
        (lambda: edits.column("sx", 0, 1).add(pd.Series({"sex": 0})), "Did you mean 'sex'"),
        (lambda: edits.column(0, 0, 0.5).add(np.arange(3)), "cannot hold 0.5"),
        (lambda: edits.words({"a": "b"}).add(np.ones(3)), "is for text"),
        (lambda: edits.noise().add("a"), "is for series"),
        (lambda: edits.blur().add(PHOTO.convert("F")), "white is not known"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(CarscopeError, match=message):
        call()


PEOPLE = pd.DataFrame(
    {"age": np.arange(80), "sex": pd.Categorical(["Female", "Male"] * 40), "job": "cook"}
)


def on_people(concept):
    def preprocess(rows):
        assert (rows["age"].dtype, list(rows["sex"].cat.categories)) == (int, ["Female", "Male"])
        columns = [rows["age"] / 80, rows["sex"].cat.codes, rows["job"] == "cook"]
        return torch.tensor(np.column_stack(columns), dtype=torch.float32)

    model = nn.Linear(3, 1)
    model.weight.data = torch.tensor([[1, 0.25, 2]])
    options = {"preprocess": preprocess, "task": "regression", "studies": ["verdicts"]}
    return audit(model, PEOPLE, concepts={"c": concept}, **options)


def test_a_column_keeps_its_type_and_compares_both_states_of_every_row():
    result = on_people(edits.column("sex", "Female", "Male"))
    assert list(result.tables["verdicts"].loc[0, ["effect", "examples"]]) == pytest.approx(
        [0.25, 80]
    )
    assert list(result.tables["changed_pairs"].loc[0, ["before", "after"]]) == [
        "sex = Female",
        "sex = Male",
    ]


def test_a_value_that_the_column_never_holds_is_doubted():
    assert "'pilot', which no row has" in " ".join(
        on_people(edits.column("job", "cook", "pilot")).notes
    )
    with pytest.raises(CarscopeError, match="as the table does: 'cook'"):
        on_people(edits.column("job", "cook", "Cook"))
    with pytest.raises(CarscopeError, match="not among its categories"):
        on_people(edits.column("sex", "female", "Male"))
