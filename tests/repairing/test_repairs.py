"""Repairs of models with a simulated shortcut, judged on fresh examples by plain loops."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score
from torch import nn

import carscope
from carscope.errors import InputError
from carscope.models.identity import weights_digest
from carscope.repairing import head, outcomes, quality
from carscope.repairing.mixture import Mixture

FLAG = carscope.edits.column(3, absent=0, present=1)
QUICK = {"repair.trials": 8, "repair.scan_edits": 0}
HEAD = QUICK | {"repair.method": "head"}


def examples(count, seed, shares=(0.25, 0.7)):
    """The label follows the first feature, with noise. The last two are flags."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 5)).astype(np.float32)
    y = (x[:, 0] + 0.4 * random.normal(size=count) > 0).astype(int)
    x[:, 3:] = random.random((count, 2)) < np.array(shares)[y, None]
    return x, y


def network(outputs=2):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 24), nn.Tanh(), nn.Linear(24, outputs))
    x, y = map(torch.from_numpy, examples(3000, 0, (0.03, 0.97)))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits(model, x), y).backward()
        optimizer.step()
    return model


def logits(model, x):
    found = model(torch.as_tensor(x))
    return torch.cat([0 * found, found], dim=1) if found.shape[1] == 1 else found


def on_fresh(model, column=3):
    """The flag's true effect, and the accuracy where it says nothing of the label."""
    x, y = examples(5000, 9, (0.5, 0.5))

    def chances(value):
        rows = x.copy()
        rows[:, column] = x[:, column] if value is None else value
        if isinstance(model, nn.Module):
            return logits(model, rows).softmax(1)[:, 1].detach().numpy()
        return model.predict_proba(rows)[:, 1]

    return abs(np.mean(chances(1) - chances(0))), np.mean((chances(None) > 0.5) == y)


@pytest.fixture(scope="module")
def model():
    return network()


@pytest.mark.parametrize("given", ["edit", "mask", "examples"])
def test_the_shortcut_goes_and_only_the_head_changes(model, given):
    (x, y), shown = examples(4000, 1), examples(300, 2)[0]
    concept = {
        "edit": FLAG,
        "mask": x[:, 3] == 1,
        "examples": carscope.Concept(shown[shown[:, 3] == 1], shown[shown[:, 3] == 0]),
    }[given]
    weights = copy.deepcopy(model.state_dict())
    fixed = carscope.repair(model, x, y, concepts={"flag": concept}, params=HEAD)
    assert on_fresh(model)[0] > 0.3
    assert on_fresh(fixed.model)[0] < 0.05
    assert (fixed.before["verdict"].item(), fixed.after["verdict"].item()) == ("used", "not_used")
    assert (fixed.outcome, fixed.passed) == ("removed", True)
    assert "as you said" not in fixed.after["assumed"].item()
    assert fixed.tables["encoding"]["encoded"].all()
    assert ("regions" in fixed.tables) == (given == "examples")
    assert all(torch.equal(own, weights[name]) for name, own in model.state_dict().items())
    changed = [n for n, own in fixed.model.state_dict().items() if not torch.equal(own, weights[n])]
    assert changed == ["2.weight", "2.bias"]


def test_several_concepts_go_at_once_and_the_saved_weights_load_alone(tmp_path):
    concepts = {"first": FLAG, "second": carscope.edits.column(4, 0, 1)}
    watch = {"signal": carscope.edits.column(0, -1, 1)}
    fixed = carscope.repair(network(1), *examples(900, 1), concepts=concepts, watch=watch)
    assert [*fixed.after["verdict"]] == ["not_used", "not_used", "used"]
    assert "The repair worked." in fixed.save(tmp_path).read_text()
    own = nn.Sequential(nn.Linear(5, 24), nn.Tanh(), nn.Linear(24, 1))
    own.load_state_dict(load_file(tmp_path / "model/weights.safetensors"))
    assert max(on_fresh(own, 3)[0], on_fresh(own, 4)[0]) < 0.05
    assert on_fresh(own)[1] > 0.85  # the best possible is 0.88
    loaded = carscope.load(tmp_path)
    assert (loaded.outcome, loaded.passed) == ("removed", True)
    assert loaded.metrics == fixed.metrics
    with pytest.raises(InputError, match="your own class"):
        loaded.model  # noqa: B018


def test_frozen_layers_run_once_an_input(model):
    seen = []
    with model[0].register_forward_pre_hook(lambda _, given: seen.append(len(given[0]))):
        carscope.repair(model, *examples(1000, 1), concepts={"flag": FLAG}, params=HEAD)
    assert 2000 <= sum(seen) <= 1.2 * 2000


