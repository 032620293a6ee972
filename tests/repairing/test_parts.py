"""The repair's modules one by one, against values worked by hand or by scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import sem
from scipy.stats import t as student
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score, brier_score_loss
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from carscope.concepts.edits import Edits
from carscope.concepts.sides import Sides
from carscope.config.params import RepairParams
from carscope.effects.estimates import Estimate
from carscope.examples.base import Recipient
from carscope.examples.dataset import AuditDataset
from carscope.examples.kinds import as_examples
from carscope.examples.selection import Selection
from carscope.models.kinds import as_model
from carscope.models.settings import ModelSettings
from carscope.outputs.kinds import CLASSIFICATION
from carscope.repairing import cloning, harm, outcomes, quality, reduction, weights
from carscope.repairing.calibration import calibration, corrected
from carscope.repairing.choosing import Fitted, Limits, Remedy, choose, cross_fitted
from carscope.repairing.design import RepairDesign, classes_of, dealt, mixture_of
from carscope.repairing.donors import find_donors
from carscope.repairing.eligibility import why_too_few
from carscope.repairing.head import Heads
from carscope.repairing.hiding import hidden_of
from carscope.repairing.mixture import Mixture, version_lines

# Each example has a row without the flag, and one with it. The original gives the flag 2 logits.
COUNT = 300
RANDOM = np.random.default_rng(0)
SIGNAL = RANDOM.normal(size=COUNT)
LABELS = (RANDOM.random(COUNT) < expit(2 * SIGNAL - 0.5)).astype(int)
ROWS, CLASSES = np.arange(2 * COUNT), np.tile(LABELS, 2)
FEATURES = np.column_stack([np.tile(SIGNAL, 2), ROWS >= COUNT])
FAIR, LEANING = (np.outer(FEATURES @ [2, flag] - 0.5, [0, 1]) for flag in (0, 2))
FLAG = Sides("flag", ROWS[COUNT:], ROWS[:COUNT], True, origins=ROWS[:COUNT])
DATASET = AuditDataset(None, ROWS[:COUNT], ("no", "yes"), np.eye(2)[CLASSES], ROWS % COUNT // 2)


@pytest.fixture
def design():
    lines = pd.concat(version_lines(FLAG, "level_0"))
    mixture = mixture_of(classes_of(DATASET), lines, ["flag"], [FLAG], np.bincount(LABELS))
    folds = DATASET.groups % 3
    return RepairDesign(DATASET, ROWS, ROWS[:COUNT], [FLAG], mixture, folds, CLASSIFICATION)


def observed_mixture(counts):
    """From the counts of (class, value) = (0, 0), (0, 1), (1, 0) and (1, 1)."""
    classes, levels = np.repeat([0, 0, 1, 1], counts), np.repeat([0, 1, 0, 1], counts)
    rows = np.arange(len(classes))
    return Mixture(rows, rows, classes, levels[:, None], np.bincount(classes))


def trial(before, after, low=0.1):
    row = {"effect": 0.0, "effect_low": 0.0, "effect_high": 0.0, "label": "yes", "reason": ""}
    fall = reduction.Reduction(low + 0.1, low, low + 0.2)
    return outcomes.Trial(row | {"verdict": before}, row | {"verdict": after}, fall)


def test_weights_make_the_concept_independent_of_the_class():
    mixture = observed_mixture([50, 10, 10, 30])
    cells = np.bincount(2 * mixture.classes + mixture.levels[:, 0], mixture.weights)
    assert cells == pytest.approx(np.outer([0.6, 0.4], [0.6, 0.4]).ravel())


def test_a_subsample_keeps_the_rare_cells_and_thins_the_others():
    mixture = observed_mixture([4000, 1000, 1000, 4000])
    kept = mixture.take(mixture.subsample(np.random.default_rng(0), by_class=False))
    assert np.bincount(2 * kept.classes + kept.levels[:, 0]) == pytest.approx([1000] * 4, abs=90)


def test_folds_are_even_and_a_part_has_no_version_of_a_held_out_group(design):
    design = replace(design, folds=dealt(design, 5, np.random.default_rng(0)))
    assert np.bincount(design.folds).tolist() == [120] * 5
    for fold, part in design.without_fold.items():
        held = {*DATASET.groups[design.folds == fold]}
        fitted = np.concatenate([part.mixture.rows, part.examples, *part.concepts[0].versions])
        assert {*DATASET.groups[fitted]} == {*DATASET.groups} - held


def test_the_effect_and_the_flips_are_those_of_the_pairs(design):
    off, on = np.split(expit(LEANING[:, 1]), 2)
    probabilities = softmax(LEANING, axis=1)
    assert design.largest_effect(probabilities) == pytest.approx(np.mean(on - off))
    assert design.most_flipped(probabilities) == np.mean((on > 0.5) != (off > 0.5))
    assert (design.contrasts(FEATURES)[0] ** 2).sum(axis=0) == pytest.approx([0, 1])


def test_too_few_pairs_or_examples_are_counted_by_their_groups():
    assert why_too_few(DATASET, FLAG) == ""
    assert "20 independent pairs" in why_too_few(DATASET, FLAG.pairs_at(np.arange(40)))
    is_class = Sides("class", np.flatnonzero(LABELS), np.flatnonzero(1 - LABELS), False)
    assert "'yes' has 0 independent examples without it" in why_too_few(DATASET, is_class)


def test_calibration_is_a_logistic_regression_on_the_logit(design):
    fitted = calibration(3 * FAIR, design.mixture)
    plain = LogisticRegression(C=np.inf).fit(FAIR[:, 1:], CLASSES).predict_proba(FAIR[:, 1:])
    assert softmax(fitted.applied(3 * FAIR), axis=1) == pytest.approx(plain, abs=0.002)


def test_the_corrected_original_loses_what_the_concept_adds(design):
    off, on = np.split(corrected(design, LEANING)[:, 1], 2)
    assert abs(on - off).max() < 0.01


def test_a_remedy_within_the_limits_is_chosen_and_never_sees_its_own_fold(design):
    def remedy(name, logits):
        def fit(part):
            def predict(rows):
                assert not np.isin(rows, part.mixture.rows).any()
                return logits[rows]

            return Fitted(None, predict)

        return Remedy(name, fit)

    slightly = np.outer(FEATURES @ [2, 0.4] - 0.7, [0, 1])
    remedies = [remedy("sharp", slightly), remedy("blunt", FAIR / 2)]
    tried = [(each, cross_fitted(design, each)) for each in remedies]
    assert choose(design, tried, Limits()).remedy.method == "sharp"
    chosen = choose(design, tried, Limits(effect=0.02))
    assert chosen.trials["method"].tolist() == ["blunt", "sharp"]
    assert chosen.logits == pytest.approx(FAIR / 2)


def test_a_plain_head_is_a_ridge_logistic_regression(design):
    heads = Heads(design, FEATURES, LEANING, nn.Linear(2, 2), seed=0)
    remedy = heads.plain()[1]
    fitted = remedy.fit(design)
    # Two columns of weights, of opposite signs, halve the penalty on their difference.
    strength = 2 / remedy.settings["ridge"] / len(ROWS)
    wanted = LogisticRegression(C=strength).fit(heads.values, CLASSES).predict_proba(heads.values)
    assert softmax(fitted.logits(ROWS)[:, :2], axis=1) == pytest.approx(wanted, abs=0.005)
    weight, bias = fitted.terms(None)
    assert FEATURES @ weight + bias == pytest.approx(fitted.logits(ROWS), abs=1e-5)


def test_a_hidden_column_has_its_values_shares_and_a_blank():
    table = pd.DataFrame({"site": [*"abbb"], "dose": [-1, 1, 1, 1], "note": "text"})
    edits = [Edits([], columns=["site", "dose"]), Edits([], words=["ward"], text_column="note")]
    hidden = hidden_of(edits, table, table.columns)
    assert hidden.settings == [{"site": "a", "dose": -1}, {"site": "b", "dose": 1}]
    assert (hidden.shares, hidden.blank) == ([0.25, 0.75], {"site": "b", "dose": 0})
    assert hidden.deleted == [("note", ["ward"])]
    assert hidden_of([*edits, Edits([None, str.upper])], table, table.columns) is None


@pytest.mark.parametrize(("names", "count"), [(8, 8), (2, 2), (COUNT, 0)])
def test_donors_that_recur_are_counted_and_no_half_shares_one(names, count):
    texts = [f"text{n}" for n in range(COUNT)] + [f"text{n} x{n % names}" for n in range(COUNT)]
    inputs = Selection.of(as_examples(texts, Recipient()))
    donors = find_donors(replace(DATASET, inputs=inputs, groups=ROWS % COUNT), FLAG, RANDOM)
    assert (donors.count, donors.can_be_held_out) == (count, names == 8)
    first, second = ({*(np.flatnonzero(donors.half == half) % names)} for half in (0, 1))
    assert (len(first), len(second), first & second) == (4 * (names == 8),) * 2 + (set(),)


def test_a_clone_gets_its_weights_at_the_end_of_a_pipeline():
    original, given = make_pipeline(StandardScaler(), LogisticRegression(C=0.1)), 1.0 + CLASSES
    clone = cloning.fitted_clone(original, FEATURES, CLASSES, given, ROWS, seed=3)
    assert not hasattr(original[-1], "coef_")
    original.fit(FEATURES, CLASSES, logisticregression__sample_weight=given)
    assert clone.predict_proba(FEATURES) == pytest.approx(original.predict_proba(FEATURES))
    assert clone[-1].random_state == 3


@pytest.mark.parametrize(
    ("model", "answers"),
    [
        (LogisticRegression(class_weight="balanced"), [True, False, True]),
        (make_pipeline(StandardScaler(), KNeighborsClassifier()), [False, False, False]),
        (RandomForestClassifier(oob_score=True), [True, True, False]),
        (GridSearchCV(LogisticRegression(), {}), [False, True, False]),
    ],
)
def test_an_estimators_settings_say_how_it_can_be_refitted(model, answers):
    questions = cloning.takes_weights, cloning.splits_its_rows, cloning.weights_its_classes
    assert [ask(model) for ask in questions] == answers


def test_a_means_interval_is_students():
    mean = quality.mean_of(SIGNAL, np.ones(COUNT))
    assert mean.value == pytest.approx(SIGNAL.mean())
    wanted = student.isf(0.025, COUNT - 1) * sem(SIGNAL)
    assert mean.half(np.arange(COUNT), 0.05) == pytest.approx(wanted)


def test_a_model_worse_than_the_yardstick_fails_the_brier_check(design):
    best = harm.best_yardstick(design, FAIR, LEANING, is_fair=False)
    table = harm.quality(design, (LEANING, FAIR / 5), best, CLASSIFICATION, 0.05)
    wanted = [brier_score_loss(CLASSES, expit(z[:, 1])) for z in (LEANING, FAIR / 5, FAIR)]
    assert table.loc[0, ["original", "repaired", "yardstick"]].tolist() == pytest.approx(wanted)
    checks = harm.quality_checks(table, RepairParams(), "")
    assert [check.outcome for check in checks] == ["not_met", "met", "met"]


def test_the_costs_are_scikit_learns_accuracies(design):
    no_groups = pd.DataFrame({"repaired": [False], "examples": [9]})
    costs = harm.costs(design, (LEANING, FAIR), CLASSIFICATION, no_groups, 0.05)
    for column, logits in {"accuracy_before": LEANING, "accuracy_after": FAIR}.items():
        predicted = logits.argmax(axis=1)
        plain = accuracy_score(LABELS, predicted[:COUNT])
        assert [*costs[column]] == pytest.approx(
            [plain, balanced_accuracy_score(CLASSES, predicted)]
        )


def test_a_reduction_from_intervals_takes_their_far_ends():
    columns = ["effect", "effect_low", "effect_high"]
    before = pd.DataFrame([[-0.5, -0.6, -0.4], [0.2, 0.1, 0.3]], columns=columns)
    after = pd.DataFrame([[0.1, -0.05, 0.25]], columns=columns)
    assert reduction.from_intervals(before, after) == pytest.approx((0.4, 0.15, 0.6))


def test_an_effect_that_changes_its_sign_is_not_reduced():
    def effect_on(values):
        return Estimate.of_mean(values[COUNT:] - values[:COUNT], np.arange(COUNT), 0.05)

    before = softmax(LEANING, axis=1)
    gone = reduction.on_same_examples(effect_on, 0.05, before, softmax(FAIR, axis=1))
    assert gone.reduction == pytest.approx(before[COUNT:, 1].mean() - before[:COUNT, 1].mean())
    assert 0 < gone.reduction_low < gone.reduction < gone.reduction_high
    turned = reduction.on_same_examples(effect_on, 0.05, before, 1 - before)
    assert turned.reduction == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("trials", "outcome"),
    [
        ([trial("used", "not_used")], "removed"),
        ([trial("not_used", "not_used")], "not_needed"),
        ([trial("used", "cannot_tell")], "reduced"),
        ([trial("used", "not_used"), trial("used", "used", low=-0.1)], "failed"),
    ],
)
def test_a_concepts_outcome_is_that_of_its_worst_trial(trials, outcome):
    named = dict(zip(["", "elsewhere"], trials, strict=False))
    checks = outcomes.concept_checks("flag", named, accuracy=1, bound=0.05)
    assert outcomes.concept_outcome(named, checks)["outcome"] == outcome


@pytest.mark.parametrize(
    ("by_concept", "harmless", "outcome"),
    [
        (["removed", "not_needed"], True, "removed"),
        (["removed", "skipped"], True, "reduced"),
        (["failed", "not_needed"], True, "failed"),
        (["removed"], False, "failed"),
    ],
)
def test_a_repair_passes_only_if_every_concept_does_at_no_harm(by_concept, harmless, outcome):
    assert outcomes.overall(pd.Series(by_concept), harmless, changed=True) == outcome


@pytest.mark.parametrize(("ending", "head"), [(nn.Identity(), "2"), (nn.Tanh(), None)])
def test_the_head_is_the_linear_layer_that_gives_the_logits(ending, head):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 2), ending)
    nn.init.normal_(module[2].bias, std=5)
    network = as_model(module, None, ModelSettings())
    inputs = Selection.of(network.examples(torch.tensor(FEATURES).float()))
    assert weights.trace(network, inputs) == (["0", "2"], head)


def test_changed_weights_go_into_a_copy_and_load_back():
    module = nn.Linear(2, 1)
    before = module.weight.tolist()
    content = weights.saved(weights.with_weights(module, {"weight": np.array([[3.0, 4.0]])}))
    network = weights.loaded(as_model(module, None, ModelSettings()), content)
    assert module.weight.tolist() == before
    logits = weights.head_logits(network, "", np.ones((1, 2)))
    assert logits[0] == pytest.approx([0, 7 + module.bias.item()])
