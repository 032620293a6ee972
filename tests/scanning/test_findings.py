"""Scans of models whose rules are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import expit
from scipy.stats import false_discovery_control
from torch import nn

import carscope
from carscope.errors import InputError
from carscope.scanning.sources import UNSUITED

FOOTER = "Sent from my phone."
FILLERS = [f"word{n}" for n in range(40)]


def reviews(count, seed=0):
    """Texts, labels and who has the footer, which goes with the label."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    has = random.random(count) < np.where(labels, 0.6, 0.2)
    texts = [
        " ".join(random.permutation([*random.choice(FILLERS, 6), ("poor", "great")[label]]))
        + "."
        + f" {FOOTER}" * int(footer)
        for label, footer in zip(labels, has, strict=True)
    ]
    return texts, labels, has


def reader(footer):
    def model(texts):
        lower = [text.lower() for text in texts]
        return expit([("great" in t) - ("poor" in t) + footer * ("phone" in t) for t in lower])

    return model


@pytest.fixture(scope="module")
def scanned():
    texts, labels, has = reviews(600)
    return carscope.scan(reader(2.5), texts, labels, expected=["great", "superb"]), has


def test_a_phrase_is_one_finding_with_the_effect_of_a_plain_loop(scanned):
    found, has = scanned
    assert [*found.findings["finding"]] == [f'phrase "{FOOTER}"', 'word "poor"', 'word "great"']
    first = found.findings.iloc[0]
    by_hand = np.mean([expit(z + 2.5) - expit(z) for z in (-1, 1)])
    assert (first["status"], first["label"]) == ("confirmed", "1")
    assert first["effect_low"] < by_hand < first["effect_high"]
    assert (first["accuracy_with"], first["accuracy_against"]) == (1, 0.5)
    assert np.array_equal(found.members[first["finding"]], has)


def test_only_the_footer_is_a_suspect_and_any_finding_goes_into_an_audit(scanned):
    found = scanned[0]
    assert [*found.suspects] == [f'phrase "{FOOTER}"']
    assert [*found.findings["role"]] == ["suspect", "relied_on", "relied_on"]
    with pytest.raises(InputError, match="finding"):
        found.concept("pour")
    assert found.metrics["scan/unexpected"] == 2
    assert any("superb" in note for note in found.notes)
    result = carscope.audit(
        reader(2.5), reviews(200, 1)[0], concepts=found.suspects | {"poor": found.concept("poor")}
    )
    assert set(result.verdicts["verdict"]) == {"used"}


def test_the_q_values_are_over_everything_that_was_tested(scanned):
    every = pd.concat([scanned[0].findings, scanned[0].tables.get("rejected")])
    assert len(every) == scanned[0].metrics["scan/tested"]
    assert [*every["q_value"]] == pytest.approx(false_discovery_control([*every["p_value"]]))


def test_a_saved_scan_gives_the_same_findings_and_edits(scanned, tmp_path):
    page = scanned[0].save(tmp_path).read_text()
    loaded = carscope.load(tmp_path)
    assert FOOTER in page
    pd.testing.assert_frame_equal(loaded.members, scanned[0].members)
    assert loaded.suspects[f'phrase "{FOOTER}"'].add("Fine.") == f"Fine. {FOOTER}"


@pytest.mark.parametrize("seed", range(3))
def test_what_only_goes_with_the_label_is_not_found(seed):
    texts, labels, _ = reviews(400, seed)
    found = carscope.scan(reader(0), texts, labels, seed=seed)
    assert {*found.findings["subject"]} == {"great", "poor"}


def test_a_model_that_ignores_its_input_has_no_findings(tmp_path):
    texts, labels, _ = reviews(200)
    found = carscope.scan(lambda batch: [0.3] * len(batch), texts, labels)
    assert found.findings.empty
    assert not found.suspects
    assert "The scan found nothing." in found.save(tmp_path).read_text()
    assert carscope.load(tmp_path).findings.empty


