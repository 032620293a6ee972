import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

import carscope
from carscope.errors import InputError
from carscope.paper.cases.digits import network
from carscope.paper.data import Split
from carscope.storage import output_folder
from carscope.storage.disk import DiskStore
from carscope.storage.table_format import from_csv, to_csv
from carscope.util.names import escape
from support import ROOT

FORMAT_1 = ROOT / "tests/formats/output-1"


@pytest.fixture
def write(tmp_path):
    store = DiskStore(tmp_path / "store")

    def write(files):
        manifest = {"files": store.put("key", files).files}
        output_folder.write(tmp_path / "out", store, manifest)
        return tmp_path / "out"

    return write


def test_a_run_replaces_the_earlier_runs_files_and_no_others(write):
    out = write({"tables/old.csv": b"1", "tables/edited.csv": b"1", "report.html": b"1"})
    (out / "tables/mine.csv").write_text("mine")
    (out / "tables/edited.csv").write_text("mine")
    write({"report.html": b"2"})
    assert sorted(path.name for path in (out / "tables").iterdir()) == ["edited.csv", "mine.csv"]
    assert (out / "report.html").read_text() == "2"


@pytest.mark.parametrize("name", ["report.html", "manifest.json"])
def test_someone_elses_file_is_never_overwritten(write, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match="--out"):
        write({"report.html": b"ours"})
    assert (tmp_path / "out" / name).read_text() == '{"mine": 1}'


def test_a_half_written_folder_is_refused_and_then_finished(write, monkeypatch):
    out = write({"metrics.json": {"run": 1}})
    with monkeypatch.context() as patch:
        patch.setattr(DiskStore, "chunks", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            write({"metrics.json": {"run": 2}})
    with pytest.raises(InputError, match="was stopped"):
        carscope.load(out)
    assert carscope.load(write({"metrics.json": {"run": 2}})).metrics == {"run": 2}


def test_format_1_opens_and_its_probes_score_as_they_did(digit_examples):
    examples, _ = digit_examples
    result, model = carscope.load(FORMAT_1), network.digits()
    model.load_state_dict(safetensors.torch.load_file(FORMAT_1 / "weights.safetensors"))
    rows = examples.rows(Split.TEST)
    inputs, labels = examples.inputs(rows), examples.labels[rows]
    hidden = carscope.activations(model, inputs, "lin2")["lin2"]
    for concept, stored in result.tables["global"].groupby("concept"):
        car, cav = (result.probe("lin2", concept, kind) for kind in ("car", "cav"))
        assert list(carscope.tcar(car, hidden, labels)) == list(stored["tcar"])
        assert list(carscope.tcav(cav, model, inputs, labels, layer="lin2")) == list(stored["tcav"])
    tuned = result.tables["density_trials"].query("chosen and concept == 'loop'")["gamma"].item()
    assert result.probe("lin2", "loop").density_gamma_ == tuned
    assert result.metrics["global/r_tcar"] == pytest.approx(
        np.corrcoef(result.tables["global"][["tcar", "truth"]].T)[0, 1]
    )


def test_loading_names_the_problem(tmp_path):
    out = shutil.copytree(FORMAT_1, tmp_path / "out")
    table = out / "tables/global.csv"
    table.write_bytes(table.read_bytes().replace(b"\r\n", b"\n"))
    assert len(carscope.load(out).tables["global"]) == 40
    table.write_text(table.read_text().replace("0.", "1."))
    with pytest.raises(InputError, match=r"global\.csv has been edited"):
        _ = carscope.load(out).tables
    with pytest.raises(InputError, match="Did you mean 'loop'"):
        carscope.load(out).probe("lin2", "Loop")
    with pytest.raises(InputError, match="Pass a folder"):
        carscope.load(tmp_path)
    (out / "manifest.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="newer carscope"):
        carscope.load(out)


def test_names_stay_text_in_csv():
    names = ["=1+1", " @SUM(A1)", "-2", "'quoted", "007", "NA", "", "café", 'a,"b"\nc']
    table = pd.DataFrame({"concept": names, "r": -0.1})
    content = to_csv(table)
    assert b"\n'=1+1,-0.1" in content
    assert content.startswith(b"\xef\xbb\xbf")
    pd.testing.assert_frame_equal(from_csv(content), table)


@given(st.sets(st.text("a-./2d é", max_size=4) | st.text(min_size=60, max_size=90), min_size=20))
def test_escaped_names_are_distinct_and_valid_in_mlflow(names):
    assert len({escape(name) for name in names}) == len(names)
    for name in map(escape, names):
        _validate_metric_name(f"concept/{name}/{name}/effect/{name}")


def test_escaping_is_stable():
    names = ["layer3.0", "set-size", "age >= 70", "..", "a--2d"]
    expected = ["layer3.0", "set-size", "age--20--3e--3d--2070", "--2e--2e", "a--2d--2d2d"]
    assert list(map(escape, names)) == expected
