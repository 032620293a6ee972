"""Verdicts from masks and sets, where the true effect is known. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
import torch
from audits import rows
from rules import (
    IGNORES,
    LABELS,
    MOSTLY_ON_ONES,
    RELIES,
    N,
    Reader,
    chance,
    examples,
    judged,
    marked,
    on_last_class,
    true_effect,
    verdict,
)
from scipy import stats
from sklearn.linear_model import LinearRegression
from torch import nn

from carscope import Concept

HAS = MOSTLY_ON_ONES
X = marked(examples(), HAS)


def scores(model, inputs):
    return pd.Series(model(inputs).sigmoid().detach()[:, 0].double())


@pytest.mark.parametrize("given", ["mask", "sets with labels", "sets"])
@pytest.mark.parametrize(("model", "expected"), [(RELIES, "used"), (IGNORES, "not_used")])
def test_a_mark_that_goes_with_the_class(model, expected, given):
    sides = marked(examples(1)[HAS]), examples(1)[~HAS]
    concept = {
        "mask": HAS,
        "sets with labels": Concept(*sides, labels=(LABELS[HAS], LABELS[~HAS])),
        "sets": Concept(*sides),
    }[given]
    result = judged(model, X, concepts={"c": concept})
    found = verdict(result)
    assert (found["verdict"], found["evidence"]) == (expected, "observed")
    assert "does not cause the label, as the data suggest" in found["assumed"]
    assert abs(found["other_effect"]) > 0.4
    assert on_last_class(result)["effect"] == pytest.approx(
        true_effect(model, X[~HAS], marked(X[~HAS])), abs=0.04
    )


def test_with_labels_alone_it_is_plain_stratification_with_the_published_robustness():
    result = judged(RELIES, X, concepts={"c": Concept(HAS, causes_label=False)})
    table = pd.DataFrame({"score": scores(RELIES, X), "has": HAS, "label": LABELS})
    cells = table.groupby(["has", "label"])["score"].agg(["mean", "count"])
    shares = cells.loc[False, "count"] / cells.loc[False, "count"].sum()
    assert on_last_class(result)["effect"] == pytest.approx(
        shares @ (cells.loc[True] - cells.loc[False])["mean"]
    )
    full, reduced = (
        LinearRegression().fit(table[c], table["score"]).score(table[c], table["score"])
        for c in (["has", "label"], ["label"])
    )
    f_squared = (full - reduced) / (1 - full)
    assert verdict(result)["robustness"] == pytest.approx(
        (np.sqrt(f_squared**2 + 4 * f_squared) - f_squared) / 2
    )


@pytest.mark.parametrize(("labels", "causes_label"), [(LABELS, True), (None, None)])
def test_a_stated_cause_or_no_labels_gives_the_plain_difference(labels, causes_label):
    concept = Concept(HAS, causes_label=causes_label)
    result = judged(RELIES, X, labels, task="classification", concepts={"c": concept})
    with_it, without = (scores(RELIES, X[side]) for side in (HAS, ~HAS))
    welch = stats.ttest_ind(with_it, without, equal_var=False).confidence_interval()
    assert list(on_last_class(result)[["effect_low", "effect_high"]]) == pytest.approx(
        welch, abs=1e-3
    )
    assert ("as you said" if causes_label else "no labels") in verdict(result)["assumed"]


def caused(seed, count=400, strength=1.0):
    """A flag and another column cause the class, and the model follows the same rule."""
    has, inputs = chance(0.5, seed, count), rows(count, 4, seed=seed + 100)
    inputs[:, 1] = 3.0 * has
    model = Reader(lambda x: 8 * (strength * (x[:, 1] / 3 - 0.5) + x[:, 0]))
    return model, inputs, (model(inputs)[:, 0] > 0).long(), has


def test_a_flag_that_causes_the_class_is_used_in_40_data_sets():
    population = rows(100_000, 4) * torch.tensor([1, 0, 1, 1])
    found, truth = [], true_effect(caused(0)[0], population, marked(population))
    for seed in range(40):
        model, inputs, labels, has = caused(seed)
        found.append(on_last_class(judged(model, inputs, labels, concepts={"c": has})))
    found = pd.DataFrame(found)
    assert set(found["verdict"]) == {"used"}
    assert found["effect"].mean() == pytest.approx(truth, abs=0.02)
    assert found.eval("effect_low < @truth < effect_high").sum() >= 36


class Hidden(nn.Module):
    """Reads the size of inputs with random signs, so no line through them finds the class."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x[:, 0].abs() - 10)


