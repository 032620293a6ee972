import gzip
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from runs import prepared, run_here

import carscope
from carscope.errors import CarscopeError, InputError
from carscope.paper.cases import ecg
from carscope.paper.cases.ecg import network
from carscope.paper.cases.ecg.records import cut_beats
from carscope.paper.data import Split
from support import serving

FEW = ("100", "106", "201", "202", "208", "213", "119", "116", "101")


def read(data, **settings):
    return ecg.read(ecg.locate(data, None), **settings)


@pytest.fixture(scope="module")
def archive(data_root):
    return data_root / "mitdb" / ecg.ARCHIVE


@pytest.fixture(scope="module")
def whole(archive):
    return read(archive.parent)


@pytest.fixture
def records(archive, tmp_path):
    with zipfile.ZipFile(archive) as packed:
        names = [name for name in packed.namelist() if name.split("/")[1][:3] in FEW]
        packed.extractall(tmp_path / "my records", names)
    return next((tmp_path / "my records").iterdir())


@pytest.fixture
def kaggle(data_root, tmp_path):
    (folder := tmp_path / "kaggle").mkdir()
    for part in ("train", "test"):
        packed = data_root / f"ecg-kaggle-sample/mitbih_{part}_sample.csv.gz"
        (folder / f"mitbih_{part}.csv").write_bytes(gzip.decompress(packed.read_bytes()))
    return folder


def test_a_beat_is_a_fifth_longer_than_the_median_interval():
    ramp = np.arange(2500.0)
    beats = cut_beats(ramp, 125, np.array([0, 100, 200, 400, 1240]))
    assert (beats[1] > 0).sum() == 180  # 1.2 x the median of 100, 100, 200 and 840
    assert beats[1, :180] == pytest.approx(np.arange(100, 280) / 1249)
    assert beats[4, 10:180] == pytest.approx(1)  # past its window, and so clipped


def test_the_records_give_the_published_counts(whole):
    examples, truth = whole
    assert examples.values.shape == (109_494, 1, 187)
    assert list(truth.sum()) == [2781, 7236, 803, 8043]
    assert np.array_equal(examples.labels, truth.any(axis=1))
    assert list(truth.iloc[examples.rows(Split.TEST)].sum()) == [556, 1447, 161, 1609]
    assert examples.origin.marks == ()


def test_our_beats_are_kaggles(whole, kaggle):
    def standard(examples):
        # The first 0.4 s. Kaggle's lengths come from detected peaks, and ours from annotations.
        beats = examples.values[:, 0, :50] - examples.values[:, 0, :50].mean(axis=1, keepdims=True)
        return beats / np.linalg.norm(beats, axis=1, keepdims=True).clip(1e-9)

    theirs, their_truth = read(kaggle)
    alike = standard(theirs)[::2] @ standard(whole[0]).T
    assert np.median(alike.max(axis=1)) > 0.99
    same = whole[1].to_numpy()[alike.argmax(axis=1)] == their_truth.to_numpy()[::2]
    assert same.all(axis=1).mean() > 0.85
    assert theirs.origin.marks == ("subset",)


def test_no_patient_is_in_two_splits_and_smote_sees_only_training_rows(records, tmp_path):
    examples, truth = prepared(tmp_path, "ecg", records, {"ecg.split": "patient"})
    real = examples.splits != Split.RESAMPLED
    by_patient = pd.Series(examples.splits[real]).groupby(examples.groups[real])
    assert (by_patient.nunique() == 1).all()
    assert len(by_patient) == len(FEW) - 1  # 201 and 202 are one man
    assert set(by_patient.first()) == {Split.TRAIN, Split.VALIDATION, Split.TEST}

    trained = examples.rows(Split.TRAIN, Split.RESAMPLED)
    normal = (examples.labels[trained] == 0).sum()
    assert truth["fusion"][trained].sum() == normal // 4
    spoiled = examples.values[real].copy()
    spoiled[examples.splits[real] != Split.TRAIN] = 0
    fields = {name: getattr(examples, name)[real] for name in ("labels", "splits", "groups")}
    again, _ = ecg.oversample(
        type(examples)(**vars(examples) | fields | {"values": spoiled}), truth[real], 0
    )
    assert np.array_equal(again.values[~real], examples.values[~real])


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("100.dat", lambda content: content[:-3000]),
        ("100.dat", lambda content: content[:900] + b"\7" * 9 + content[909:]),
        ("100.atr", lambda content: content[:2000]),
        ("100.hea", lambda content: b"<html>404</html>"),
        ("100.atr", None),
    ],
    ids=["short signal", "altered signal", "short annotations", "not a header", "missing"],
)
def test_a_damaged_record_is_named(records, name, spoil):
    path = records / name
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    with pytest.raises(InputError, match=r"100.*Download it again"):
        read(records)


