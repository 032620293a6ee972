"""How the time of a model with over a million weights is rationed and shared."""

from collections import deque

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import carscope
from carscope.pytorch.batch import Batch
from carscope.storage import memory

COUNT = 300


class Heavy(nn.Module):
    """It reads an image's left half. Its unused weights make it heavy at no cost."""

    def __init__(self, classes=2):
        super().__init__()
        torch.manual_seed(0)
        self.ballast = nn.Parameter(torch.zeros(1_100_000))
        self.early = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.Tanh())
        self.late = nn.Sequential(nn.Flatten(), nn.Linear(128, 8), nn.Tanh())
        self.head = nn.Linear(8, classes)
        self.head.weight.data *= 30

    def forward(self, images):
        return self.head(self.late(self.early(images[..., :32])))


PASSES = deque()  # a list would be in the model's digest, as its module's plain values are
IMAGES = torch.rand(COUNT, 3, 64, 64, generator=torch.Generator().manual_seed(0))
LEFT = torch.arange(64) < 32
CONCEPTS = {
    "right": carscope.Concept(add=lambda image: image + ~LEFT),
    "left": carscope.Concept(add=lambda image: image + LEFT),
}


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    run = Batch.run
    monkeypatch.setattr(
        Batch, "run", lambda batch, model: PASSES.append(batch.size) or run(batch, model)
    )
    memory._KEPT.clear()
    PASSES.clear()


def test_explanation_goes_to_the_concept_that_is_used_and_says_what_it_rests_on(tmp_path):
    result = carscope.audit(Heavy(), IMAGES, concepts=CONCEPTS)
    spent, tables = sum(PASSES), result.tables
    assert result.verdicts["verdict"].tolist() == ["not_used", "used"]
    assert 3 * COUNT < spent < 2 * 3 * COUNT
    # Of 900 inputs: 0.4 at 50 points and three passes; 0.25 at three passes; 0.2 at one.
    assert tables["attribution"][["concept", "examples"]].values.tolist() == [["left", 2]]
    assert {*tables["global"].groupby(["layer", "concept"])["tcav_examples"].sum()} == {75}
    assert {*map(tuple, tables["controls"][["concept", "examples"]].values)} == {("left", 180)}
    assert sum("thorough=true" in note for note in result.notes) == 3
    page = result.save(tmp_path).read_text()
    assert "TCAV is for a subset: 75 examples" in page
    assert "In brackets: the model itself" in page

    whole = carscope.audit(Heavy(), IMAGES, concepts=CONCEPTS, params={"thorough": True})
    pd.testing.assert_frame_equal(whole.verdicts, result.verdicts)
    assert whole.tables["attribution"]["examples"].tolist() == [5, 5]
    assert whole.tables["global"]["tcav_examples"].equals(whole.tables["global"]["examples"])
    assert whole.tables["global"]["tcar"].equals(tables["global"]["tcar"])


def test_amounts_that_the_user_sets_are_kept():
    params = {"attribution.examples": 4, "significance.permutations": 60}
    studies = ["verdicts", "attribution", "significance"]
    result = carscope.audit(Heavy(), IMAGES, concepts=CONCEPTS, params=params, studies=studies)
    assert result.tables["attribution"]["examples"].tolist() == [4, 4]
    assert result.tables["significance"]["permutations"].max() == 60


def test_of_many_classes_tcav_takes_the_verdicts_class_first_and_leaves_the_rest_empty():
    model, labels = Heavy(classes=30), np.arange(COUNT) % 30
    concepts, studies = {"left": CONCEPTS["left"]}, ["verdicts", "global"]
    result = carscope.audit(model, IMAGES, labels, concepts=concepts, studies=studies)
    cells = result.tables["global"].query("layer == 'late'").set_index("label")
    assert (cells["tcav"].notna() == (cells["tcav_examples"] > 0)).all()
    assert cells["tcav"].count() == 5  # 50 examples, and ten to a class
    label, probe = result.verdicts["label"].item(), result.probe("late", "left", "cav")
    exact = carscope.tcav(probe, model, IMAGES, labels, layer="late")
    assert cells.loc[label, "tcav"] == exact[int(label)]


def test_an_audit_and_a_repair_reuse_the_scans_pass_with_the_same_results():
    model, concepts, studies = Heavy(), {"left": CONCEPTS["left"]}, ["verdicts", "accuracy"]
    labels = model(IMAGES).argmax(1).numpy() ^ (np.arange(COUNT) % 3 == 0)
    repairing = {"repair.scan_edits": 0, "repair.method": "head", "repair.trials": 2}

    def audit_and_repair(*, apart):
        for call, options in (
            (carscope.audit, {"studies": studies}),
            (carscope.repair, {"params": repairing}),
        ):
            PASSES.clear()
            if apart:
                memory._KEPT.clear()
            yield call(model, IMAGES, labels, concepts=concepts, **options).metrics, sum(PASSES)

    cold = [*audit_and_repair(apart=True)]
    memory._KEPT.clear()
    carscope.scan(model, IMAGES, labels, params={"scan.encoder": "pixels", "scan.edits": 200})
    for (metrics, spent), (first, at_first) in zip(
        audit_and_repair(apart=False), cold, strict=True
    ):
        assert metrics == first
        assert at_first - spent >= COUNT

    model.head.bias.data += torch.tensor([0.0, 1.0])
    changed = carscope.audit(model, IMAGES, labels, concepts=concepts, studies=studies)
    with torch.no_grad():
        effect = (model(IMAGES + LEFT).softmax(1) - model(IMAGES).softmax(1)).mean(0).abs()
    assert abs(changed.verdicts["effect"].item()) == pytest.approx(effect[0].item(), abs=1e-6)


def test_a_scan_ends_a_clear_test_early_and_its_interval_holds():
    model = Heavy()  # which is made to read the brightness
    for layer, weight, bias in ((model.early[0], 1 / 192, -0.5), (model.late[1], 0.1, 0)):
        nn.init.constant_(layer.weight, weight), nn.init.constant_(layer.bias, bias)
    model.head.weight.data = torch.tensor([[-0.2] * 8, [0.2] * 8])
    found = carscope.scan(model, IMAGES, params={"scan.encoder": "pixels"})
    assert found.metrics["scan/edited_examples"] <= 1200 + 2 * COUNT
    edits = found.findings.query("kind == 'nuisance' and status == 'confirmed'")
    assert edits.set_index("subject").loc["tint", "examples"] <= 20
    for row in edits.itertuples():
        edited = torch.stack([*map(found.concept(row.finding).add, IMAGES)])
        with torch.no_grad():
            true = (model(edited).softmax(1) - model(IMAGES).softmax(1))[:, int(row.label)].mean()
        assert row.effect_low <= true <= row.effect_high
