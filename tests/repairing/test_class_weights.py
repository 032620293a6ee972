"""When a repair keeps the original's balance of classes, and when it calibrates."""

import numpy as np
import pytest
import torch
from flagged import repair, rows
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.class_weight import compute_sample_weight

import carscope

pytestmark = pytest.mark.filterwarnings("ignore:The original model seems")


@pytest.mark.parametrize("balanced", [False, True])
def test_probabilities_follow_the_classes_shares_unless_they_are_balanced(balanced):
    x, y = rows(3000, 0, 0.9, share=0.1)
    fixed = repair(
        LogisticRegression().fit(x, y), x, y, params={"repair.balance_classes": balanced}
    )
    plain = LogisticRegression(class_weight="balanced" if balanced else None).fit(x[["a", "b"]], y)
    wanted = plain.predict_proba(x[["a", "b"]])
    assert fixed.passed
    assert fixed.model.predict_proba(x) == pytest.approx(wanted, abs=0.01)
    assert (abs(wanted[:, 1].mean() - 0.1) < 0.01) != balanced


def test_class_weights_and_a_threshold_keep_their_meaning():
    trained, (x, y), (fresh, truth) = (rows(n, n, share=0.1) for n in (6000, 1500, 5000))
    for model in (
        LogisticRegression(class_weight="balanced"),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1),
    ):
        fixed = repair(model.fit(*trained), x, y)
        assert fixed.passed
        assert fixed.model.predict(fresh)[truth == 1].mean() > 0.7  # unweighted, it is about 0.25


def is_noted(fixed):
    return any("the repair counts every class alike" in note for note in fixed.notes)


@pytest.mark.parametrize("how", ["sample weights", "a balanced sample"])
def test_weights_that_the_estimator_does_not_show_are_kept(how):
    (trained, known), (x, y), (fresh, truth) = (rows(n, n, share=0.1) for n in (9000, 2000, 5000))
    weights = compute_sample_weight("balanced", known)
    if how == "a balanced sample":
        weights = (known == 1) | (np.arange(len(known)) % 9 == 0)
    model = LogisticRegression().fit(trained, known, weights * 1.0)
    wanted = LogisticRegression().fit(trained[["a", "b"]], known, weights * 1.0)
    fixed = repair(model, x, y)
    assert (fixed.passed, is_noted(fixed)) == (True, True)
    recall = wanted.predict(fresh[["a", "b"]])[truth == 1].mean()
    assert fixed.model.predict(fresh)[truth == 1].mean() == pytest.approx(recall, abs=0.07)
    calibrated = repair(model, x, y, params={"repair.balance_classes": False})
    assert calibrated.model.predict_proba(fresh)[:, 1].mean() == pytest.approx(0.1, abs=0.015)


def test_a_network_that_was_trained_with_class_weights_still_finds_the_rare_class():
    (trained, known), (x, y), (fresh, truth) = (rows(n, n, share=0.1) for n in (9000, 2000, 5000))
    fitted = LogisticRegression(class_weight="balanced").fit(trained, known)
    network = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(3, 2))
    for own, values in ((network[1].weight, fitted.coef_), (network[1].bias, fitted.intercept_)):
        own.data = torch.tensor(np.concatenate([-values, values]) / 2).float()
    given, fresh = (torch.tensor(table.to_numpy()).float() for table in (x, fresh))
    fixed = repair(network, given, y, carscope.edits.column(2, 0, 1))
    assert fixed.passed
    # The best rule without the flag finds 77% with these weights, and about 25% without them.
    assert (fixed.model(fresh).argmax(1).numpy() == 1)[truth == 1].mean() == pytest.approx(
        0.77, abs=0.07
    )


@pytest.mark.parametrize("agree", [0.97, 0.85, 0.7, 0.5])
def test_a_shortcut_that_inflates_a_rare_class_is_not_taken_for_weights(agree):
    model = LogisticRegression().fit(*rows(9000, 0, 0.97, share=0.1))
    fixed = repair(model, *rows(2000, 1, agree, share=0.1))
    assert not is_noted(fixed)
    chances = fixed.model.predict_proba(rows(5000, 2, share=0.1)[0])
    assert chances[:, 1].mean() == pytest.approx(0.1, abs=0.015)


def test_a_balanced_model_is_calibrated_where_its_rare_class_survives_that():
    (trained, known), (x, y) = (rows(n, n, share=0.2) for n in (9000, 2000))
    for table, labels in ((trained, known), (x, y)):
        table["a"] += 1.5 * labels
    model = LogisticRegression().fit(trained, known, compute_sample_weight("balanced", known))
    fixed = repair(model, x, y)
    assert fixed.model.predict_proba(x)[:, 1].mean() == pytest.approx(y.mean(), abs=0.005)
    assert any("favours them less" in note for note in fixed.notes)