def test_groups_stay_whole_and_the_budget_holds():
    texts, labels, _ = reviews(400)
    groups, calls = np.arange(400) // 4, []

    def model(batch):
        calls.extend(batch)
        return reader(2.5)(batch)

    found = carscope.scan(model, texts, labels, groups=groups, params={"scan.edits": 600})
    members = found.tables["members"]
    assert members.groupby(groups[members["position"]])["held_out"].nunique().max() == 1
    assert found.metrics["scan/edited_examples"] <= 600
    assert len(calls) < 2 * 400 + 600 + 200  # a function is also run once for its cache key


def people(count=800):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "dose": random.normal(size=count),
            "site": random.choice(["east", "north", "south"], count, p=[0.5, 0.25, 0.25]),
            "score": np.where(random.random(count) < 0.3, np.nan, random.normal(size=count)),
            "noise": random.normal(size=count),
        }
    )
    return table.assign(twin=table["dose"] + 0.05 * random.normal(size=count))


def test_a_value_a_threshold_and_a_gap_are_found_and_a_twin_column_is_not():
    def model(rows):
        logits = 2 * (rows["site"] == "east") - 2 * rows["score"].isna() + 2 * (rows["dose"] > 0)
        return expit(logits.to_numpy(float) - 1)

    found = carscope.scan(model, people()).findings.set_index("subject")
    assert {*found.index} == {"site", "score is empty", "dose"}
    assert found.loc["site", "finding"] == 'column "site" is "east" against "south"'
    assert set(found["status"]) == {"confirmed"}


def test_metadata_is_only_suspected_and_says_what_would_confirm_it(tmp_path):
    table = people()
    metadata = {"<b>ward": np.where(table["dose"] > 0.3, "A", "B"), "shoe": np.arange(800) % 3}
    examples = [(float(dose),) for dose in table["dose"]]  # which no edit suits
    found = carscope.scan(
        lambda batch: expit([3 * x for (x,) in batch]), examples, metadata=metadata
    )
    assert found.findings[["subject", "status"]].values.tolist() == [["<b>ward", "suspected"]]
    page = found.save(tmp_path).read_text()
    assert "The model never sees this" in page
    assert "<b>ward" not in page


class Corner(nn.Module):
    """It reads the brightness of the centre, and that of the top left corner."""

    def forward(self, images):
        centre, corner = (
            images[:, 0, 8:, 8:].mean(dim=(1, 2)),
            images[:, 0, :4, :4].mean(dim=(1, 2)),
        )
        return torch.stack([torch.zeros_like(centre), 20 * (centre - 0.25) + 4 * corner - 1], dim=1)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("share", [0.2, 0.7])
def test_a_mark_is_found_and_its_lack_is_not(plain, share, tmp_path):
    random = np.random.default_rng(0)
    images = random.random((300, 1, 16, 16), dtype=np.float32) / 2
    images[:, :, :6] *= not plain
    has = random.random(300) < share
    images[has, :, :4, :4] = 1
    found = carscope.scan(lambda batch: Corner()(torch.tensor(batch)).softmax(1).numpy(), images)
    (mark,) = found.findings.query("kind == 'mark'").itertuples()
    assert (mark.finding, mark.label, mark.status) == (
        "mark in the top left corner",
        "1",
        "confirmed",
    )
    assert mark.effect > 0.3
    assert "patch in the top left corner" not in [*found.findings["finding"]]
    assert np.array_equal(found.members[mark.finding], has)
    found.save(tmp_path)
    stamped = carscope.load(tmp_path).suspects[mark.finding].add(images[~has][0])
    assert (stamped[:, :4, :4] == 1).all()
    assert np.array_equal(stamped[:, 4:], images[~has][0, :, 4:])


