"""A scan tests whatever it is given, or else says so and passes no gate."""

import datetime
import re
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import carscope
from carscope.gates.findings import FindingsGate, reviewed
from carscope.scanning.untested import untested_table
from carscope.studies.shared.findings import Findings
from carscope.util.pixels import as_seen

SMALL, TINY = {"scan.edits": 1500}, {"scan.edits": 480}


def confirmed(found):
    return found.findings[found.findings["status"] == "confirmed"].set_index("subject")


def gate(found, expected=(), known=None):
    tables = {name: getattr(found, name) for name in ("findings", "untested", "weak_spots")}
    return (
        reviewed(Findings(tables, {}), expected, [FindingsGate(0, known)]).tables["gates"].iloc[0]
    )


def notes_with_footer(count=300, words=None, footer=" zzz", gap=" "):
    random, has = np.random.default_rng(0), np.arange(count) % 3 == 0
    words = words or [f"word{n}" for n in range(12)]
    return [gap.join(random.choice(words, 6)) + footer * int(marked) for marked in has], has


def reads(cue):
    return lambda batch: [0.9 if cue in text.lower() else 0.1 for text in batch]


def visits(count=400):
    random = np.random.default_rng(0)
    hours = pd.to_timedelta(random.integers(24 * 700, size=count), "h")
    return pd.DataFrame(
        {"seen": pd.Timestamp("2020-01-01") + hours, "dose": random.normal(size=count)}
    )


DATES = {
    "datetime": lambda dates: dates,
    "with a zone": lambda dates: dates.dt.tz_localize("UTC"),
    "objects": lambda dates: dates.dt.date,
    "periods": lambda dates: dates.dt.to_period("D"),
    "text": lambda dates: dates.dt.strftime("%Y-%m-%d"),
    "text, day first": lambda dates: dates.dt.strftime("%d/%m/%Y"),
}


@pytest.mark.parametrize("form", DATES)
def test_a_date_is_found_in_any_form_and_the_model_gets_that_form(form):
    table = visits()
    dates, table["seen"] = table["seen"], DATES[form](table["seen"])
    late = dict(zip(table["seen"], dates >= "2021-01-01", strict=True))
    found = carscope.scan(
        lambda rows: [0.2 + 0.6 * late[day] for day in rows["seen"]], table[["seen"]], params=TINY
    )
    (finding,) = confirmed(found).itertuples()
    assert re.match(r'column "seen" is 2021-\S+( \S+)? against 2020-', finding.finding)
    assert (finding.role, finding.why[:12]) == ("suspect", "It is a date")
    assert finding.effect == pytest.approx(0.6)
    assert found.untested.empty


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        (lambda dates: dates.dt.day_of_week == 6, "is on a Sunday against a"),
        (lambda dates: dates.dt.month == 3, "is in March against September"),
        (lambda dates: dates.isna(), "is empty"),
    ],
)
def test_a_part_of_a_date_is_found_and_can_be_audited(rule, name, tmp_path):
    table = visits()
    table.loc[::7, "seen"] = pd.NaT

    def model(rows):
        return 0.2 + 0.6 * rule(rows["seen"])

    carscope.scan(model, table, params=SMALL).save(tmp_path)
    found = carscope.load(tmp_path)
    named = confirmed(found)["finding"].str.startswith(f'column "seen" {name}')
    assert confirmed(found).loc[named, "effect"].item() > 0.59
    audited = carscope.audit(model, table, concepts=found.suspects, studies=["verdicts"])
    assert "used" in {*audited.verdicts["verdict"]}