def hidden(inputs):
    return ((inputs + 10) * (2.0 * chance(0.5, 9, inputs.numel()) - 1).reshape(inputs.shape))[
        :, None
    ]


def test_a_concept_is_cleared_only_on_positive_evidence():
    model, inputs, labels, has = caused(0, 1000)
    unsure = judged(Hidden(model), hidden(inputs), labels, concepts={"c": has})
    assert (verdict(unsure)["verdict"], verdict(unsure)["basis"]) == ("cannot_tell", "label_role")
    assert verdict(unsure)["effect_low"] < 0.05 < 0.35 < verdict(unsure)["effect_high"]
    # Here the logits are the same within each label, which they would not be for a cause.
    labels = torch.arange(1000) % 2
    has = chance(0.2 + 0.5 * labels, 1, 1000)
    inputs = marked(rows(1000, 4) + torch.eye(4)[0] * (3.0 * labels[:, None] - 1.5), has)
    assert (
        verdict(judged(Hidden(IGNORES), hidden(inputs), labels, concepts={"c": has}))["verdict"]
        == "not_used"
    )


def test_a_few_examples_do_not_settle_a_concepts_role():
    has = (torch.arange(50) % 10 < 2) ^ (LABELS[:50] == 1)
    found = verdict(judged(IGNORES, marked(examples()[:50], has), LABELS[:50], concepts={"c": has}))
    assert "the data do not settle" in found["assumed"]


def test_an_unsettled_concept_of_a_table_is_read_as_a_cause():
    model, inputs, labels, has = caused(0, 1000)
    table = pd.DataFrame(hidden(inputs)[:, 0].numpy())
    result = judged(
        Hidden(model),
        table,
        labels,
        concepts={"c": has},
        preprocess=lambda t: t.to_numpy()[:, None],
    )
    assert verdict(result)["effect"] > 0.3 > 0.1 > verdict(result)["other_effect"]


def test_a_regions_errors_do_not_make_the_class_a_concept():
    inputs, other = examples(), examples(1)
    inputs[:, 0] += 0.6 * rows(N, seed=5)
    concepts, params = {"c": Concept(other[1::2], other[::2])}, {"concepts.size": 300}
    assert (
        verdict(judged(IGNORES, inputs, concepts=concepts, params=params))["basis"] == "unlabelled"
    )


def test_a_concept_that_the_inputs_do_not_show_is_not_guessed_for_the_audited_examples():
    concepts = {"c": Concept(examples(1), examples(2)), "mask": chance(0.5, 1)}
    result = judged(IGNORES, examples(), concepts=concepts)
    assert list(result.tables["verdicts"]["adjusted_for"]) == ["", "the classes"]


def test_a_concepts_own_inputs_do_not_count_as_a_sign_of_its_sets_classes():
    other, has = examples(1), LABELS == 1
    concept = Concept(marked(other), examples(2))
    inputs = examples() + torch.eye(4)[1] * 0.4 * has[:, None]  # too faint to be the concept
    assert verdict(judged(RELIES, inputs, concepts={"c": concept}))["verdict"] == "used"


def test_an_unsettled_concept_is_used_only_if_both_readings_reach_the_bound():
    model, inputs, labels, has = caused(0, 1000)
    table = pd.DataFrame(hidden(inputs)[:, 0].numpy())
    options = {
        "preprocess": lambda t: t.to_numpy()[:, None],
        "params": {"usage.smallest_effect": 0.2},
    }
    found = verdict(judged(Hidden(model), table, labels, concepts={"c": has}, **options))
    assert (found["q_value"] < 0.05, found["verdict"]) == (True, "cannot_tell")


def test_a_concept_that_has_nothing_to_do_with_the_label_is_cleared():
    found = verdict(judged(IGNORES, X, concepts={"c": np.arange(N) % 4 < 2}))
    assert (found["verdict"], found["assumed"].partition(".")[0]) == (
        "not_used",
        "Whether the concept causes the label makes little difference",
    )


