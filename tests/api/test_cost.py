"""What an audit runs the model on, and what it shows and keeps on the way."""

import threading

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from audits import QUICK, audit, mlp, rows
from PIL import Image
from torch import nn

import carscope
from carscope.config.memory import Budget
from carscope.examples.rows import row_digests
from carscope.flows.audit import run_audit
from carscope.flows.spec_plan import plan_from_spec
from carscope.specs.schema import read_spec
from carscope.storage.disk import DiskStore
from carscope.studies import significance
from carscope.tasks.runtime.caching import Run
from carscope.util.threads import one_ahead


def convolutional(*between):
    torch.manual_seed(0)
    start = nn.Conv2d(3, 4, 8, stride=8), nn.Tanh(), *between
    return nn.Sequential(*start, nn.Flatten(), nn.Linear(256, 8), nn.Tanh(), nn.Linear(8, 2))


def test_tcav_on_large_inputs_takes_a_marked_sample_unless_thorough():
    model, images, labels = convolutional(), rows(300, 3, 64, 64), np.arange(300) % 2
    options = {"concepts": {"c": (images[:, 0, :8].mean((1, 2)) > 0).numpy()}, "layers": "1"}
    sampled, whole = (
        audit(model, images, labels, params={"thorough": own}, **options) for own in (False, True)
    )
    assert any("118 of 300" in note for note in sampled.notes)  # 96 / (1 + 95 / 150) a class
    assert not any("TCAV" in note for note in whole.notes)
    probe = whole.probe("1", "c", "cav")
    exact = carscope.tcav(probe, model, images, labels, layer="1").tolist()
    assert whole.tables["global"]["tcav"].tolist() == pytest.approx(exact)
    assert sampled.tables["global"]["tcar"].equals(whole.tables["global"]["tcar"])


class NeedsRows(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1)


class ReadsMemory(nn.Module):
    def forward(self, x):
        return x.as_strided((len(x), 256), (256, 1))


@pytest.mark.parametrize(
    ("between", "last"), [(nn.Identity(), True), (NeedsRows(), False), (ReadsMemory(), False)]
)
def test_images_go_channels_last_only_if_the_output_stays_the_same(between, last):
    model, images, seen = convolutional(between), rows(8, 3, 64, 64), []
    expected = model(images).detach().numpy()
    model.register_forward_pre_hook(lambda _, given: seen.append(not given[0].is_contiguous()))
    assert carscope.activations(model, images, "6")["6"] == pytest.approx(expected, abs=1e-5)
    assert seen[-1] == last


def test_verdicts_are_shown_at_once_and_outlive_ctrl_c(monkeypatch, capsys, tmp_path):
    def interrupt(*_, **__):
        shown.append(capsys.readouterr().err)
        raise KeyboardInterrupt

    shown, model, inputs = [], mlp(), rows(80, 4)
    concepts = {"c": carscope.Concept(add=lambda x: x + 3)}
    whole = audit(model, inputs, concepts=concepts, studies=["usage"])
    capsys.readouterr()
    monkeypatch.setattr(significance, "PermutationTest", interrupt)
    with pytest.warns(UserWarning, match="it lacks significance, global and attribution"):
        result = carscope.audit(model, inputs, concepts=concepts, params=QUICK)
    assert f"c: {whole.verdicts['verdict'][0]}" in shown[0]
    pd.testing.assert_frame_equal(result.verdicts, whole.verdicts)
    result.save(tmp_path / "out")
    assert carscope.load(tmp_path / "out").notes == result.notes


