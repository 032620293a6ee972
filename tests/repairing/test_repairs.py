"""Repairs of models with a simulated shortcut, judged on fresh examples by plain loops."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import carscope
from carscope.errors import InputError

FLAG = carscope.edits.column(3, absent=0, present=1)
QUICK = {"repair.trials": 8}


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
    fixed = carscope.repair(model, x, y, concepts={"flag": concept}, params=QUICK)
    assert on_fresh(model)[0] > 0.3
    assert on_fresh(fixed.model)[0] < 0.05
    assert (fixed.before["verdict"].item(), fixed.after["verdict"].item()) == ("used", "not_used")
    assert fixed.passed
    assert fixed.tables["encoding"]["encoded"].all()
    assert ("regions" in fixed.tables) == (given == "examples")
    assert all(torch.equal(own, weights[name]) for name, own in model.state_dict().items())
    changed = [n for n, own in fixed.model.state_dict().items() if not torch.equal(own, weights[n])]
    assert changed == ["2.weight", "2.bias"]


def test_several_concepts_go_at_once_and_the_saved_weights_load_alone(tmp_path):
    from safetensors.torch import load_file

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
    assert loaded.passed
    assert loaded.metrics == fixed.metrics
    with pytest.raises(InputError, match="your own class"):
        loaded.model  # noqa: B018


def test_frozen_layers_run_once_an_input(model):
    seen = []
    with model[0].register_forward_pre_hook(lambda _, given: seen.append(len(given[0]))):
        carscope.repair(model, *examples(1000, 1), concepts={"flag": FLAG}, params=QUICK)
    assert 2000 <= sum(seen) <= 1.2 * 2000


def test_no_group_is_both_fitted_and_judged(model, monkeypatch):
    from carscope.repairing import proof

    designs, judge = [], proof.Proof.of
    monkeypatch.setattr(
        proof.Proof, "of", lambda own, *a: designs.append(own.design) or judge(own, *a)
    )
    options = {"groups": np.arange(600) // 6, "params": QUICK}
    fixed = carscope.repair(model, *examples(600, 1), concepts={"flag": FLAG}, **options)
    (design,) = designs
    groups = design.dataset.groups
    assert not {*groups[design.fitting]} & {*groups[design.judging]}
    assert fixed.tables["repair"]["judged"].item() == pytest.approx(200, abs=12)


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
    assert not fixed.passed
    assert repr(fixed).splitlines()[1] == "The repair costs too much accuracy."
    assert "Not passed" in fixed.save(tmp_path).read_text()


def test_removing_the_true_cause_is_no_success(model):
    x, y = examples(900, 1, (0.5, 0.5))
    x[:, 0] = 2 * y - 1
    with pytest.warns(UserWarning, match="The repair"):
        fixed = carscope.repair(
            model, x, y, concepts={"cause": carscope.edits.column(0, -1, 1)}, params=QUICK
        )
    assert not fixed.passed


@pytest.mark.parametrize("given", ["edit", "mask"])
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        HistGradientBoostingClassifier(max_iter=20),
        KNeighborsClassifier(25),
    ],
    ids=["pipeline", "trees", "no weights"],
)
@pytest.mark.filterwarnings("ignore:The repair")
def test_a_clone_of_an_estimator_is_refitted(estimator, given):
    estimator.fit(*examples(2000, 0, (0.03, 0.97)))
    before, (x, y) = on_fresh(estimator), examples(2000, 1)
    fixed = carscope.repair(
        estimator, x, y, concepts={"flag": FLAG if given == "edit" else x[:, 3] == 1}
    )
    assert on_fresh(estimator) == before
    assert type(fixed.model) is type(estimator)
    assert on_fresh(fixed.model)[0] < 0.07 < 0.2 < before[0]


def test_an_estimator_keeps_its_columns_and_classes_in_the_saved_file(tmp_path):
    from skops import io

    x, y = examples(900, 1)
    table, labels = pd.DataFrame(x, columns=[*"abcde"]), np.array(["no", "yes"])[y]
    concepts = {"flag": carscope.edits.column("d", 0, 1)}
    carscope.repair(LogisticRegression().fit(table, labels), table, labels, concepts=concepts).save(
        tmp_path
    )
    loaded = io.load(tmp_path / "model/model.skops")
    assert ([*loaded.classes_], [*loaded.feature_names_in_]) == (["no", "yes"], [*"abcde"])
    assert abs(loaded.coef_[0, 3]) < 0.05


def test_what_cannot_be_repaired_is_refused_with_the_reason(model):
    x, y = examples(300, 1)
    rare = (y == 1) | (np.arange(300) == np.flatnonzero(y == 0)[0])
    rare[np.flatnonzero(y == 1)[:40]] = False
    refusals = {
        "needs the examples' labels": (model, x, None, FLAG),
        "1 independent example with": (model, x, y, rare),
        "independent pairs": (model, x[:25], y[:25], FLAG),
        "cannot be refitted": (lambda rows: rows[:, 3] * 0.5, x, y, FLAG),
    }
    for message, (*given, concept) in refusals.items():
        with pytest.raises(InputError, match=message):
            carscope.repair(*given, concepts={"flag": concept})
    with pytest.raises(InputError, match="one class an example"):
        carscope.repair(nn.Linear(5, 1), x, x[:, 0], concepts={"flag": FLAG}, task="regression")
