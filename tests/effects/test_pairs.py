"""Verdicts from edits and pairs, beside plain loops. The data is simulated."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from rules import (
    IGNORES,
    LABELS,
    RELIES,
    N,
    Reader,
    examples,
    judged,
    mark,
    marked,
    on_last_class,
    true_effect,
    verdict,
)
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import carscope
from carscope import CarscopeError, Concept

X = examples()


@pytest.mark.parametrize(("model", "expected"), [(RELIES, "used"), (IGNORES, "not_used")])
@pytest.mark.parametrize("given", ["pairs", "add", "remove", "both"])
def test_the_effect_is_a_plain_loops_on_every_pair(model, expected, given):
    concept, before, after = {
        "pairs": (
            Concept(marked(examples(1)), examples(1), paired=True),
            examples(1),
            marked(examples(1)),
        ),
        "add": (Concept(add=mark), X, marked(X)),
        "remove": (Concept(remove=lambda x: x - mark(0)), X - mark(0), X),
        "both": (Concept(add=mark, remove=lambda x: x - mark(0)), X - mark(0), marked(X)),
    }[given]
    result = judged(model, X, concepts={"c": concept})
    found, cell = verdict(result), on_last_class(result)
    old, new = (model(x).sigmoid().detach().numpy()[:, 0] for x in (before, after))
    assert (found["verdict"], found["evidence"], found["examples"]) == (expected, "edits", N)
    assert cell["effect"] == pytest.approx((new - old).mean(), abs=1e-6)
    assert cell["ratio"] == pytest.approx(new.mean() / old.mean(), abs=1e-5)
    assert found["flipped"] == pytest.approx(np.mean((new > 0.5) != (old > 0.5)))
    audited = model(X).sigmoid().detach().numpy()
    error = np.hypot(stats.sem(new - old), np.sqrt(2) * audited.std() / N)  # and two unseen pairs
    plain = stats.t.interval(0.95, N - 1, (new - old).mean(), error)
    assert [cell["effect_low"], cell["effect_high"]] == pytest.approx(plain, abs=1e-5)
    if expected == "used":
        wilson = stats.binomtest(round(N * found["flipped"]), N).proportion_ci(method="wilson")
        assert [found["flipped_low"], found["flipped_high"]] == pytest.approx(wilson, abs=1e-3)
        largest = result.tables["changed_pairs"].eval("output_after - output_before")
        assert list(largest) == pytest.approx(np.sort(new - old)[:-11:-1], abs=1e-6)


def test_the_examples_limit_bounds_the_pairs_and_shared_examples_still_count():
    pairs = Concept(marked(X), X, paired=True)
    assert (
        verdict(judged(RELIES, X, concepts={"c": pairs}, params={"examples": 450}))["examples"]
        == 450
    )
    before, after = X[:50].repeat(2, 1), torch.cat([marked(X[:50]), marked(X[:50], height=1.0)])
    result = judged(RELIES, X, concepts={"c": Concept(after, before, paired=True)})
    assert on_last_class(result)["effect"] == pytest.approx(
        true_effect(RELIES, before, after), abs=1e-6
    )


@pytest.mark.parametrize("concept", [Concept(add=mark), Concept(marked(X), X, paired=True)])
def test_pairs_inherit_their_examples_groups(concept):
    patients = np.argsort(np.argsort(X[:, 0].numpy())) // 50  # alike within each
    alone, grouped = (
        judged(RELIES, X, groups=g, concepts={"c": concept}) for g in (None, patients)
    )
    changes = pd.Series((RELIES(marked(X)).sigmoid() - RELIES(X).sigmoid()).detach()[:, 0])
    by_patient = stats.ttest_1samp(changes.groupby(patients).mean(), 0).confidence_interval()
    assert list(on_last_class(grouped)[["effect_low", "effect_high"]]) == pytest.approx(
        by_patient, abs=1e-3
    )
    assert verdict(alone)["effect_low"] > verdict(grouped)["effect_low"] + 0.1
    assert not any("group of its own" in note for note in grouped.notes)


def test_unchanged_examples_are_counted_and_left_out():
    result = judged(RELIES, X, concepts={"c": Concept(add=lambda x: mark(x) if x[3] > 0 else x)})
    changed = X[X[:, 3] > 0]
    assert on_last_class(result)["effect"] == pytest.approx(
        true_effect(RELIES, changed, marked(changed))
    )
    assert f"{N - len(changed)} examples are not changed by the edit" in " ".join(result.notes)


@pytest.mark.parametrize(
    "form", ["array", "list", "table", "dict", "dataset", "loader", "time first"]
)
def test_an_edit_gets_one_raw_example_and_may_change_it_in_place(form):
    def add(example):
        (example["x"] if form == "dict" else example)[1] += 3
        return example

    x, model, options = X[:100].clone(), RELIES, {}
    if form == "time first":
        model, options = nn.Sequential(Transposed(), RELIES), {"sequence_first": True}
    inputs = {
        "array": x.numpy(),
        "list": list(x),
        "table": pd.DataFrame(x.numpy()),
        "dict": {"x": x},
        "dataset": TensorDataset(x, LABELS[:100]),
        "loader": DataLoader(TensorDataset(x, LABELS[:100]), 8, shuffle=True),
    }.get(form, x)
    result = judged(model, inputs, LABELS[:100], concepts={"c": Concept(add=add)}, **options)
    assert torch.equal(x, X[:100])
    assert on_last_class(result)["effect"] == pytest.approx(
        true_effect(RELIES, x, marked(x)), abs=1e-6
    )


class Transposed(nn.Module):
    def forward(self, x):
        return x.T


def test_a_random_edit_is_called_once_an_example_or_refused_if_it_cannot_be_kept(monkeypatch):
    random, made = np.random.default_rng(0), {}

    def add(example):
        assert example[0].item() not in made
        made[example[0].item()] = example + torch.tensor([0, random.random(), 0, 0])
        return made[example[0].item()]

    result = judged(RELIES, X[:100], LABELS[:100], concepts={"c": Concept(add=add)})
    after = torch.stack([made[x[0].item()] for x in X[:100]])
    assert on_last_class(result)["effect"] == pytest.approx(
        true_effect(RELIES, X[:100], after), abs=1e-6
    )
    monkeypatch.setattr("carscope.concepts.edits.KEPT_BYTES", 100)
    with pytest.raises(CarscopeError, match="is random, and its results are too large"):
        judged(RELIES, X, concepts={"c": Concept(add=lambda x: x + random.random())})
    assert verdict(judged(RELIES, X, concepts={"c": Concept(add=mark)}))["verdict"] == "used"


@pytest.mark.parametrize(
    ("concept", "message"),
    [
        (Concept(), "either examples, or add or remove"),
        (Concept(X, add=mark), "either examples, or add or remove"),
        (Concept(add="mark"), "must be a function"),
        (Concept(add=lambda x: None), "returned None"),
        (Concept(add=lambda x: x[9]), r"add of concept 'c', on inputs\[\d+\], failed"),
        (Concept(add=lambda x: x[:2]), "The model fails on examples such as .*edited"),
        (Concept(add=lambda x: x), "gives 0 distinct pairs.*600 examples are not changed"),
        (Concept(add=mark, groups=np.arange(N)), "Pass their groups and labels to audit"),
        (Concept(X[:, 1] > 0, causes_label="no"), "must be True, False or None"),
    ],
)
def test_a_bad_concept_is_refused_with_its_remedy(concept, message):
    with pytest.raises(CarscopeError, match=message):
        judged(RELIES, X, concepts={"c": concept})


def test_an_effect_with_no_direction_is_used_once_it_flips_enough():
    model = Reader(lambda x: 2 * x[:, 0] * (1 - 2 * (x[:, 1] > 1.5) * (x[:, 3] > 1).float()))
    inputs = torch.cat([X[:300], X[:300] * torch.tensor([-1, 1, 1, 1])])
    share = (inputs[:, 3] > 1).float().mean().item()
    found, strict = (
        verdict(
            judged(
                model,
                inputs,
                None,
                task="classification",
                concepts={"c": Concept(add=mark)},
                params=params,
            )
        )
        for params in ({}, {"usage.smallest_flipped": 0.1})
    )
    assert (found["verdict"], strict["verdict"], strict["basis"]) == ("not_used", "used", "flips")
    assert f"flips {share:.0%} of the predictions" in found["reason"]
    close = {"usage.smallest_flipped": share + 0.01}
    unsure = judged(
        model, inputs, None, task="classification", concepts={"c": Concept(add=mark)}, params=close
    )
    assert verdict(unsure)["basis"] == "too_few"


def test_a_regression_whose_changes_cancel_is_used():
    model = Reader(lambda x: x[:, 0] + x[:, 1] * x[:, 3])
    inputs = torch.cat([X[:300], X[:300] * torch.tensor([1, 1, 1, -1])])
    found = verdict(
        judged(model, inputs, None, task="regression", concepts={"c": Concept(add=mark)})
    )
    assert (found["verdict"], found["basis"], np.isnan(found["flipped"])) == ("used", "flips", True)


def test_too_few_pairs_say_how_many_would_do():
    model = Reader(lambda x: 2 * x[:, 0] + 0.4 * x[:, 1] * (x[:, 3] > 0))

    def found(count):
        return verdict(judged(model, X[:count], LABELS[:count], concepts={"c": Concept(add=mark)}))

    few = found(20)
    assert few["verdict"] == "cannot_tell"
    assert few["reason"] == f"20 pairs are too few; about {few['needed']:.0f} would settle it"
    assert 20 < few["needed"] < N
    enough = found(2 * int(few["needed"]))
    assert (enough["verdict"], enough["reason"].partition(",")[0]) == (
        "not_used",
        "the effect is real but small",
    )


def test_a_sample_with_none_of_a_models_rare_changes_still_covers_them():
    model = Reader(lambda x: 20 * x[:, 0].sign() + x[:, 1] * (0.1 + 15 * (x[:, 3] > 2)))
    model, plain = Reader(lambda x, rule=model.rule: rule(x) / 3), X[X[:, 3] < 2][:60]
    found = on_last_class(
        judged(model, plain, None, task="classification", concepts={"c": Concept(add=mark)})
    )
    assert found["effect"] < 0.001 < true_effect(model, X, marked(X)) < found["effect_high"]
    # No change in 20 pairs is what a tree gives, one time in eight, when the effect is 0.1.
    for count, expected in {20: "cannot_tell", 40: "not_used"}.items():
        unread = judged(IGNORES, X[:count], LABELS[:count], concepts={"c": Concept(add=mark)})
        assert verdict(unread)["verdict"] == expected


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_doubling_a_rare_score_is_use_unless_the_bound_is_set(task):
    model = Reader(lambda x: -4.6 + 0.1 * x[:, 3] + 0.23 * x[:, 1])
    default, stated = (
        judged(model, X, None, task=task, concepts={"c": Concept(add=mark)}, params=params)
        for params in ({}, {"usage.smallest_effect": 0.05})
    )
    assert on_last_class(default)["bound"] == pytest.approx(model(X).sigmoid().mean().item() / 5)
    assert (verdict(default)["verdict"], verdict(stated)["verdict"]) == ("used", "not_used")
    assert verdict(default)["ratio"] == pytest.approx(2, abs=0.05)
    halved = judged(model, X, None, task=task, concepts={"c": Concept(remove=mark)})
    assert verdict(halved)["ratio"] == pytest.approx(0.5, abs=0.02)


def test_each_distinct_input_is_run_about_once_and_no_layer_is_read(tmp_path):
    model, seen = nn.Sequential(RELIES), []
    model.register_forward_pre_hook(lambda _, given: seen.append(len(given[0])))
    concepts = {"c": Concept(add=mark), "mask": X[:150, 3] > 0}
    result = judged(model, X[:150], LABELS[:150], concepts=concepts)
    assert 300 <= sum(seen) <= 1.2 * 300
    result.save(tmp_path)
    assert carscope.load(tmp_path).verdicts.equals(result.verdicts)
    assert result.metrics["concept/c/flipped"] == pytest.approx(verdict(result)["flipped"])
    with pytest.raises(CarscopeError, match="fitted no probes"):
        result.predict(model, X)


def test_a_used_effect_in_tiny_units_does_not_read_as_zero(tmp_path):
    model = Reader(lambda x: 1e-4 * x[:, 0] + 5e-5 * x[:, 1])
    result = judged(model, X, model(X).detach(), concepts={"c": Concept(add=mark)})
    assert re.search(r"c: used, \+1\.50e-04 \(", str(result))
    assert "by 1.50e\N{MINUS SIGN}04 (" in result.save(tmp_path).read_text()
