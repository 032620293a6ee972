"""What holds for every kind of model."""

import numpy as np
import pytest
import torch
from audits import audit
from deciders import DECIDERS
from kinds import NETWORKS, PREDICTORS

import carscope


@pytest.fixture(scope="module", params=[*PREDICTORS, *NETWORKS])
def audited(request):
    kind = (PREDICTORS | NETWORKS)[request.param]()
    asked = {"concepts": {"edit": kind.edit}, "studies": (), "params": {"attribution.examples": 1}}
    result = audit(kind.model, kind.inputs, **asked, **kind.options)
    return request.param, kind, result


def test_the_effect_equals_a_plain_loops(audited):
    _, kind, result = audited
    effects, expected = result.tables["effects"], kind.effect()
    assert list(effects["label"]) == kind.classes
    assert abs(expected).max() > 1e-4
    assert effects["effect"].to_numpy() == pytest.approx(expected, rel=1e-3, abs=2e-6)


EVERY_KIND = PREDICTORS | NETWORKS | DECIDERS
QUANTITIES = {"regressor", "on_images", "own_score", "segmenter", "detector"}


@pytest.mark.parametrize("name", [name for name in EVERY_KIND if name not in QUANTITIES])
def test_names_flips_and_accuracy_are_those_of_the_models_own_predict(name):
    kind = EVERY_KIND[name]()
    with torch.no_grad():
        decided, added, removed = map(kind.predict, [kind.inputs, *kind.versions()])
    asked = {"concepts": {"edit": kind.edit}, "studies": ["verdicts"]} | kind.options

    result = audit(kind.model, kind.inputs, **asked)
    assert list(result.tables["effects"]["label"]) == kind.classes
    flipped = (added != removed).reshape(len(added), -1).any(axis=1)
    assert result.verdicts["flipped"].item() == pytest.approx(flipped.mean())
    result = audit(kind.model, kind.inputs, **asked | {"labels": decided})
    assert result.metrics["model/accuracy"] == 1


def test_every_study_runs_or_is_named_as_left_out(audited):
    name, _, result = audited
    assert "failed" not in result.manifest
    notes = [note for note in result.notes if "left out:" in note]
    if name in NETWORKS:
        assert {"usage", "accuracy", "global", "attribution"} <= result.tables.keys()
        assert not notes
    else:
        assert ("accuracy" in result.tables) == (name != "on_images")
        assert len(notes) == 1
        assert "usage" in notes[0]


def test_it_is_saved_and_its_regions_score_new_examples(audited, tmp_path):
    name, kind, result = audited
    assert "edit" in result.save(tmp_path / "out").read_text()
    loaded = carscope.load(tmp_path / "out")
    assert loaded.metrics == result.metrics
    if name != "on_images":
        preprocess = kind.options.get("preprocess")
        whole = loaded.predict(kind.model, kind.inputs, preprocess=preprocess)["edit"]
        part = loaded.predict(kind.model, kind.inputs[:7], preprocess=preprocess)["edit"]
        assert np.array_equal(whole[:7], part)


def test_it_can_be_scanned(audited, tmp_path):
    _, kind, _ = audited
    inputs, times = kind.inputs, -(-60 // len(kind.inputs))
    if isinstance(inputs, list):
        inputs = inputs * times
    groups = np.arange(len(inputs))
    found = carscope.scan(
        kind.model, inputs, groups=groups, params={"scan.edits": 300}, **kind.options
    )
    assert found.metrics["scan/edited_examples"] > 0
    assert not [note for note in found.notes if "could not run" in note]
    found.save(tmp_path)
    loaded = carscope.load(tmp_path)
    assert [*loaded.suspects] == [*found.findings.query("role == 'suspect'")["finding"]]
    assert all(isinstance(loaded.concept(n), carscope.Concept) for n in found.findings["finding"])
