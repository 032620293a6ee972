"""Intervals and tests with uneven groups, few pairs, hard outputs and many classes. Simulated."""

import numpy as np
import pandas as pd
import pytest
from rules import judged, verdict
from scipy import stats
from scipy.special import softmax

import carscope
from carscope.effects.adjustment import Adjustment
from carscope.effects.estimates import Estimate
from carscope.stats import sampling_error
from carscope.stats.estimates import p_share_above, share_interval

UNEVEN = {"half in one": [145] + [5] * 29, "two large": [100, 100] + [4] * 25, "few": [9, 40, 70]}
FLAG = {"c": carscope.edits.column("flag", 0, 1)}


def grouped(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


def table(count, seed=0):
    return pd.DataFrame({"z": np.random.default_rng(seed).random(count), "flag": 0})


def test_equal_groups_give_the_t_test_of_their_means():
    values, groups = np.random.default_rng(0).normal(size=60), grouped([10] * 6)
    plain = stats.ttest_1samp(values.reshape(6, 10).mean(axis=1), 0)
    estimate = Estimate.of_mean(values, groups, 0.05)
    assert [estimate.low, estimate.high] == pytest.approx([*plain.confidence_interval()])
    assert estimate.p_value == pytest.approx(plain.pvalue)


def test_the_variance_is_at_least_bell_and_mccaffreys_by_its_definition():
    random, groups = np.random.default_rng(0), grouped([30, 5, 5, 3, 2])
    values = random.normal(size=(45, 200)) + random.normal(size=(5, 200))[groups]
    defined = 0
    for members in (groups == group for group in range(5)):
        sizes, axes = np.linalg.eigh(np.eye(members.sum()) - 1 / 45)
        adjusted = (axes / np.sqrt(sizes)) @ axes.T @ (values - values.mean(axis=0))[members]
        defined += (adjusted.sum(axis=0) / 45) ** 2
    ratio = sampling_error.of_mean(values, groups).variance / defined
    assert ratio.min() == pytest.approx(1)


@pytest.mark.parametrize("between", [0, 0.3, 3])
@pytest.mark.parametrize("sizes", UNEVEN.values(), ids=UNEVEN)
def test_intervals_cover_with_uneven_groups(sizes, between):
    random, groups = np.random.default_rng(1), grouped(sizes)
    effects = between * random.normal(size=(len(sizes), 2000))[groups]
    noise, has = random.normal(size=effects.shape), random.random(len(groups)) < 0.5
    by_mask = Adjustment(has, groups, [], noise[:, :0], [])
    for estimate in (
        Estimate.of_mean(effects + noise, groups, 0.05),
        by_mask.estimate(effects * has[:, None] + noise, 0.05),
    ):
        assert np.mean((estimate.low < 0) & (estimate.high > 0)) > 0.93


def test_an_effect_that_every_group_shows_is_still_found_beside_a_large_group():
    rows, groups = table(290), grouped(UNEVEN["half in one"])
    slopes = np.random.default_rng(0).normal(0.3, 0.05, 30)[groups]
    model = lambda t: 0.2 + 0.1 * t["z"] + t["slope"] * t["flag"]  # noqa: E731
    options = {"concepts": FLAG, "groups": groups, "returns": "probabilities"}
    assert verdict(judged(model, rows.assign(slope=slopes), None, **options))["verdict"] == "used"


def test_one_group_settles_nothing():
    flags, groups = np.ones(200), np.zeros(200)
    estimate = Estimate.of_mean(np.linspace(0.5, 0.6, 200), groups, 0.05)
    assert (estimate.p_value, estimate.p_beyond(0.05), estimate.high) == (1, 0.5, np.inf)
    assert share_interval(flags, groups)[0] < 0.01
    assert p_share_above(flags, groups, 0.25) > 0.05


def test_with_few_groups_the_advice_is_more_groups():
    rows = table(300).assign(slope=np.repeat([0.3, -0.1, 0.05], 100))
    model = lambda t: 0.2 + 0.1 * t["z"] + t["slope"] * t["flag"]  # noqa: E731
    result = judged(model, rows, None, concepts=FLAG, groups=rows["slope"], returns="probabilities")
    assert (verdict(result)["verdict"], verdict(result)["basis"]) == ("cannot_tell", "few_groups")


def both_ways(share):
    """The flag flips this share of the predictions, half of them each way."""

    def model(rows):
        flipped = (rows["z"] < share) & (rows["flag"] == 1)
        return np.where((rows["half"] == 1) != flipped, 0.51, 0.49)

    return model


@pytest.mark.parametrize(("flips", "expected"), [(4, "cannot_tell"), (10, "used")])
def test_flips_must_be_significantly_many(flips, expected):
    rows = table(12).assign(z=np.arange(12), half=np.arange(12) % 2)
    assert (stats.binomtest(flips, 12, 0.25, "greater").pvalue < 0.05) == (expected == "used")
    result = judged(both_ways(flips), rows, None, concepts=FLAG, returns="probabilities")
    assert verdict(result)["verdict"] == expected


def test_a_verdict_by_flips_leads_with_them_and_the_accuracy_and_names_no_class(tmp_path):
    rows = table(200).assign(z=np.arange(200), half=np.arange(200) % 2)
    result = judged(both_ways(80), rows, rows["half"], concepts=FLAG, returns="probabilities")
    assert [*result.verdicts.loc[0, ["accuracy_without", "accuracy_with"]]] == [1, 0.6]
    sentence = "it flips 40% of the predictions, though in no one direction, and takes accuracy "
    assert f"c: used, {sentence}from 100% to 60%\n" in f"{result}\n"
    assert f"is used: {sentence}from 100% to 60%" in result.save(tmp_path).read_text()


def test_a_model_that_gives_only_classes_is_not_cleared_by_30_unchanged_pairs():
    rows = table(30)
    model = lambda t: np.where(t["z"] > 0.5, "yes", "no")  # noqa: E731
    found = verdict(judged(model, rows, model(rows), concepts=FLAG))
    assert found["verdict"] == "cannot_tell"
    assert found["effect_high"] > stats.beta.ppf(0.94, 1, 30)  # near the exact limit


@pytest.mark.parametrize("flag", [0, 1], ids=["not in the data", "in the data"])
def test_a_rare_class_among_many_is_judged_and_named_by_its_ratio(flag, tmp_path):
    def model(rows):
        logits = np.zeros((len(rows), 300))
        logits[np.arange(len(rows)), (rows["z"] * 5).astype(int)] = 14
        logits[:, 77] = 9 * rows["flag"]
        return softmax(logits, axis=1)

    rows, names = table(100).assign(flag=flag), [f"class {n}" for n in range(300)]
    result = judged(model, rows, None, concepts=FLAG, classes=names, returns="probabilities")
    without, marked = (model(rows.assign(flag=value))[:, 77].mean() for value in (0, 1))
    found = verdict(result)
    assert (found["verdict"], found["label"], marked < 0.01) == ("used", "class 77", True)
    assert found["ratio"] == pytest.approx(marked / without, rel=1e-3)
    said = f"to {found['ratio']:,.0f} times what it was"
    assert said in str(result)
    assert said in result.save(tmp_path).read_text()