def test_ctrl_c_while_the_probes_are_fitted_leaves_the_verdicts_alone(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("carscope.tasks.fit.fit_layer", interrupt)
    result = audit(mlp(), rows(80, 4), studies=None)
    assert result.verdicts["concept"].tolist() == ["c"]
    assert "interrupted" in result.save(tmp_path / "out").read_text()
    with pytest.raises(carscope.CarscopeError, match="before it fitted its probes"):
        result.probe("3", "c")


def test_ctrl_c_before_the_verdicts_stops_the_call(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("carscope.studies.verdicts.judge", interrupt)
    with pytest.raises(KeyboardInterrupt):
        audit(mlp(), rows(80, 4), studies=None)


CODE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.side, self.joined = torch.nn.Linear(3, 3), torch.nn.Linear(3, 6)
        self.head = torch.nn.Linear(6, 2)

    def forward(self, x):
        with open(__file__ + ".log", "a") as log:
            print(len(x), file=log)
        return self.head(self.joined(x + self.side(x).tanh()).tanh())
"""
SPEC = """
model: {factory: 'counted_net.py:Net'}
data: {table: rows.csv, input: [a, b, c]}
layers: [side, joined]
concepts:
"""


def test_the_models_key_ignores_the_rows_that_a_concept_brings_in(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=[*"abc"])
    table.assign(rare=table["a"] > 1.5, other=table["b"] > 1.5).to_csv(tmp_path / "rows.csv")
    (tmp_path / "counted_net.py").write_text(CODE)
    path, plans = tmp_path / "audit.yaml", []
    for column in ("rare", "rare", "other"):  # the first plan reads more files than later ones
        path.write_text(SPEC + f"  {column}: {{column: {column}}}")
        plans.append(plan_from_spec(read_spec(path), path, {"examples": 50}, ["verdicts"], [])[0])
    assert plans[1].dataset.digest != plans[2].dataset.digest
    assert plans[1].model.digest == plans[2].model.digest


def test_one_more_concept_in_a_spec_runs_only_its_own_inputs(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=[*"abc"])
    table.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "counted_net.py").write_text(CODE)
    log, path = tmp_path / "counted_net.py.log", tmp_path / "audit.yaml"
    studies = ["usage", "accuracy", "global"]  # attribution needs new gradients at its points

    def audited(columns, store):
        edits = [
            f"  {n}: {{edit: {{column: {{name: {n}, absent: 0, present: 1}}}}}}" for n in columns
        ]
        path.write_text(SPEC + "\n".join(edits))
        plan = plan_from_spec(read_spec(path), path, QUICK | {"usage.examples": 32}, studies, [])[0]
        log.write_text("")
        run = Run(DiskStore(tmp_path / store), "cpu", Budget(4))
        files = run_audit(run, plan).files
        return sum(map(int, log.read_text().split())), files.files

    audited("a", "other")  # the first plan in a process reads more files than later ones
    audited("ab", "warm")
    (warm, files), (cold, fresh) = audited("cab", "warm"), audited("cab", "cold")
    assert files == fresh
    # Its 600 pairs, its set in the untrained copy, and 32 pairs patched. The rest are trials.
    own = 1200 + 60 + 64
    assert own <= warm < own + 40
    assert cold > 3 * own + 2 * 600


@pytest.mark.parametrize("width", [0, 1, 1000, 1001])
def test_rows_keep_the_digests_that_saved_scans_hold(width):
    row = ["a]", "a]", 2**70, -3, 1.5, float("nan"), None, True, "é", *range(width)][
        : width or None
    ]
    assert row_digests(pd.DataFrame([row], dtype=object)) == [joblib.hash(row)]


def test_pictures_that_are_read_beside_the_model_keep_their_order_and_errors(monkeypatch):
    monkeypatch.setattr("carscope.models.pytorch.thread_count", lambda: 2)
    model, threads, pixels = convolutional(), set(), (rows(70, 64, 64, 3).sigmoid() * 255).byte()
    pictures = [*map(Image.fromarray, pixels.numpy())]

    def preprocess(picture):
        threads.add(threading.get_ident())
        return torch.tensor(np.array(picture)).permute(2, 0, 1) / 255

    result = carscope.audit(
        model,
        pictures,
        concepts={"c": carscope.edits.tint("red")},
        preprocess=preprocess,
        studies=["verdicts"],
    )
    sides = pictures, [*map(carscope.edits.tint("red").add, pictures)]
    before, after = (model(torch.stack([*map(preprocess, side)])).softmax(1) for side in sides)
    assert result.tables["effects"]["effect"].tolist() == pytest.approx(
        (after - before).mean(0).tolist(), abs=1e-6
    )
    assert len(threads) > 1
    with pytest.raises(ZeroDivisionError):
        [*one_ahead(1 / n for n in (2, 1, 0))]
