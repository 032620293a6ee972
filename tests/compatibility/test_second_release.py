"""What commit e320aab stored opens whole. ``test_release.py`` covers commit 151249a."""

import json
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import skops.io
from forking import forked_python
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file

import carscope
from support import finish, start

PROGRAM = Path(__file__).with_name("storing.py")
given = SimpleNamespace(**runpy.run_path(str(PROGRAM)))
MODELS = ["estimator", "network"]


@pytest.fixture(scope="module")
def stored(second_release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    python = [forked_python()]
    finish(start(folder / "home", PROGRAM, command=python, cwd=folder, PYTHONPATH=second_release))
    return folder


@pytest.fixture(scope="module")
def expected(stored):
    return pickle.loads((stored / "expected.pickle").read_bytes())


def assert_holds(now, then):
    """Today's table may have more columns."""
    assert_frame_equal(now[then.columns], then)


@pytest.mark.parametrize(
    "name", ["audit", *(f"{a}-{m}" for a in ("scan", "repair") for m in MODELS)]
)
def test_every_table_metric_and_file_is_there(stored, expected, name, tmp_path):
    result = carscope.load(stored / name)
    assert result.metrics == expected["metrics"][name]
    assert result.tables.keys() == expected["tables"][name].keys()
    for table, then in expected["tables"][name].items():
        assert_holds(result.tables[table], then)
    assert all(note in str(result) for note in result.notes)
    assert result._repr_html_()
    result.save(tmp_path / "copy")
    for file in result.manifest["files"]:
        assert (tmp_path / "copy" / file).read_bytes() == (stored / name / file).read_bytes()


def test_saved_and_pickled_probes_decide_as_they_did(stored, expected):
    audit, rows = carscope.load(stored / "audit"), given.ROWS.numpy()
    saved = [audit.probe("0", "flag", kind) for kind in ("car", "cav", "mean")]
    pickled = pickle.loads((stored / "probes.pickle").read_bytes())
    decisions = expected["decisions"]
    for probe, then in zip(saved + pickled, decisions[:3] + decisions, strict=True):
        np.testing.assert_allclose(probe.decision_function(rows), then)
    for region in (saved[0], pickled[0]):
        np.testing.assert_allclose(region.density(rows), expected["density"])
    assert_frame_equal(audit.predict(given.network(), given.ROWS), expected["inside"])


@pytest.mark.parametrize("model", MODELS)
def test_a_scans_findings_still_edit_as_they_did(stored, expected, model):
    scan = carscope.load(stored / f"scan-{model}")
    findings, members, edited = expected[f"scan-{model}"]
    assert_holds(scan.findings, findings)
    assert_holds(scan.members, members)
    assert edited
    example = given.TABLE.iloc[0] if model == "estimator" else given.ROWS[0]
    for finding, then in edited.items():
        # A suspect is now the whole column. The changelog gives this way to its two values.
        written = json.loads(scan.findings.set_index("finding").loc[finding, "edit"])
        assert scan.suspects[finding].name == written["column"]["name"]
        add = carscope.edits.column(**written["column"]).add
        assert np.array_equal(np.asarray(add(example), float), then)


@pytest.mark.parametrize("model", MODELS)
def test_a_repair_keeps_its_outcome_and_its_model(stored, expected, model):
    folder = stored / f"repair-{model}"
    repair, (passed, before, after) = carscope.load(folder), expected[f"repair-{model}"]
    assert repair.passed == passed
    assert_holds(repair.before, before)
    assert_holds(repair.after, after)
    if model == "estimator":
        file = folder / "model/model.skops"
        estimator = skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))
        outputs = estimator.predict_proba(given.TABLE)
    else:
        (network := given.network()).load_state_dict(
            load_file(folder / "model/weights.safetensors")
        )
        outputs = network(given.ROWS).detach().numpy()
    np.testing.assert_allclose(outputs, expected[model])
