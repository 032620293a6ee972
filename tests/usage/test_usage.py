"""Verdicts on models whose true effects are known by editing the input."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from audits import audit, fitted_rows, rows
from scipy.stats import false_discovery_control
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.svm import SVC
from torch import nn

import carscope
from carscope import Concept
from carscope.usage.controls import untrained

N = 600
LABELS = torch.arange(N) % 2


class Reader(nn.Module):
    """Column 0 holds the class. Columns 1 and 2 hold concepts, which the layer always encodes."""

    def __init__(self, rule):
        super().__init__()
        self.layer, self.rule = nn.Linear(4, 4, bias=False), rule
        self.layer.weight.data = torch.linalg.qr(rows(4, 4))[0]

    def forward(self, x):
        return self.rule(self.layer(x) @ self.layer.weight.detach())[:, None]


def examples(seed=0):
    content = rows(N, 4, seed=seed) * torch.tensor([1, 0.2, 0.2, 1])
    content[:, 0] += 4 * LABELS - 2
    return content


def chance(probability, seed):
    return torch.rand(N, generator=torch.Generator().manual_seed(seed)) < probability


def marked(inputs, where=True, column=1, height=3.0):
    return inputs + torch.eye(4)[column] * (torch.ones(len(inputs)) * where * height)[:, None]


def true_effect(model, before, after):
    return (model(after).sigmoid() - model(before).sigmoid()).mean().item()


def usage(model, inputs, labels=LABELS, **options):
    params = {"concepts.size": 150, "usage.controls": False} | options.pop("params", {})
    return audit(
        model, inputs, labels, layers=["layer"], studies=["usage"], params=params, **options
    )


def verdict(result, concept="c"):
    return result.verdicts.set_index("concept").loc[concept]


def effect(result, concept="c"):
    return result.scores.query("concept == @concept")["effect"].iloc[-1]


RELIES, IGNORES = Reader(lambda x: 2 * x[:, 0] + 1.5 * x[:, 1]), Reader(lambda x: 2 * x[:, 0])
MOSTLY_ON_ONES = chance(0.2 + 0.5 * LABELS, 1)


@pytest.mark.parametrize("given", ["mask", "sets with labels", "sets", "pairs"])
@pytest.mark.parametrize(("model", "expected"), [(RELIES, "used"), (IGNORES, "not_used")])
def test_a_mark_that_goes_with_the_class(model, expected, given):
    has, inputs, other = MOSTLY_ON_ONES, marked(examples(), MOSTLY_ON_ONES), examples(1)
    sides = marked(other[has]), other[~has]
    concept = {
        "mask": has,
        "sets with labels": Concept(*sides, labels=(LABELS[has], LABELS[~has])),
        "sets": Concept(*sides),
        "pairs": Concept(marked(other), other, paired=True),
    }[given]
    result = usage(model, inputs, concepts={"c": concept})
    assert verdict(result)["verdict"] == expected
    assert effect(result) == pytest.approx(
        true_effect(model, inputs[~has], marked(inputs[~has])), abs=0.04
    )


def test_with_the_examples_own_pairs_the_effect_is_exact():
    inputs = examples()[:100]
    result = usage(
        RELIES, inputs, LABELS[:100], concepts={"c": Concept(marked(inputs), inputs, paired=True)}
    )
    assert effect(result) == pytest.approx(true_effect(RELIES, inputs, marked(inputs)), abs=1e-5)


def test_a_concept_in_two_clusters_whose_mean_difference_is_zero():
    model, has = Reader(lambda x: 2 * x[:, 0] + 1.5 * x[:, 1].abs()), chance(0.5, 1)
    signs = 2.0 * chance(0.5, 2) - 1
    inputs = marked(examples(), has * signs)
    truth = true_effect(model, inputs[~has], marked(inputs[~has], signs[~has]))
    by_mean = inputs[~has] + inputs[has].mean(dim=0) - inputs[~has].mean(dim=0)
    assert abs(true_effect(model, inputs[~has], by_mean)) < 0.05 < truth
    assert effect(usage(model, inputs, concepts={"c": has})) == pytest.approx(truth, abs=0.04)


def test_a_bystander_is_not_blamed_for_the_shortcut_that_it_goes_with():
    shortcut = chance(0.5, 1)
    bystander = chance(0.15 + 0.7 * shortcut, 2)
    inputs = marked(marked(examples(), shortcut), bystander, column=2)
    result = usage(RELIES, inputs, concepts={"shortcut": shortcut, "bystander": bystander})
    assert list(result.verdicts["verdict"]) == ["used", "not_used"]
    twins = usage(RELIES, inputs, concepts={"shortcut": shortcut, "twin": shortcut})
    assert verdict(twins, "twin")["reason"].endswith("cannot separate the concept from 'shortcut'")


@pytest.mark.parametrize("given", ["mask", "sets"])
def test_a_concept_that_is_the_class_cannot_be_told(given):
    other = examples(1)
    concept = LABELS == 1 if given == "mask" else Concept(other[1::2], other[::2])
    result = usage(IGNORES, examples(), concepts={"c": concept})
    assert set(result.scores["verdict"]) == {"cannot_tell"}
    assert "from the class" in verdict(result)["reason"]


def test_a_bypassed_layer_cannot_clear_the_model():
    class Skipping(Reader):
        def forward(self, x):
            return super().forward(x) + self.skip * x[:, 1:2]

    has = chance(0.5, 1)
    for skip in (1.5, 0.2):
        model = Skipping(IGNORES.rule)
        model.skip = skip
        result = usage(model, marked(examples(), has), concepts={"c": has})
        assert abs(effect(result)) < 0.03
        assert verdict(result)["verdict"] == "cannot_tell"
        assert "go round" in verdict(result)["reason"]


def test_a_pooled_layer_spreads_the_move_and_a_blind_pooling_clears_nothing():
    class Pooling(nn.Module):
        def __init__(self, weights):
            super().__init__()
            self.layer, self.weights = nn.Conv1d(2, 2, 1, bias=False), torch.tensor(weights)
            self.layer.weight.data = torch.eye(2)[:, :, None]

        def forward(self, x):
            hidden = self.layer(x)
            return hidden[:, 0].sum(dim=1, keepdim=True) + hidden[:, 1] @ self.weights[:, None]

    series = examples()[:150].reshape(150, 2, 2)
    concept = Concept(after := series + torch.tensor([[0, 0], [3.0, 0]]), series, paired=True)
    even, uneven = Pooling([1.0, 1]), Pooling([1.0, -1])
    options = {"labels": LABELS[:150], "concepts": {"c": concept}, "pooling": "mean"}
    assert effect(usage(even, series, **options)) == pytest.approx(
        true_effect(even, series, after), abs=1e-5
    )
    assert "own examples change the output" in verdict(usage(uneven, series, **options))["reason"]


def test_effects_that_cancel_are_not_called_unused():
    model, inputs = Reader(lambda x: 2 * x[:, 0] * (1 - x[:, 1] / 3)), examples()[:150]
    inputs = torch.cat([inputs, inputs * torch.tensor([-1, 1, 1, 1])])
    concept = Concept(marked(inputs), inputs, paired=True)
    result = usage(model, inputs, (inputs[:, 0] > 0).long(), concepts={"c": concept})
    assert "cancel on average" in verdict(result)["reason"]


def test_a_regressions_effect_is_in_its_own_units():
    model, has = Reader(lambda x: 100 * x[:, 0] + 50 * x[:, 1]), chance(0.5, 1)
    inputs = marked(examples(), has)
    result = usage(model, inputs, model(inputs).detach(), concepts={"c": has})
    assert verdict(result)["effect_low"] < 150 < verdict(result)["effect_high"]
    assert verdict(result)["verdict"] == "used"


def test_a_used_effect_in_tiny_units_does_not_read_as_zero(tmp_path):
    model, has = Reader(lambda x: 1e-4 * x[:, 0] + 5e-5 * x[:, 1]), chance(0.5, 1)
    inputs = marked(examples(), has)
    result = usage(model, inputs, model(inputs).detach(), concepts={"c": has})
    assert re.search(r"c: used, \+1\.[45]\de-04 \(", str(result))
    assert re.search(r"by 1\.[45]\de\N{MINUS SIGN}04 \(", result.save(tmp_path).read_text())


def test_few_patients_widen_the_interval_and_the_bound_is_a_parameter():
    patients = np.arange(N) // 50
    inputs = examples() + rows(12, 4, seed=3)[patients] * torch.tensor([1.5, 0, 0, 0])
    options = {"concepts": {"c": patients % 2 == 0}}
    alone, grouped = (
        verdict(usage(IGNORES, inputs, groups=g, **options)) for g in (None, patients)
    )
    assert np.ptp(grouped[["effect_low", "effect_high"]]) > 3 * np.ptp(
        alone[["effect_low", "effect_high"]]
    )
    assert grouped["verdict"] == "cannot_tell"
    lenient = usage(
        IGNORES, inputs, groups=patients, params={"usage.smallest_effect": 0.9}, **options
    )
    assert verdict(lenient)["verdict"] == "not_used"


def test_a_concept_that_every_example_has():
    result = audit(
        RELIES,
        marked(examples()),
        LABELS,
        concepts={"c": Concept(marked(examples(1)), examples(2))},
        studies=None,
    )
    assert set(result.scores["verdict"]) == {"cannot_tell"}
    assert "lack the concept" in verdict(result)["reason"]


def test_controls_corrections_and_the_report(tmp_path):
    has = chance(0.5, 1)
    inputs, concepts = marked(examples(), has), {"c": has, "noise": chance(0.5, 2)}
    weights, state = RELIES.layer.weight.clone(), torch.get_rng_state()
    params = {"concepts.size": 100, "significance.permutations": 50}
    result = audit(RELIES, inputs, LABELS, concepts=concepts, studies=None, params=params)
    assert torch.equal(RELIES.layer.weight, weights)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.allclose(untrained(RELIES, 0).layer.weight, weights, atol=0.1)

    sets = result.tables["concept_sets"].query("concept == 'noise'")
    raw = inputs[fitted_rows(result, "noise")]
    expected = cross_val_score(
        SVC(), raw, sets["has_concept"], cv=PredefinedSplit(sets["fold"])
    ).mean()
    region = result.concepts.query("probe == 'car'").set_index("concept")
    assert region.loc["noise", "accuracy_raw"] == pytest.approx(expected)
    assert region.loc["c", "accuracy_random"] > 0.8
    tests = result.tables["usage"]
    assert list(tests["q_value"]) == pytest.approx(false_discovery_control(tests["p_value"]))

    page, found = result.save(tmp_path).read_text(), verdict(result)
    figures = f"{found['effect']:.2f} ({found['effect_low']:.2f} to {found['effect_high']:.2f})"
    assert page.index(f"is encoded at layer, and raises P(1) by {figures}") < page.index(
        "regions recognise"
    )
    assert [path.name for path in sorted(tmp_path.glob("probes/*"))] == [
        "1-layer.json",
        "1-layer.safetensors",
    ]
    pd.testing.assert_frame_equal(carscope.load(tmp_path).verdicts, result.verdicts)
    depths = (
        SVC()
        .fit(result.probe("layer", "c").examples_, np.arange(200) < 100)
        .decision_function(result.probe("layer", "c").examples_)
    )
    shown = (
        result.tables["usage_examples"].query("concept == 'c'").groupby("place")["depth"].first()
    )
    assert [shown["deepest"], abs(shown["edge"])] == pytest.approx(
        [depths.max(), abs(depths).min()], abs=0.01
    )
