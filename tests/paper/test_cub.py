import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from birds import write_birds
from PIL import Image
from runs import page_of, run_here

import carscope
from carscope.config.params import TrainParams
from carscope.errors import InputError
from carscope.paper import training
from carscope.paper.cases import cub
from carscope.paper.cases.cub import network
from carscope.paper.data import Split
from carscope.paper.splitting import with_validation


@pytest.fixture
def root(tmp_path):
    return write_birds(tmp_path / "download/CUB_200_2011")


def read(data, labels="class", **settings):
    sources = cub.CASE.locate(data, None, weights="random", labels=labels, **settings)
    return cub.read(sources, labels=labels)


def relabel(root, change):
    path = root / "attributes/image_attribute_labels.txt"
    lines = [change(*line.split()) or line for line in path.read_text().splitlines()]
    path.write_text("\r\n".join(lines))


def test_concepts_are_majority_votes_of_those_who_could_see(root):
    def change(image, attribute, present, certainty, time):
        number = int(image)
        if attribute == "1" and number % 3 == 1 and number > 7:  # red, but mostly out of sight
            return f"{image} 1 0 1 0 {time}"  # and with the official file's extra field
        if attribute == "3" and number > 32:  # test images have no vote
            return f"{image} 3 1 4 {time}"

    relabel(root, change)
    examples, truth = read(root.parent)
    assert list(truth) == ["has_colour::red", "has_colour::warm"]
    assert np.array_equal(truth, np.column_stack([examples.labels == 0, examples.labels < 2]))
    assert examples.classes[0] == "Box bird 1"
    own = read(root, labels="image")[1]["has_colour::red"]
    assert (own.sum(), own.isna().sum()) == (3, 13)


def test_a_table_gives_the_same_concepts_in_any_order(root, tmp_path):
    table = pd.DataFrame({"Class ID": [3, 1, 2], "Remarks": "x", "has_colour::red": [0, 1, 0]})
    table.to_csv(tmp_path / "t.csv", index=False, sep=";")
    truth = read(root, concepts=str(tmp_path / "t.csv"))[1]
    assert truth.equals(read(root)[1][["has_colour::red"]])
    table.assign(**{"Class ID": [2, 0, 1]}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"no row with class_id 3.*start at 1"):
        read(root, concepts=str(tmp_path / "t.csv"))


def test_missing_images_make_a_subset_and_damaged_files_are_named(root):
    shutil.rmtree(root / "images/0")
    examples, _ = read(root)
    assert (len(examples.labels), len(examples.classes)) == (32, 2)
    assert "lacks them: 16 photographs" in " ".join(examples.origin.notes)
    path = root / "images/1/bird 1.png"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"bird 1.png cannot be read"):
        read(root)
    path.unlink()
    labels = root / "attributes/image_attribute_labels.txt"
    labels.write_text("\n".join(labels.read_text().splitlines()[:-5]))
    with pytest.raises(InputError, match="lacks a 1 or 0"):
        read(root)


def test_a_subject_is_cut_out_by_its_mask_or_else_its_box(root, tmp_path):
    (masks := root.parent / "segmentations/1").mkdir(parents=True)
    outline = np.zeros((40, 60), np.uint8)
    outline[10:20, 20:40] = 255
    Image.fromarray(outline).save(masks / "bird 1.png")
    (tmp_path / "scenes").mkdir()
    Image.new("RGB", (9, 9), "white").save(tmp_path / "scenes/white.png")
    examples, _ = read(root, scenes=str(tmp_path / "scenes"))
    rows, scenery = np.array([0, 3]), examples.scenery
    assert list(scenery.outlined_by(rows)) == ["mask", "box"]
    masked, boxed = scenery.pasted(examples.inputs(rows), rows, np.array([0, 0])) * 255
    # The crop is the middle 40 x 40, so the box is the middle half each way.
    assert (
        pytest.approx(np.tile([200, 30, 30], (96**2, 1)))
        == boxed[:, 64:160, 64:160].reshape(3, -1).T
    )
    assert (boxed[:, :48] == 255).all()
    assert (boxed[:, :, 176:] == 255).all()
    assert masked[:, 80, 112] == pytest.approx([200, 30, 30])
    assert (masked[:, 120:] == 255).all()