@pytest.mark.parametrize(
    "cells",
    [
        [f"person{n:03}" for n in range(200)],
        [Decimal(n) / 10 for n in range(200)],
        [datetime.time(n // 10, n % 10) for n in range(200)],
        pd.to_timedelta(range(200), "D"),
        pd.cut(range(200), 4),
        [0] * 198 + [1] * 2,
    ],
    ids=["identifiers", "decimals", "times", "durations", "intervals", "a rare flag"],
)
def test_every_column_that_varies_is_tried(cells):
    table = pd.DataFrame({"odd": cells, "dose": np.random.default_rng(0).normal(size=200)})
    middle = table["odd"][99]
    found = carscope.scan(
        lambda rows: [0.2 + 0.6 * (v > middle) for v in rows["odd"]], table, params=TINY
    )
    assert confirmed(found)["effect"].to_dict() == {"odd": pytest.approx(0.6)}
    assert "person" not in found.findings.to_csv()


@pytest.mark.parametrize(
    ("words", "cue", "gap"),
    [
        ("电影 故事 演员 音乐 时间 朋友 今天 喜欢", "广告", ""),
        ("映画 音楽 時間 友達 今日 ケーキ ホテル 電車", "スポンサー", ""),
        ("หนัง เรื่อง สนุก เพลง เวลา เพื่อน อาหาร บ้าน", "โฆษณา", ""),
        ("फ़िल्म कहानी संगीत समय दोस्त आज अच्छी खाना", "विज्ञापन", " "),
    ],
)
def test_a_word_is_found_in_any_script(words, cue, gap):
    texts, has = notes_with_footer(200, words.split(), gap + cue, gap)
    table = pd.DataFrame({"note": texts})
    for found, where in [
        (carscope.scan(reads(cue), texts, params=SMALL), ""),
        (carscope.scan(lambda rows: reads(cue)(rows["note"]), table), ' in column "note"'),
    ]:
        assert confirmed(found)["finding"].tolist() == [name := f'word "{cue}"{where}']
        assert confirmed(found)["effect"].item() == pytest.approx(0.8)
        assert np.array_equal(found.members[name], has)


def test_a_small_budget_goes_to_the_likeliest_candidates():
    texts, has = notes_with_footer()
    found = carscope.scan(reads("zzz"), texts, has * 1, params={"scan.edits": 200})
    assert [*confirmed(found).index] == ["zzz"]


def test_edits_of_unspaced_text_keep_to_whole_words():
    assert carscope.edits.words({"他": "她"}).add("😀我喜欢他和其他朋友") == "😀我喜欢她和其他朋友"
    footer = carscope.edits.phrase("广告")
    assert (footer.add("电影"), footer.add("电影 故事")) == ("电影广告", "电影 故事 广告")
    assert footer.remove("电影广告故事") == "电影故事"
    assert carscope.edits.delete("phone").remove("新phone和iphone") == "新和iphone"


def in_bits(bits):
    return lambda grey: Image.fromarray(np.uint16(grey * ((2**bits - 1) / 255)))


def in_mode(mode):
    return lambda grey: Image.fromarray(grey).convert(mode)


FORMS = {
    "RGBA": [in_mode("RGBA")],
    "palette": [in_mode("P")],
    "16 bits": [in_bits(16)],
    "12 of 16 bits": [in_bits(12)],
    "mixed": [in_mode("RGBA"), in_bits(16), *map(in_mode, ("P", "RGB", "LA", "CMYK", "L"))],
    "arrays of 16 bits": [lambda grey: grey * np.uint16(257)],
    "RGBA arrays": [lambda grey: np.array(in_mode("RGBA")(grey))],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_mark_has_its_true_effect_in_images_of_any_form(form, tmp_path):
    grey, has = (
        np.random.default_rng(0).integers(20, 120, (140, 16, 16), np.uint8),
        np.arange(140) % 3 == 0,
    )
    grey[has, :4, :4] = 255
    images = [FORMS[form][n % len(FORMS[form])](values) for n, values in enumerate(grey)]

    def corner(image):
        if isinstance(image, Image.Image) and image.mode != "I;16":
            image = image.convert("L")
        values = np.atleast_3d(image)[..., 0]
        white = 255 if values.dtype == np.uint8 else 4095 if "12" in form else 65535
        return values[: len(values) // 4, : len(values) // 4].min() / white

    def model(batch):
        return [0.1 + 0.8 * (corner(image) > 0.9) for image in batch]

    carscope.scan(model, images).save(tmp_path)
    found, name = carscope.load(tmp_path), "mark in the top left corner"
    assert confirmed(found).loc[name, "effect"] == pytest.approx(0.8)
    assert np.array_equal(found.members[name], has)
    assert found.untested.empty
    assert model(map(found.suspects[name].add, images)) == pytest.approx([0.9] * 140)


def test_arrays_of_several_sizes_are_scanned_and_those_of_another_form_are_counted():
    random = np.random.default_rng(0)
    images = [random.random((16 + 8 * (n % 2), 16, 3), np.float32) / 2 for n in range(140)]
    for image in images[::3]:
        image[: len(image) // 4, :4] = 1
    images[1], images[4] = images[1][..., :1], images[4][..., :1]
    model = torch.nn.Sequential(head := torch.nn.Linear(1, 2))
    head.weight.data, head.bias.data = torch.tensor([[0.0], [4]]), torch.tensor([0.0, -2])

    def collate(batch):
        return torch.tensor([[float(image[:3, :3].min() > 0.9)] for image in batch]) + torch.tensor(
            [[1e-4 * float(image.mean())] for image in batch]
        )

    found = carscope.scan(model, torch.utils.data.DataLoader(images, 32, collate_fn=collate))
    effect = confirmed(found).loc["mark in the top left corner", "effect"]
    assert effect == pytest.approx(expit(2) - expit(-2), abs=1e-3)
    assert found.untested["untested"].tolist() == ["2 examples"]


def test_a_transparent_corner_is_a_mark():
    pixels = np.random.default_rng(0).integers(1, 256, (140, 16, 16, 4), np.uint8)
    pixels[..., 3], pixels[::3, :4, :4] = 255, 0
    found = carscope.scan(
        lambda batch: [0.9 - 0.8 * image.getpixel((0, 0))[3] / 255 for image in batch],
        [*map(Image.fromarray, pixels)],
        params=SMALL,
    )
    assert confirmed(found).loc["mark in the top left corner", "effect"] == pytest.approx(0.8)


@pytest.mark.parametrize("edit", ["jpeg", "blur", "tint", "border", "overlay"])
def test_an_edit_does_to_any_mode_what_it_does_to_bytes(edit):
    grey = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)
    add = getattr(carscope.edits, edit)(*["Sample"] * (edit == "overlay")).add
    in_grey, in_colour = (np.array(add(in_mode(mode)(grey))) for mode in ("L", "RGB"))
    assert np.array_equal(add(in_bits(16)(grey)), in_grey * np.uint16(257))
    assert np.array_equal(add(grey * np.uint16(257)), in_grey * np.uint16(257))
    for mode, kept in {"RGBA": "RGBA", "CMYK": "CMYK", "P": "RGB"}.items():
        edited = add(in_mode(mode)(grey))
        assert edited.mode == kept
        assert np.array_equal(edited.convert("RGB"), in_colour)
    with pytest.raises(carscope.errors.InputError, match="white is not known"):
        add(in_bits(12)(grey))


def test_images_of_more_than_8_bits_are_shown_as_their_bytes():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for bits in (12, 16):
        assert np.array_equal(as_seen([in_bits(bits)(grey)])[0].getchannel("R"), grey)


def test_an_error_on_some_examples_costs_only_those():
    texts, _ = notes_with_footer()
    fragile = {text + " zzz" for text in texts[1::9]} - {*texts}

    def model(batch):
        if fragile & {*batch}:
            raise ValueError(f"cannot read {min(fragile & {*batch})}")
        return reads("zzz")(batch)

    found = carscope.scan(model, texts, params={"show_examples": False})
    assert confirmed(found).loc["zzz", "effect"] == pytest.approx(0.8)
    assert found.untested.empty
    assert any(note.endswith("The first was ValueError.") for note in found.notes)


def test_what_the_model_refuses_is_said_first_and_breaches_the_gate(tmp_path):
    def model(batch):
        if any(text.isupper() for text in batch):
            raise ValueError("no shouting")
        return [0.3] * len(batch)

    page = carscope.scan(model, notes_with_footer()[0]).save(tmp_path).read_text()
    found = carscope.load(tmp_path)
    assert found.untested["untested"].tolist() == ["upper case"]
    assert repr(found).splitlines()[1].startswith("Not tested: upper case. The model raised")
    assert page.index("upper case: The model raised") < page.index("What was tried</h2>")
    assert gate(found)[["outcome", "breached"]].tolist() == ["cannot_tell", True]
    assert "did not test upper case" in gate(found)["detail"]
    assert not gate(found, expected=["case"])["breached"]
    assert not gate(found, known=["case"])["breached"]


def test_examples_and_columns_that_no_edit_suits_are_untested():
    random = np.random.default_rng(0)
    codes = ["".join(random.choice([*"ACGT"], 30)) for _ in range(100)]
    cases = {
        "the examples": [(code,) for code in codes],
        "words": codes,
        'column "tags"': pd.DataFrame({"tags": [[*code] for code in codes], "n": range(100)}),
    }
    for name, examples in cases.items():
        found = carscope.scan(lambda batch: [0.3] * len(batch), examples, params=SMALL)
        assert found.untested["untested"].tolist() == [name]
        assert gate(found)["breached"]


def test_what_the_budget_leaves_out_is_untested():
    table = pd.DataFrame(
        np.random.default_rng(0).integers(2, size=(300, 9)), columns=[*"abcdefghi"]
    )

    def model(rows):
        return 0.05 + 0.1 * rows.sum(axis=1)

    for params in ({"scan.findings": 2}, {"scan.edits": 200}, {}):
        found = carscope.scan(model, table, params=params)
        assert {*found.findings["subject"], *found.untested["subject"]} == {*table}
        assert found.untested.empty == (not params)


@pytest.mark.parametrize("seed", range(2))
def test_an_ordinary_scan_passes_once_its_fair_cues_are_expected(seed):
    random, table = np.random.default_rng(seed), visits(600)
    table = table.assign(id=[f"p{n}" for n in range(600)], ward=random.choice([*"ABCDE"], 600))
    labels = (table["dose"] + random.normal(size=600) > 0).astype(int)
    metadata = {f"fact {n}": random.integers(2 + 4 * n, size=600) for n in range(8)}
    metadata |= {"file": table["id"], "sent": table["seen"], "label again": labels}
    found = carscope.scan(
        lambda t: expit(2 * t["dose"]), table, labels, metadata=metadata, seed=seed
    )
    assert found.untested.empty
    assert gate(found)["breached"]
    assert gate(found, expected=["dose"])["outcome"] == "met"


def test_metadata_that_all_but_equals_the_label_is_reported():
    random = np.random.default_rng(0)
    labels = (random.random(600) < 0.35).astype(int)

    def agreeing(share):
        return np.where(labels ^ (random.random(600) > share), "north", "south")

    metadata = {
        "same": agreeing(1),
        "nearly": agreeing(0.98),
        "loosely": agreeing(0.8),
        "scanner": 3 * labels + random.integers(3, size=600),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(labels + random.random(600), "W"),
    }
    table = pd.DataFrame({"dose": labels + random.normal(size=600)})
    found = carscope.scan(
        lambda rows: expit(rows["dose"]), table, labels, metadata=metadata, params=TINY
    )
    assert {*found.untested["subject"]} == {"same", "nearly", "scanner", "day"}
    assert "all but equals the label" in repr(found).splitlines()[1]
    assert gate(found, expected=["dose"])["breached"]


@pytest.mark.parametrize("seed", range(2))
def test_nothing_is_confirmed_from_a_few_groups(seed):
    """The edit applies in four groups alone, as the others' cells are empty."""
    groups, (texts, _) = np.arange(800) // 40, notes_with_footer(800)
    note = pd.Series([f"{text} n{n}" for n, text in enumerate(texts)]).where(groups < 4)

    def model(rows):
        return reads("zzz")(rows["note"].fillna(""))

    found = carscope.scan(
        model, pd.DataFrame({"note": note, "n": range(800)}), groups=groups, seed=seed, params=SMALL
    )
    assert "zzz" not in confirmed(found).index
    assert gate(found)["breached"]


def test_an_edit_that_is_only_suspected_passes_no_gate():
    findings = pd.DataFrame(
        {"finding": ["blur", "site"], "status": "suspected", "edit": ['{"blur": {}}', ""]}
    )
    found = SimpleNamespace(
        findings=findings.assign(subject=findings["finding"], role="fragile"),
        untested=untested_table([], []),
        weak_spots=pd.DataFrame(columns=["weak_spot", "subject"]),
    )
    assert gate(found)["detail"] == "it confirmed none, and could not settle blur"
    assert gate(found)["outcome"] == "cannot_tell"
    assert gate(found, expected=["blur"])["outcome"] == "met"


def test_one_large_group_does_not_hide_a_finding():
    texts, _ = notes_with_footer(600)
    for seed in range(3):
        groups = np.maximum(np.arange(600) - 450, 0)
        found = carscope.scan(reads("zzz"), texts, groups=groups, seed=seed, params=SMALL)
        assert "zzz" in confirmed(found).index


@pytest.mark.parametrize(("seed", "kind"), [*enumerate(["tree", "forest", "classes"])])
def test_an_effect_on_few_examples_of_a_model_with_hard_outputs_is_found(kind, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(1500, 3)), columns=["dose", "age", "noise"])
    table["flag"] = random.integers(2, size=1500)
    labels = (table["dose"] + 0.4 * table["flag"] > 0.2).astype(int)
    model = (
        RandomForestClassifier(10, random_state=0)
        if kind == "forest"
        else DecisionTreeClassifier(random_state=0)
    )
    model.fit(table, labels)
    true = np.mean(
        [1, -1] @ np.array([model.predict_proba(table.assign(flag=v))[:, 1] for v in (1, 0)])
    )
    found = carscope.scan(model.predict if kind == "classes" else model, table, labels, seed=seed)
    flag = found.findings.set_index("subject").loc["flag"]
    assert flag["label"] == "1"
    assert flag["effect"] == pytest.approx(true, abs=0.08)


def test_metadata_of_a_model_with_hard_outputs_is_found():
    random = np.random.default_rng(0)
    ward = random.integers(2, size=2000)
    table = pd.DataFrame({"dose": random.normal(size=2000) + 0.5 * ward})
    found = carscope.scan(
        lambda rows: (rows["dose"] > 0.25) * 1, table, metadata={"ward": ward}, params=TINY
    )
    effect = found.findings.set_index("subject").loc["ward", "effect"]
    assert effect == pytest.approx(0.197, abs=0.08)  # Phi(0.25) - Phi(-0.25)


def test_a_rare_class_that_is_made_many_times_as_likely_is_the_one_named():
    def model(batch):
        logits = np.tile(np.r_[5.0, 5.0, np.zeros(48)], (len(batch), 1))
        logits[:, 7] = [2.5 if "zzz" in text.lower() else -3 for text in batch]
        return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)

    finding = confirmed(carscope.scan(model, notes_with_footer()[0], params=SMALL)).loc["zzz"]
    assert finding["label"] == "7"
    assert finding["effect"] == pytest.approx(np.diff(model(["", "zzz"])[:, 7]).item())
