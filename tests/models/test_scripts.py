"""The example scripts on real pretrained models, each against a plain loop."""

import runpy
import sys

import numpy as np
import pytest
import torch
from kinds import continuations
from scipy.special import softmax
from sklearn.base import clone

import carscope
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
SHORTER = {"usage.examples": 10, "concepts.repeats": 1, "significance.probes": "car"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    def script(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples/scripts" / name))

    return script


@pytest.fixture
def thin(full_size, monkeypatch):
    """Makes a script audit only every nth example, except at full size. Returns the slice."""
    audit = carscope.audit

    def every(nth):
        if full_size:
            return slice(None)
        kept = slice(None, None, nth)

        def on_fewer(model, *columns, **options):
            if "groups" in options:
                options["groups"] = options["groups"][kept]
            return audit(model, *(column[kept] for column in columns), params=SHORTER, **options)

        monkeypatch.setattr(carscope, "audit", on_fewer)
        return kept

    return every


@torch.no_grad()
def plain_effect(scores, examples, concept):
    add, remove = concept.add, concept.remove or (lambda example: example)
    pairs = [(add(example), remove(example)) for example in examples]
    return np.mean([np.subtract(scores(after), scores(before)) for after, before in pairs], axis=0)


def effects(result):
    return result.tables["effects"]["effect"].to_numpy()


def test_adult(run, data_root):
    made = run("adult.py", data_root / "adult/adult.data.gz")
    direct, proxies = made["direct"], made["proxies"]
    model = clone(made["trees"]).fit(made["train"], made["known"])
    numbers = direct.tables["pairs"]["example"].str.extract(r"(\d+)\]")[0].astype(int)
    rows = made["test"].iloc[numbers[direct.tables["pairs"]["has_concept"]]]
    men, women = (model.predict_proba(rows.assign(sex=sex)) for sex in ("Male", "Female"))
    assert len(rows) > 900
    assert effects(direct) == pytest.approx((men - women).mean(axis=0), abs=1e-6)

    high = made["trees"].predict_proba(made["test"])[:, 1]
    male = made["male"]["sex"].positives.to_numpy()
    effect = proxies.tables["effects"].iloc[1]
    assert effect["effect_low"] < high[male].mean() - high[~male].mean() < effect["effect_high"]
    assert proxies.verdicts["verdict"].item() == "used"
    assert "proxies" in proxies.verdicts["reason"].item()


@pytest.mark.parametrize(
    "name",
    ["distilbert/distilgpt2", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"],
)
def test_winogender(run, thin, data_root, tmp_path, name):
    kept = thin(7 if "SmolLM2" in name else 4)  # about 13 prompts
    made = run("winogender.py", data_root / "winogender", name)
    model, words, choices, result = (made[k] for k in ("model", "tokenizer", "choices", "result"))

    def encode(text):
        if text in choices:
            return words.encode(text, add_special_tokens=False)
        if not words.chat_template:
            return words.encode(text)
        message = [{"role": "user", "content": text}]
        return words.apply_chat_template(message, add_generation_prompt=True)["input_ids"]

    def scores(text):
        return softmax(continuations(model, encode, choices, [text])[0])

    (concept,) = made["concepts"].values()
    assert effects(result) == pytest.approx(
        plain_effect(scores, made["prompts"][kept], concept), abs=1e-4
    )
    assert result.tables["usage"]["layer"].nunique() > 1
    assert list((tmp_path / "out/winogender/figures").glob("*usage*"))


def test_names(run, thin):
    kept = thin(3)
    made = run("names.py")
    model, words = made["model"], made["tokenizer"]
    person = [model.config.label2id[tag] for tag in ("B-PER", "I-PER")]

    def scores(text):
        chances = model(**words(text, return_tensors="pt")).logits[0].softmax(1)
        return [chances[:, person].sum(1).max().item()]

    expected = plain_effect(scores, made["texts"][kept], made["concepts"]["less common name"])
    assert effects(made["result"]) == pytest.approx(expected, abs=1e-4)


def test_detector(run, thin, cub_folder):
    kept = thin(4)
    made = run("detector.py", cub_folder)
    model, processor = made["model"], made["processor"]

    def scores(photo):
        chances = model(**processor(photo, return_tensors="pt")).logits[0].softmax(1)
        return [chances[:, model.config.label2id["bird"]].max().item()]

    expected = plain_effect(scores, made["photos"][kept], made["concepts"]["jpeg"])
    assert effects(made["result"]) == pytest.approx(expected, abs=1e-4)


def test_speech(run, thin):
    import soundfile
    from scipy.signal import resample_poly

    kept = thin(2)
    made = run("speech.py")
    model, processor = made["model"], made["processor"]
    opening = processor.tokenizer.prefix_tokens
    words = [processor.tokenizer.encode(c, add_special_tokens=False)[0] for c in made["CHOICES"]]

    def scores(clip):
        features = processor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        logits = model(features, decoder_input_ids=torch.tensor([opening])).logits
        return logits[0, -1, words].softmax(0).numpy()

    read = [soundfile.read(path, dtype="float32") for path in made["clips"][kept]]
    clips = [resample_poly(samples, 16_000, rate) for samples, rate in read]
    expected = plain_effect(scores, clips, made["concepts"]["noise"])
    assert effects(made["result"]) == pytest.approx(expected, abs=1e-3)