def test_the_real_subset(data_root):
    examples, truth = read(data_root / "cub")
    assert (len(examples.rows(Split.TRAIN)), len(examples.rows(Split.TEST))) == (1500, 1389)
    truth = truth.iloc[examples.rows(Split.TRAIN)]
    assert (truth.shape[1], (np.minimum(truth.sum(), (1 - truth).sum()) >= 50).sum()) == (112, 101)
    assert set(cub.CASE.featured) <= set(truth)
    assert read(data_root / "cub", labels="image")[1].shape == (2889, 89)


@pytest.mark.parametrize(
    ("name", "side", "widths"),
    [
        ("inception_v3", 299, [288 * 35**2, 768 * 17**2, 2048 * 64, 2048 * 64, 2048]),
        ("resnet50", 224, [256 * 56**2, 512 * 28**2, 1024 * 14**2, 2048 * 49, 2048]),
    ],
)
def test_the_networks_are_timms_with_random_weights(name, side, widths, tmp_path):
    model, theirs = (
        cub.MODELS[name],
        timm.create_model(cub.MODELS[name]).eval(),
    )
    torch.save(theirs.state_dict(), tmp_path / "own.pth")
    start = network.pretrained(tmp_path / "own.pth", model)
    ours, images = network.build(model, 3, True), torch.rand(2, 3, side, side)
    ours.load_state_dict({key: torch.tensor(value) for key, value in start.items()}, strict=False)
    found = carscope.activations(ours, images, cub.INCEPTION if side == 299 else cub.RESNET)
    assert [values.shape[1] for values in found.values()] == widths
    mean, std = (torch.tensor(theirs.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        expected = theirs.forward_features((images - mean) / std).mean(dim=(2, 3))
    assert found["avgpool"] == pytest.approx(
        expected.numpy(), rel=1e-3, abs=1e-3 * expected.max().item()
    )
    with pytest.raises(InputError, match="does not fit resnet18"):
        network.pretrained(tmp_path / "own.pth", "resnet18")


@pytest.mark.parametrize("precision", [{}, {"cpu": torch.bfloat16}], ids=["full", "mixed"])
def test_augmented_training_with_sgd_resumes_exactly(root, monkeypatch, precision):
    monkeypatch.setattr(training, "MIXED_PRECISION", precision)
    examples, truth = read(root)
    examples = with_validation(examples, truth, 0.1, 0)
    assert not np.array_equal(examples.inputs([0], augmented=True), examples.inputs([0]))

    def train(epochs, **options):
        def build():
            return torch.nn.Sequential(
                torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3)
            )

        params = TrainParams(optimizer="sgd", epochs=epochs, batch_size=8, learning_rate=0.5)
        return training.train(build, examples, params, seed=0, device="cpu", **options)

    straight = train(3)
    assert train(3, resume=train(1)).history == straight.history
    assert straight.history[-1]["validation_loss"] < straight.history[0]["validation_loss"]


@pytest.mark.slow
def test_a_new_head_on_real_photographs(cub_folder, data_root, tmp_path):
    root = tmp_path / "data/CUB_200_2011"
    shutil.copytree(
        cub_folder, root, ignore=shutil.ignore_patterns("0??.*"), copy_function=shutil.copyfile
    )
    (root / "images").chmod(0o755)
    for species in ("012.*", "014.*", "017.*"):
        for folder in (cub_folder / "images").glob(species):
            (root / "images" / folder.name).symlink_to(folder)
    settings = {
        "cub.concepts": str(data_root / "cub/concepts/koh112_class_concepts.csv"),
        "cub.scenes": str(data_root / "backgrounds"),
        "attribution.examples": 1,
        "attribution.steps": 4,
        "density.trials": 3,
    }
    studies = ["accuracy", "global", "attribution", "background"]
    result = run_here(tmp_path, "cub", studies, root, settings)
    assert "inner products layer3" in [task["name"] for task in result.manifest["tasks"]]
    assert result.metrics["model/accuracy"] > 0.9
    assert result.metrics["global/r_tcar"] > 0.95
    assert result.metrics["background/r_tcar"] > 0.8
    assert len(result.tables["skipped_concepts"]) + result.concepts["concept"].nunique() == 112
    assert "by bounding box" in page_of(result)
    assert result.probe("layer3", result.concepts["concept"][0], "cav").coef_.shape == (1, 50_176)