def test_every_example_is_judged_by_a_fit_that_saw_none_of_its_group(model, monkeypatch):
    fit, predict, seen, judged = head.Heads._fit, head.FittedHead.logits, {}, []

    def noting_fit(heads, settings, design):
        fitted = fit(heads, settings, design)
        seen[fitted] = design.dataset.groups, design.mixture.rows
        return fitted

    def noting_predict(fitted, rows):
        groups, fitted_rows = seen[fitted]
        assert not {*groups[fitted_rows]} & {*groups[rows]}
        judged.extend(rows)
        return predict(fitted, rows)

    monkeypatch.setattr(head.Heads, "_fit", noting_fit)
    monkeypatch.setattr(head.FittedHead, "logits", noting_predict)
    options = {"groups": np.arange(600) // 6, "params": HEAD}
    fixed = carscope.repair(model, *examples(600, 1), concepts={"flag": FLAG}, **options)
    assert {*range(600)} <= {*judged}
    assert fixed.tables["repair"][["fitted", "judged", "folds"]].values.tolist() == [[600, 600, 5]]


def test_a_head_that_cannot_shed_it_leads_to_fine_tuning():
    narrow = nn.Sequential(nn.Linear(5, 1), nn.Linear(1, 2))
    narrow[0].weight.data, narrow[0].bias.data = (
        torch.tensor([[0.5, 0, 0, 1.0, 0]]),
        -torch.ones(1) / 2,
    )
    narrow[1].weight.data, narrow[1].bias.data = torch.tensor([[-2.0], [2.0]]), torch.zeros(2)
    fixed = carscope.repair(narrow, *examples(900, 1), concepts={"flag": FLAG}, params=QUICK)
    assert fixed.tables["repair"]["method"].item() == "finetune"
    assert fixed.passed
    effect, accuracy = on_fresh(fixed.model)
    assert effect < 0.05 < 0.85 < accuracy


def test_a_repair_that_costs_too_much_says_so_first(model, tmp_path):
    params = QUICK | {"repair.max_accuracy_loss": 0.01}
    with pytest.warns(UserWarning, match="costs too much accuracy"):
        fixed = carscope.repair(
            model, *examples(1500, 1, (0.05, 0.95)), concepts={"flag": FLAG}, params=params
        )
    assert (fixed.outcome, fixed.passed) == ("failed", False)
    assert repr(fixed).splitlines()[1] == "The repair costs too much accuracy."
    assert "Failed" in fixed.save(tmp_path).read_text()


def test_removing_the_true_cause_is_no_success(model):
    x, y = examples(900, 1, (0.5, 0.5))
    x[:, 0] = 2 * y - 1
    with pytest.warns(UserWarning, match="The repair"):
        fixed = carscope.repair(
            model, x, y, concepts={"cause": carscope.edits.column(0, -1, 1)}, params=QUICK
        )
    assert not fixed.passed


def test_what_cannot_be_repaired_is_refused_with_the_reason(model):
    x, y = examples(300, 1)
    rare = (y == 1) | (np.arange(300) == np.flatnonzero(y == 0)[0])
    rare[np.flatnonzero(y == 1)[:40]] = False
    refusals = {
        "needs the examples' labels": (model, x, None, FLAG),
        "1 independent example with it": (model, x, y, rare),
        "independent pairs": (model, x[:25], y[:25], FLAG),
        "cannot be refitted": (lambda rows: rows[:, 3] * 0.5, x, y, FLAG),
    }
    for message, (*given, concept) in refusals.items():
        with pytest.raises(InputError, match=message):
            carscope.repair(*given, concepts={"flag": concept})
    with pytest.raises(InputError, match="one class an example"):
        carscope.repair(nn.Linear(5, 1), x, x[:, 0], concepts={"flag": FLAG}, task="regression")


def test_the_figures_are_scikit_learns():
    random = np.random.default_rng(0)
    classes, levels = random.integers(3, size=(2, 300))
    chances = random.dirichlet(np.ones(3), 300).round(1)  # with ties
    chances /= chances.sum(axis=1, keepdims=True)
    rows = np.arange(300)
    mixture = Mixture(rows, rows, classes, levels[:, None], np.bincount(classes))
    options = {"sample_weight": mixture.weights}
    assert [own(chances, mixture).value for own in (quality.brier, quality.auc)] == pytest.approx(
        [
            brier_score_loss(classes, chances, scale_by_half=True, **options),
            roc_auc_score(classes, chances, multi_class="ovr", **options),
        ]
    )
    wanted = recall_score(classes, chances.argmax(axis=1), average=None, **options)
    assert [quality.recall(chances.argmax(1), mixture, n).value for n in range(3)] == pytest.approx(
        wanted
    )
    shares = pd.crosstab(classes, levels, mixture.weights, aggfunc="sum").to_numpy()
    assert shares == pytest.approx(np.outer(np.bincount(classes), np.bincount(levels)) / 300**2)


def test_a_rare_class_keeps_its_share(model):
    x, y = examples(5000, 1)
    kept = (y == 0) | (np.arange(5000) % 9 == 0)
    fixed = carscope.repair(model, x[kept], y[kept], concepts={"flag": FLAG}, params=QUICK)
    assert fixed.passed
    chances = logits(fixed.model, x[kept]).softmax(1)[:, 1]
    assert chances.mean().item() == pytest.approx(y[kept].mean(), abs=0.01)


def test_a_model_that_needs_no_repair_comes_back_as_it_was(model, tmp_path):
    clean = copy.deepcopy(model)
    clean[0].weight.data[:, 3] = 0
    fixed = carscope.repair(clean, *examples(300, 1), concepts={"flag": FLAG})
    assert (fixed.outcome, fixed.passed) == ("not_needed", True)
    assert fixed.model is not clean
    assert weights_digest(fixed.model) == weights_digest(clean)
    assert "needs no repair" in fixed.save(tmp_path).read_text()


def test_a_reduction_that_is_not_a_removal_is_measured(model):
    (x, y), before = examples(500, 1), on_fresh(model)[0]
    with pytest.warns(UserWarning, match="reduced the effect"):
        fixed = carscope.repair(model, x, y, concepts={"flag": x[:, 3] == 1}, params=QUICK)
    (row,) = fixed.tables["outcomes"].itertuples()
    assert (fixed.outcome, fixed.passed) == ("reduced", False)
    assert 0.15 < row.reduction_low < before - on_fresh(fixed.model)[0]
    assert row.reduction_low < row.reduction < row.reduction_high
    assert f"reduced by at least {row.reduction_low:.3f}" in repr(fixed)


def test_a_concept_that_cannot_be_repaired_is_skipped_and_the_others_go_on(model, tmp_path):
    x, y = examples(900, 1)
    concepts = {"class": y == 1, "flag": FLAG, "tiny": np.arange(900) < 3}
    with pytest.warns(UserWarning, match="[sS]kipped"):
        fixed = carscope.repair(model, x, y, concepts=concepts, params=QUICK)
    outcomes = fixed.tables["outcomes"].set_index("concept")
    assert outcomes["outcome"].to_dict() == {
        "flag": "removed",
        "class": "skipped",
        "tiny": "skipped",
    }
    assert (fixed.outcome, fixed.passed) == ("reduced", False)
    assert on_fresh(fixed.model)[0] < 0.05
    assert "0 independent examples" in outcomes.loc["class", "untested"]
    assert "was not repaired" in fixed.save(tmp_path).read_text()


def test_only_the_users_own_word_is_quoted(model):
    x, y = examples(600, 1)
    for said, grounds in {False: "as you said", None: "as a repair assumes"}.items():
        concepts = {"flag": carscope.Concept(x[:, 3] == 1, causes_label=said)}
        with warnings.catch_warnings(action="ignore"):
            fixed = carscope.repair(model, x, y, concepts=concepts, params=HEAD)
        assert grounds in fixed.after["assumed"].item()


def test_the_delivered_model_is_the_saved_one_whatever_becomes_of_the_original(model, tmp_path):
    own, (x, y) = copy.deepcopy(model), examples(600, 1)
    own.forward = torch.compile(own.forward, backend="eager")
    fixed = carscope.repair(own, x, y, concepts={"flag": FLAG}, params=QUICK)
    nn.init.zeros_(own[0].weight)
    saved = copy.deepcopy(model)
    saved.load_state_dict(
        load_file(fixed.save(tmp_path).with_name("model") / "weights.safetensors")
    )
    assert torch.equal(logits(fixed.model, x), logits(saved, x))
    digests = fixed.manifest["digests"]
    assert [digests["weights"], digests["original_weights"]] == [
        *map(weights_digest, (saved, model))
    ]
    right = [(logits(m, x).argmax(1).numpy() == y).mean() for m in (saved, model)]
    assert fixed.metrics["model/accuracy"] == pytest.approx(right[0], abs=0.015)
    assert fixed.metrics["repair/accuracy/before"] == pytest.approx(right[1])

    second = {"second": carscope.edits.column(0, -1, 1)}
    with warnings.catch_warnings(action="ignore"):
        again = carscope.repair(saved, x, y, concepts=second, params=HEAD)
    with pytest.raises(InputError, match="would overwrite"):
        again.save(tmp_path)
    assert carscope.load(tmp_path).manifest["digests"] == digests


def test_a_last_fit_that_goes_wrong_does_not_pass_on_the_folds_word(model, monkeypatch):
    terms = head.FittedHead.terms
    monkeypatch.setattr(head.FittedHead, "terms", lambda *a: [0 * own for own in terms(*a)])
    with pytest.warns(UserWarning, match="the delivered model must be as good"):
        fixed = carscope.repair(model, *examples(600, 1), concepts={"flag": FLAG}, params=HEAD)
    assert fixed.outcome == "failed"


@pytest.mark.parametrize(
    ("accuracy", "outcome"), [(1, "met"), (0.99, "met"), (0.95, "cannot_tell")]
)
def test_a_regions_errors_count_against_the_bound(accuracy, outcome):
    """At 95%, the effect may be 0.03 + 0.1 * 0.5 / 0.9 = 0.086. At 99%, it is at most 0.040."""
    after = {
        "verdict": "not_used",
        "label": "1",
        "effect": 0,
        "effect_low": -0.03,
        "effect_high": 0.03,
    }
    trials = {"": outcomes.Trial({"effect": 0.5}, after, None)}
    assert [own.outcome for own in outcomes.concept_checks("c", trials, accuracy, 0.05)] == [
        outcome
    ]


def test_a_forward_that_is_tied_to_the_original_is_refused(model):
    own = copy.deepcopy(model)
    own.forward = lambda rows: own[2](own[1](own[0](rows)))
    with pytest.raises(InputError, match=r"model\.forward"):
        carscope.repair(own, *examples(300, 1), concepts={"flag": FLAG})


def test_a_head_that_was_trained_on_the_examples_is_noticed():
    x, y = examples(600, 1)
    x = np.c_[x, np.random.default_rng(0).normal(size=(600, 30)).astype(np.float32)]
    for trained_on, seen in ((slice(300), True), (slice(300, None), False)):
        fitted, own = LogisticRegression(C=10).fit(x[trained_on], y[trained_on]), nn.Linear(35, 1)
        own.weight.data, own.bias.data = (
            torch.tensor(terms).float() for terms in (fitted.coef_, fitted.intercept_)
        )
        with warnings.catch_warnings(action="ignore"):
            fixed = carscope.repair(own, x[:300], y[:300], concepts={"flag": FLAG}, params=HEAD)
        assert any("trained on these" in note for note in fixed.notes) == seen
        assert (fixed.tables["repair_trials"]["taught"] == 0).all() == seen


class Skipping(nn.Module):
    """The last layers read the first one's output too, which they change in place."""

    def __init__(self, model):
        super().__init__()
        self.first, self.middle = (
            copy.deepcopy(model[0]),
            nn.Sequential(nn.Linear(24, 24), nn.Tanh()),
        )
        self.last, self.head = nn.Linear(24, 24), copy.deepcopy(model[2])

    def forward(self, x):
        hidden = self.first(x)
        return self.head((0.01 * self.last(self.middle(hidden)) + hidden.tanh_().detach()) * 1.0)


def test_fine_tuning_says_its_cost_and_runs_the_frozen_layers_once(model, capsys, monkeypatch):
    torch.manual_seed(0)
    own, counts = Skipping(model), []
    forward = nn.Linear.forward
    monkeypatch.setattr(
        nn.Linear,
        "forward",
        lambda m, x: counts.append(len(x) * (m.in_features == 5)) or forward(m, x),
    )
    params = QUICK | {"repair.method": "finetune", "repair.layers": 2}
    fixed = carscope.repair(own, *examples(500, 1), concepts={"flag": FLAG}, params=params)
    # The original's pass, the one that is kept for every epoch, and the saved model's.
    assert 3000 <= sum(counts) < 3300
    assert "650 weights takes 6 fits of up to 30 epochs" in capsys.readouterr().err
    assert fixed.passed
    assert fixed.tables["repair"]["layer"].item() == "last; head"
    assert torch.equal(fixed.model.first.weight, own.first.weight)
    assert on_fresh(fixed.model)[0] < 0.05
