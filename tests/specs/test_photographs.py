"""A spec's subjects, and its edits that need pictures. The images are simulated."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from carscope.config.params import Action
from carscope.errors import InputError
from carscope.flows.spec_plan import plan_from_spec
from carscope.specs.build import open_spec, spec_concepts
from carscope.specs.masks import MaskFiles
from carscope.specs.schema import read_spec
from carscope.tasks.scan import SUBJECTS
from carscope.vision.subjects import as_mask

MODEL = """
import numpy as np

def build():
    return lambda images: [np.asarray(image)[..., 2].mean() / 255 for image in images]
"""
WANTED = np.pad(np.ones((24, 24), bool), 12)


@pytest.fixture
def written(tmp_path):
    random = np.random.default_rng(0)
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for number in range(64):
        pixels = random.integers(40, size=(48, 48, 3), dtype=np.uint8)
        pixels[..., 2] += np.uint8(200 * (number % 2))
        Image.fromarray(pixels).save(tmp_path / f"images/{number}.png")
        Image.fromarray(WANTED).save(tmp_path / f"masks/{number}.bmp")
    table = pd.DataFrame({"file": [f"images/{n}.png" for n in range(64)], "y": np.arange(64) % 2})
    table.assign(l=12, t=12, r=36, b=36).to_csv(tmp_path / "rows.csv", index=False)
    logo = Image.new("RGBA", (8, 8))
    logo.paste("red", (0, 0, 8, 4))
    logo.save(tmp_path / "logo.png")
    (tmp_path / "model.py").write_text(MODEL)

    def write(subject, more=""):
        (path := tmp_path / "spec.yaml").write_text(
            "model: {factory: 'model.py:build'}\n"
            f"data: {{table: rows.csv, input: file, label: y, subject: {subject}}}\n{more}"
        )
        return read_spec(path), path

    return write


@pytest.mark.parametrize("subject", ["[l, t, r, b]", "masks"])
def test_boxes_and_masks_reach_a_scan_and_a_background(written, subject):
    spec, path = written(subject, "concepts: {scenery: {edit: background}}")
    plan, _ = plan_from_spec(spec, path, {}, [], [], action=Action.SCAN)
    assert (plan.asked["tables"][SUBJECTS]["masks"] == WANTED).all()
    opened = open_spec(spec, path)
    before = np.asarray(opened.audited.data.read(0))
    after = np.asarray(spec_concepts(spec, opened)["scenery"].values["1"].source.read(0))
    assert np.array_equal(after[WANTED], before[WANTED])
    assert after[~WANTED][:, 2].min() >= 200


def test_a_pasted_file_keeps_its_transparency(written):
    edit = "{paste: {picture: logo.png, size: 0.5, at: [0, 0]}}"
    spec, path = written("masks", f"concepts: {{logo: {{edit: {edit}}}}}")
    opened = open_spec(spec, path)
    pasted = np.asarray(spec_concepts(spec, opened)["logo"].positives.source.read(0))
    assert pasted[5, 5].tolist() == [255, 0, 0]
    assert np.array_equal(pasted[18:], np.asarray(opened.audited.data.read(0))[18:])


@pytest.mark.parametrize(
    ("subject", "message"),
    [("[l, t]", "four columns"), ("[r, b, l, t]", "no box"), ("logo.png", "Name a folder")],
)
def test_a_bad_subject_is_named(written, subject, message):
    with pytest.raises(InputError, match=message):
        plan_from_spec(*written(subject), {}, [], [], action=Action.SCAN)


def test_a_mask_that_is_missing_or_damaged_is_named(written, tmp_path):
    (tmp_path / "masks/7.bmp").write_bytes(b"BM")
    with pytest.raises(InputError, match=r"7\.bmp cannot be read"):
        plan_from_spec(*written("masks"), {}, [], [], action=Action.SCAN)
    (tmp_path / "masks/7.bmp").unlink()
    with pytest.raises(InputError, match="needs one mask named 7"):
        plan_from_spec(*written("masks"), {}, [], [], action=Action.SCAN)


def outlined_object():
    """As Pascal VOC numbers its masks: the object is 3, and its outline 255."""
    return np.pad(np.pad(np.full((20, 20), 3, np.uint8), 2, constant_values=255), 12)


def with_palette():
    mask = Image.fromarray(outlined_object()).convert("P")
    mask.putpalette([0, 0, 0] * 3 + [64, 0, 0] + [0, 0, 0] * 251 + [224, 224, 192])
    return mask


def on_transparency(shade):
    return Image.fromarray(np.dstack([np.full((48, 48, 3), shade), 255 * WANTED]).astype(np.uint8))


SAVED_MASKS = {
    "numbers.png": lambda: Image.fromarray(outlined_object()),
    "palette.png": with_palette,
    "black on transparency.png": lambda: on_transparency(0),
    "white on transparency.png": lambda: on_transparency(255),
    "blue.png": lambda: Image.fromarray((WANTED[..., None] * [0, 0, 255]).astype(np.uint8)),
    "ones.tif": lambda: Image.fromarray(WANTED.astype(np.uint8)),
    "16 bits.png": lambda: Image.fromarray(WANTED.astype(np.uint16) * 65535),
    "lossy.jpg": lambda: Image.fromarray(WANTED).convert("L"),
}


@pytest.mark.parametrize("name", SAVED_MASKS)
def test_a_mask_means_the_same_however_it_was_saved(name, tmp_path):
    SAVED_MASKS[name]().save(path := tmp_path / name, **({"quality": 40} if "jpg" in name else {}))
    with Image.open(path) as opened:
        for mask in (MaskFiles([path])[0], opened):
            assert np.array_equal(as_mask(mask, (48, 48), "subject"), WANTED)