def test_a_chance_imbalance_of_labels_is_no_sign_of_a_cause():
    has = (torch.arange(N) % 4 < 2) | ((torch.arange(N) < 90) & (LABELS == 1))
    found = verdict(judged(IGNORES, marked(examples(), has), concepts={"c": has}))
    assert (found["verdict"], abs(found["other_effect"]) > 0.05) == ("not_used", True)


def test_a_concept_in_two_clusters_whose_mean_difference_is_zero():
    model, has = Reader(lambda x: 2 * x[:, 0] + 1.5 * x[:, 1].abs()), chance(0.5, 1)
    signs = 2.0 * chance(0.5, 2) - 1
    inputs = marked(examples(), has * signs)
    truth = true_effect(model, inputs[~has], marked(inputs[~has], signs[~has]))
    assert on_last_class(judged(model, inputs, concepts={"c": has}))["effect"] == pytest.approx(
        truth, abs=0.04
    )


@pytest.mark.parametrize("given", ["mask", "pairs"])
def test_a_bystander_is_not_blamed_for_the_shortcut_that_it_goes_with(given):
    shortcut = chance(0.5, 1)
    bystander = chance(0.15 + 0.7 * shortcut, 2)
    inputs = marked(marked(examples(), shortcut), bystander, column=2)
    other = marked(examples(1), chance(0.5, 3), column=2)
    concept = shortcut if given == "mask" else Concept(marked(other), other, paired=True)
    result = judged(
        RELIES,
        inputs,
        concepts={"shortcut": concept, "c": bystander},
        params={"concepts.size": 150},
    )
    assert verdict(result, "shortcut")["verdict"] == "used"
    assert verdict(result)["verdict"] != "used"
    assert abs(verdict(result)["effect"]) < 0.03
    assert verdict(result)["adjusted_for"] == "the classes; shortcut"
    twins = judged(RELIES, inputs, concepts={"shortcut": shortcut, "c": shortcut})
    assert verdict(twins)["reason"].endswith("cannot separate the concept from 'shortcut'")


def test_an_effect_that_varies_with_another_concept_is_that_on_the_examples_without_it():
    other = chance(0.5, 1, 5000)
    has = chance(0.2 + 0.6 * other, 2, 5000)
    inputs = marked(marked(rows(5000, 4) * 0.1, has), other, column=2)
    model = Reader(lambda x: x[:, 0] + x[:, 1] * x[:, 2] / 9)
    options = {"task": "regression", "params": {"examples": "all"}}
    found = verdict(judged(model, inputs, None, concepts={"c": has, "other": other}, **options))
    assert found["effect"] == pytest.approx(other[~has].float().mean().item(), abs=0.01)


@pytest.mark.parametrize("given", ["mask", "sets"])
def test_a_concept_that_is_the_class_cannot_be_told(given, tmp_path):
    other = examples(1)
    concept = LABELS == 1 if given == "mask" else Concept(other[1::2], other[::2])
    result = judged(IGNORES, examples(), concepts={"c": concept})
    assert verdict(result)["verdict"] == "cannot_tell"
    assert "from the class" in verdict(result)["reason"]
    assert (given == "mask") == ("so closely with the class" in result.save(tmp_path).read_text())


def test_unlabelled_sets_are_compared_as_they_are_only_if_their_classes_look_alike():
    plain, other = examples(), examples(1)
    alike, unlike = Concept(marked(other), examples(2)), Concept(marked(other[HAS]), other[~HAS])
    assert verdict(judged(RELIES, plain, concepts={"c": alike}))["verdict"] == "used"
    by_edit = verdict(judged(IGNORES, plain, concepts={"c": unlike}))
    assert [*by_edit[["verdict", "evidence"]]] == ["not_used", "inferred edits"]
    by_class = Concept(other[HAS], other[~HAS])  # no input shows it, so no edit can be made
    assert verdict(judged(IGNORES, plain, concepts={"c": by_class}))["basis"] == "unlabelled"
    illegible = Concept(hidden(marked(other[HAS])), hidden(other[~HAS]))
    assert (
        verdict(judged(Hidden(IGNORES), hidden(plain), concepts={"c": illegible}))["basis"]
        == "unlabelled"
    )