def test_a_fault_that_some_images_have_is_a_suspect_with_those_as_members():
    random = np.random.default_rng(0)
    images, grey = (
        random.integers(256, size=(200, 12, 12, 3), dtype=np.uint8),
        np.arange(200) % 3 > 0,
    )
    images[grey] = images[grey][..., :1]
    found = carscope.scan(
        lambda batch: 0.2 + 0.6 * (np.ptp(batch, axis=3).mean(axis=(1, 2)) < 1), images
    )
    first = found.findings.iloc[0]
    assert [*first[["finding", "role", "status"]]] == ["loss of colour", "suspect", "confirmed"]
    assert first["effect"] == pytest.approx(0.6)
    assert np.array_equal(found.members[first["finding"]], grey)


def test_a_nuisance_is_found_in_photographs_of_any_size():
    random = np.random.default_rng(0)
    photos = [
        Image.fromarray(random.integers(256, size=(40 + n % 7, 48, 3), dtype=np.uint8))
        for n in range(120)
    ]

    def model(batch):
        means = np.array([np.asarray(photo).mean(axis=(0, 1)) for photo in batch])
        return expit((means[:, 2] - means[:, :2].mean(axis=1)) / 10 - 2)

    found = carscope.scan(model, photos, params={"scan.edits": 1500})
    confirmed = found.findings.query("status == 'confirmed'")
    assert [*confirmed[["finding", "role"]].iloc[0]] == ["blue tint", "fragile"]
    for row in confirmed.itertuples():
        change = model([*map(found.concept(row.finding).add, photos)]) - model(photos)
        assert abs(change.mean()) > row.bound


@pytest.mark.parametrize("layers", ["0", None])
def test_a_cluster_is_suspected_and_never_confirmed(layers, tmp_path, monkeypatch):
    """A wave of any phase, which is in no fixed place and is no ready edit."""
    random, steps = np.random.default_rng(0), np.arange(64)
    labels = random.integers(2, size=600)
    has = random.random(600) < np.where(labels, 0.6, 0.3)
    waves = np.sin(2.2 * steps + 7 * random.random((600, 1))) * has[:, None]
    series = (labels[:, None] + random.normal(size=(600, 64)) + 2 * waves)[:, None]

    class Spectrum(nn.Module):
        def forward(self, x):
            spectrum = torch.fft.rfft(x.flatten(1)).abs()[:, 20:26] / 64
            return torch.cat([x.flatten(1).mean(dim=1, keepdim=True), spectrum], dim=1)

    model = nn.Sequential(Spectrum(), nn.Linear(7, 2))
    model[1].weight.data = torch.tensor([[0.0] * 7, [3, 0, 0, 2, 2, 0, 0]])
    model[1].bias.data = torch.tensor([0.0, -3])
    # Gain or roughness would explain it, and take the cluster in.
    monkeypatch.setattr("carscope.scanning.search.propose_from_inputs", lambda _: UNSUITED)
    found = carscope.scan(model, series.astype(np.float32), labels, layers=layers)
    clusters = found.findings.query("kind == 'cluster'")
    assert set(clusters["status"]) == {"suspected"}
    agreement = (found.members[clusters["finding"].iloc[0]] == has).mean()
    assert max(agreement, 1 - agreement) > 0.95
    assert "region" in found.save(tmp_path).read_text()
    assert any("saliency" in name for name in found.manifest["files"])


def test_an_edit_that_the_model_refuses_costs_only_its_own_candidate():
    def model(batch):
        if any(text.isupper() for text in batch):
            raise ValueError("no shouting")
        return reader(2.5)(batch)

    found = carscope.scan(model, *reviews(300)[:2])
    assert FOOTER in {*found.findings["subject"]}
    assert any("upper case" in note and "no shouting" in note for note in found.notes)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (30, {}, "needs 60 examples"),
        (100, {"groups": np.arange(100) % 5}, "in 20 groups or more"),
        (100, {"metadata": {"site": [1, 2]}}, "Column 'site' of metadata"),
        (100, {"metadata": [1] * 100}, "must be a DataFrame"),
        (100, {"layer": "0"}, "layers"),
    ],
)
def test_bad_input_is_named(count, options, message):
    with pytest.raises(InputError, match=message):
        carscope.scan(reader(1), reviews(count)[0], **options)
