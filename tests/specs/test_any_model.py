"""Specs of predictors, language models, taggers and audio, on simulated data."""

import joblib
import kinds
import numpy as np
import pandas as pd
import pytest
import soundfile
from runs import run_plan
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skops import io

from carscope import CarscopeError
from carscope.flows.spec_plan import plan_from_spec
from carscope.specs.schema import read_spec

PEOPLE = "{table: people.csv, label: income}"
SEX = "{edit: {column: {name: sex, absent: F, present: M}}}"
JOB = "{edit: {words: {nurse: pilot}}}"
CODE = """
import joblib, pathlib
import numpy as np

def load():
    return joblib.load(pathlib.Path(__file__).parent / "model.pkl")

def loudness():
    return lambda clips: [np.std(clip) * len(clip) / 800 for clip in clips]
"""


@pytest.fixture
def folder(tmp_path):
    table, labels = kinds.people()
    table.assign(income=labels).to_csv(tmp_path / "people.csv", index=False)
    (tmp_path / "lines.txt").write_text("\n".join(kinds.TEXTS))
    (tmp_path / "code.py").write_text(CODE)
    return tmp_path


def planned(folder, model, data=PEOPLE, concept=SEX, more=""):
    path = folder / "audit.yaml"
    path.write_text(f"model: {{{model}}}\ndata: {data}\nconcepts: {{c: {concept}}}\n{more}")
    return plan_from_spec(read_spec(path), path, {}, ["verdicts"], [])


def effects(*spec, **more):
    return run_plan(*planned(*spec, **more)).tables["effects"]["effect"].to_numpy()


def as_mlflow(model, folder):
    import mlflow.sklearn

    io.dump(model, folder / "trial.skops")
    types = io.get_untrusted_types(file=folder / "trial.skops")
    mlflow.sklearn.save_model(
        model,
        folder / "logged",
        serialization_format="skops",
        skops_trusted_types=types,
        pip_requirements=[],
    )


SAVERS = {
    "saved: model.skops": lambda model, folder: io.dump(model, folder / "model.skops"),
    "saved: model.onnx": lambda m, folder: (folder / "model.onnx").write_bytes(kinds.as_onnx(m)),
    "saved: logged": as_mlflow,
    "saved: model.pkl, allow_pickle: true": lambda m, folder: joblib.dump(m, folder / "model.pkl"),
    "factory: 'code.py:load'": lambda model, folder: joblib.dump(model, folder / "model.pkl"),
}


@pytest.mark.parametrize("written", SAVERS)
def test_each_form_gives_the_models_effect_and_a_key_that_follows_it(folder, written):
    keys = []
    for number, strength in enumerate([1.0, 1.0, 0.01]):
        model = kinds.pipeline(LogisticRegression(C=strength))
        if (folder / "logged").exists():
            (folder / "logged").rename(folder / f"old{number}")
        SAVERS[written](model, folder)
        plan, device = planned(folder, written)
        keys.append(plan.model.digest)
    assert keys[0] == keys[1] != keys[2]
    table = run_plan(plan, device).tables["effects"]
    assert list(table["label"]) == ["poor", "rich"]
    expected = kinds.on_people(model, model.predict_proba).effect()
    assert table["effect"].to_numpy() == pytest.approx(expected, abs=1e-5)


def test_boosted_trees_load_from_skops_and_breach_a_gate(folder):
    io.dump(kinds.boosted().model, folder / "model.skops")
    gate = "gates: [{concept: c, must_be: not_used}]"
    result = run_plan(*planned(folder, "saved: model.skops", more=gate))
    assert result.tables["gates"]["outcome"].item() == "not_met"


def test_a_registered_pyfunc_runs_only_with_allow_pickle(folder, monkeypatch):
    import mlflow

    class Rule(mlflow.pyfunc.PythonModel):
        def predict(self, model_input: pd.DataFrame):
            return 0.2 + 0.5 * (model_input["sex"] == "M").to_numpy()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    mlflow.pyfunc.save_model(folder / "rule", python_model=Rule(), pip_requirements=[])
    client = mlflow.MlflowClient()
    client.create_registered_model("rule")
    client.create_model_version("rule", (folder / "rule").as_uri())
    with pytest.raises(CarscopeError, match="could run code"):
        planned(folder, "saved: 'models:/rule/1'")
    assert effects(folder, "saved: 'models:/rule/1', allow_pickle: true") == pytest.approx(
        [-0.5, 0.5]
    )


def test_files_that_can_run_code_are_refused(folder):
    joblib.dump(kinds.boosted().model, folder / "model.pkl")
    io.dump(make_pipeline(FunctionTransformer(kinds.both)), folder / "model.skops")
    for name, cause in {"model.pkl": "is a pickle", "model.skops": "holds kinds.both"}.items():
        with pytest.raises(CarscopeError, match=f"{cause}, which could run code"):
            planned(folder, f"saved: {name}")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("causal", "choices: [' he', ' she was', ' she is very']"),
        ("chat", "choices: [' he', ' she was', ' she is very']"),
        ("sequence_to_sequence", "choices: [' he', ' she was', ' she is very']"),
        ("tagger", "score: {tokens: [PER, LOC]}"),
    ],
)
def test_a_hugging_face_folder(folder, name, settings):
    kind = kinds.NETWORKS[name]()
    kind.model.save_pretrained(folder / "model")
    kind.options["preprocess"].save_pretrained(folder / "model")
    found = effects(folder, f"huggingface: model, {settings}", "{text: lines.txt}", JOB)
    assert found == pytest.approx(kind.effect(), abs=1e-4)


def test_audio_in_any_form_is_read_as_one_channel_at_one_rate(folder):
    (folder / "clips").mkdir()
    forms = [("wav", "PCM_16"), ("WAV", "FLOAT"), ("flac", "PCM_24"), ("wav", "PCM_U8")]
    heights = np.linspace(0.1, 0.3, 24)
    for n, height in enumerate(heights):
        (suffix, subtype), rate = forms[n % 4], [8_000, 16_000, 44_100][n % 3]
        tone = height * np.sin(2 * np.pi * 200 * np.arange(rate // 10) / rate)
        channels = np.c_[tone, tone] if n % 5 else tone
        soundfile.write(folder / f"clips/{n}.{suffix}", channels, rate, subtype)
    (folder / "clips/cut.wav").write_bytes(b"RIFF")
    model, gain = "factory: 'code.py:loudness', task: regression", "{edit: {gain: {decibels: 6}}}"

    result = run_plan(*planned(folder, model, "{audio: clips, sample_rate: 8000}", gain))
    expected = (10**0.3 - 1) * heights.mean() / np.sqrt(2)
    assert result.verdicts["effect"].item() == pytest.approx(expected, rel=0.01)
    assert "clips/cut.wav" in set(result.tables["data_problems"]["example"])
    with pytest.raises(CarscopeError, match=r"set data\.sample_rate"):
        planned(folder, model, "{audio: clips}", gain)