def test_a_concept_that_one_class_never_has_is_not_cleared():
    has = chance(0.5, 1) & (LABELS == 1)
    found = verdict(
        judged(IGNORES, marked(examples(), has), concepts={"c": Concept(has, causes_label=False)})
    )
    assert (found["verdict"], found["basis"]) == ("cannot_tell", "overlap")


@pytest.mark.parametrize(("beyond", "expected"), [(-9, "used"), (1, "cannot_tell")])
def test_changes_that_cancel_are_not_cleared(beyond, expected):
    model = Reader(lambda x: 2 * x[:, 0] * (1 - 2 * (x[:, 1] > 1.5) * (x[:, 3] > beyond).float()))
    half, has = examples()[:500], chance(0.5, 1, 500).repeat(2)
    inputs = marked(torch.cat([half, half * torch.tensor([-1, 1, 1, 1])]), has)
    labels, concept = torch.cat([LABELS[:500], 1 - LABELS[:500]]), Concept(has, causes_label=False)
    found = verdict(judged(model, inputs, labels, concepts={"c": concept}))
    assert (found["verdict"], "flips at least" in found["reason"]) == (expected, True)


def test_a_concept_that_moves_every_prediction_among_many_classes_is_not_cleared():
    kinds, has = torch.arange(1000) % 100, chance(0.5, 1, 1000)
    inputs = torch.eye(200)[kinds + 100 * has] + 0.01 * rows(1000, 200)
    model = nn.Linear(200, 200)
    model.weight.data = 20 * torch.eye(200)
    assert verdict(judged(model, inputs, None, concepts={"c": has}))["verdict"] != "not_used"


def test_a_regressions_effect_is_in_its_own_units():
    model, has = Reader(lambda x: 100 * x[:, 0] + 50 * x[:, 1]), chance(0.5, 1)
    inputs = marked(examples(), has)
    found = verdict(judged(model, inputs, model(inputs).detach(), concepts={"c": has}))
    assert found["effect_low"] < 150 < found["effect_high"]
    assert found["verdict"] == "used"


def test_several_labels_are_each_adjusted_for():
    second = chance(0.5, 3)
    has = chance(0.1 + 0.4 * LABELS + 0.4 * second, 1)
    inputs = marked(marked(examples(), has), second, column=2)
    model = Reader(lambda x: torch.stack([2 * x[:, 0], 3 * x[:, 2] - 4.5], dim=1))
    result = judged(model, inputs, torch.stack([LABELS, second], dim=1), concepts={"c": has})
    assert result.tables["effects"]["effect"].abs().max() < 0.03


def test_few_patients_widen_the_interval_and_the_bound_is_a_parameter():
    patients = np.arange(N) // 50
    inputs = examples() + rows(12, 4, seed=3)[patients] * torch.tensor([1.5, 0, 0, 0])
    options = {"concepts": {"c": patients % 2 == 0}}
    alone, grouped = (
        verdict(judged(IGNORES, inputs, groups=g, **options)) for g in (None, patients)
    )
    assert np.ptp(grouped[["effect_low", "effect_high"]]) > 3 * np.ptp(
        alone[["effect_low", "effect_high"]]
    )
    assert grouped["verdict"] == "cannot_tell"
    lenient = judged(
        IGNORES, inputs, groups=patients, params={"usage.smallest_effect": 0.9}, **options
    )
    assert verdict(lenient)["verdict"] == "not_used"


def test_a_tables_columns_are_named_and_a_concept_that_the_model_never_sees_acts_by_proxy():
    old = chance(0.5, 1)
    table = pd.DataFrame(examples().numpy(), columns=["score", "pension", "a", "b"])
    table = table.assign(pension=table["pension"] * 5 + 2 * old.numpy(), age=30 + 40 * old.numpy())
    concepts = {"c": old, "paid": table["pension"] > 1}
    for name, basis in {"c": "proxies", "paid": "effect"}.items():
        result = judged(
            RELIES,
            table,
            concepts={name: concepts[name]},
            preprocess=lambda t: t.drop(columns="age"),
        )
        found = verdict(result, name)
        assert (found["verdict"], found["basis"], found["columns"]) == ("used", basis, "pension")