def test_records_read_alike_however_they_were_packed(records, tmp_path):
    expected = read(records)[0]
    for header in records.glob("*.hea"):
        header.write_bytes(header.read_bytes().replace(b"\r\n", b"\n"))
    (records / "._100.dat").write_bytes(b"resource fork")
    packed = tmp_path / shutil.make_archive(tmp_path / "again", "zip", records.parent)
    for data in (records.parent, records / "100.hea", packed):
        assert np.array_equal(read(data)[0].values, expected.values)
    assert expected.origin.marks == ("subset",)


@pytest.mark.parametrize(
    "save",
    [
        {"header": False, "index": False, "float_format": "%.18e"},
        {"header": False, "index": False, "sep": ";", "decimal": ","},
        {"header": False, "index": False, "sep": "\t", "encoding": "utf-16"},
        {},
    ],
    ids=["scientific", "European", "UTF-16", "with pandas' header and index"],
)
def test_kaggles_files_however_they_were_saved(kaggle, save):
    expected = read(kaggle)[0]
    pd.read_csv(kaggle / "mitbih_train.csv", header=None).to_csv(
        kaggle / "mitbih_train.csv", **save
    )
    assert np.allclose(read(kaggle)[0].values, expected.values, atol=1e-7)


def test_title_lines_are_passed_over(kaggle):
    expected, path = read(kaggle)[0], kaggle / "mitbih_train.csv"
    path.write_bytes(b"sep=,\nBeats, 2018" + b"," * 187 + b"\n\n" + path.read_bytes())
    assert np.array_equal(read(kaggle)[0].values, expected.values)


def test_bad_beat_files(kaggle):
    with pytest.raises(InputError, match="do not say whose"):
        read(kaggle, split="patient")
    path = kaggle / "mitbih_test.csv"
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"Row 500 of .*mitbih_test.csv is not a beat"):
        read(kaggle)
    path.unlink()
    with pytest.raises(InputError, match="0 mitbih_test files"):
        read(kaggle)


def test_download(archive, records, tmp_path, monkeypatch):
    shutil.make_archive(tmp_path / "few", "zip", records)
    with serving(tmp_path) as wrong, serving(archive.parent) as right:
        monkeypatch.setattr(ecg, "MIRRORS", (wrong + "few.zip",))
        with pytest.raises(CarscopeError, match="Cannot download"):
            ecg.locate(None, tmp_path / "downloads")
        monkeypatch.setattr(ecg, "MIRRORS", (wrong + "few.zip", right + archive.name))
        assert ecg.locate(None, tmp_path / "downloads")["beats"].read() == archive.read_bytes()


def test_the_network_is_the_papers():
    hidden = carscope.activations(network.build(), np.ones((2, 1, 187), "f"), ecg.CASE.layers)
    assert [values.shape[1] for values in hidden.values()] == [16 * 93, 64 * 46, 2944, 32]


@pytest.mark.slow
def test_one_epoch_on_kaggles_sample(kaggle, tmp_path):
    settings = {"layers": "lin", "train.epochs": 1, "attribution.examples": 4, "density.trials": 2}
    settings |= {"concepts.size": 20, "concepts.holdout": 10, "concepts.repeats": 1}
    result = run_here(tmp_path, "ecg", ["global", "attribution"], kaggle, settings)
    cells = result.tables["global"]
    assert result.metrics["global/r_tcar"] == pytest.approx(cells["tcar"].corr(cells["truth"]))
    assert "figures/attribution-gallery-1.png" in result.manifest["files"]


@pytest.mark.slow
@pytest.mark.full_size
def test_the_papers_figure(archive, tmp_path):
    settings = {"layers": "lin", "train.epochs": 2, "attribution.examples": 10}
    result = run_here(tmp_path, "ecg", ["global", "attribution"], archive.parent, settings)
    assert result.metrics["global/r_tcar"] >= 0.96
    assert result.metrics["global/r_tcar"] > result.metrics["global/r_tcav"]
    assert "figures/attribution-gallery-1.png" in result.manifest["files"]
