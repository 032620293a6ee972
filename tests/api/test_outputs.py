"""What a model returns, and how labels are matched to it."""

import numpy as np
import pandas as pd
import pytest
import torch
from audits import audit, mlp, rows
from captum.concept import TCAV, Classifier
from captum.concept import Concept as CaptumConcept
from sklearn.metrics import r2_score
from torch import nn
from torch.utils.data import DataLoader

from carscope import CarscopeError

X, Y = 3 * rows(80, 4), torch.arange(80) % 3


def slopes(result, model, output):
    """Of one of the model's outputs, along the saved CAV at layer 1."""
    hidden = model[:2](X).detach().requires_grad_()
    gradient = torch.autograd.grad(model[2:](hidden)[:, output].sum(), hidden)[0]
    return gradient.numpy() @ result.probe("1", "c", "cav").coef_[0]


@pytest.mark.filterwarnings("ignore")
def test_tcav_agrees_with_captums_given_the_same_vector(tmp_path):
    model = mlp()
    model[2].weight.data *= 8  # so that the slopes differ in sign
    result = audit(model, X, Y, layers=["1"])
    vector = torch.tensor(result.probe("1", "c", "cav").coef_).float()

    class Given(Classifier):
        def __init__(self): ...

        def train_and_eval(self, dataloader, **kwargs):
            return {}

        def weights(self):
            return torch.cat([vector, -vector])

        def classes(self):
            return [0, 1]

    sides = [CaptumConcept(n, f"side{n}", DataLoader(X[n::2], batch_size=10)) for n in (0, 1)]
    for column, network in {
        "tcav_logit": model,
        "tcav": nn.Sequential(*model, nn.Softmax(1)),
    }.items():
        captum = TCAV(network, ["1"], classifier=Given(), save_path=str(tmp_path / column))
        found = [captum.interpret(X[label == Y], [sides], target=label) for label in range(3)]
        expected = [scores["0-1"]["1"]["sign_count"][0].item() for scores in found]
        assert any(0 < share < 1 for share in expected)
        assert list(result.tables["global"][column]) == pytest.approx(expected)


class ByHand(nn.Module):
    def forward(self, x):
        return x.exp() / x.exp().sum(dim=1, keepdim=True)


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1), ByHand()])
def test_probabilities_give_the_scores_of_their_logits(last):
    expected = audit(mlp(), X, Y, layers=["1"], studies=None)
    result = audit(mlp(3, last), X, Y, layers=["1"], studies=None)
    pd.testing.assert_frame_equal(result.scores, expected.scores, atol=1e-5)
    name = "attribution/max_r_vanilla"
    assert result.metrics[name] == pytest.approx(expected.metrics[name], abs=1e-4)


@pytest.mark.parametrize("after", [(), (nn.Sigmoid(),), (nn.Sigmoid(), nn.Flatten(0))])
def test_one_logit_even_when_its_sigmoid_rounds_to_one(after):
    model, labels = mlp(1, *after), (X[:, 0] > 0).float()
    model[4].weight.data *= 1000
    result = audit(model, X, labels, layers=["1"])
    slope = slopes(result, model[:5], 0)
    expected = [(slope[labels == 0] < 0).mean(), (slope[labels == 1] > 0).mean()]
    assert list(result.scores["tcav"]) == pytest.approx(expected)
    right = ((model[:5](X)[:, 0] > 0) == labels).float().mean().item()
    assert result.metrics["model/accuracy"] == pytest.approx(right)


@pytest.mark.parametrize("after", [(), (nn.Sigmoid(),)])
def test_multi_label(after):
    labels = pd.DataFrame(X[:, :3].numpy() > 0, columns=["cough", "fever", "rash"])
    result = audit(mlp(3, *after), X, labels, layers=["1"], studies=None)
    rising = [(slopes(result, mlp(), n) > 0)[labels[name]].mean() for n, name in enumerate(labels)]
    assert dict(zip(result.scores["label"], result.scores["tcav"], strict=True)) == pytest.approx(
        dict(zip(labels, rising, strict=True))
    )


def test_regression():
    result = audit(mlp(1), X, X[:, 0], layers=["1"], studies=None)
    assert result.scores["tcav"].item() == pytest.approx((slopes(result, mlp(1), 0) > 0).mean())
    assert result.metrics["model/r2"] == pytest.approx(r2_score(X[:, 0], mlp(1)(X).detach()), 1e-5)


def test_without_labels_the_predictions_stand_in():
    predicted = mlp()(X).argmax(dim=1)
    result = audit(mlp(), X)
    assert result.tables["global"].equals(audit(mlp(), X, predicted).tables["global"])
    assert "its predictions stand in" in str(result)
    assert "model/accuracy" not in result.metrics


def sorter():
    """Predicts the largest of the first three inputs."""
    model = nn.Sequential(nn.Linear(4, 3, bias=False), nn.Identity(), nn.Linear(3, 3, bias=False))
    model[0].weight.data, model[2].weight.data = torch.eye(3, 4), torch.eye(3)
    return model, X[:, :3].argmax(dim=1).numpy()


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (np.array(["ant", "bee", "cow"]), None),
        (np.array(["Cow ", "ANT", "bee"]), ["cow", "ant", "bee"]),
        (np.array([1, 2, 3]), [1, 2, 3]),
        (np.array([0.0, 1, 2]), ["x", "y", "z"]),
        (np.arange(3), ["yes", "no", "maybe"]),
        (np.eye(3), None),
    ],
)
def test_labels_as_people_give_them(written, classes):
    model, right = sorter()
    assert audit(model, X, written[right], classes=classes).metrics["model/accuracy"] == 1


@pytest.mark.parametrize(
    ("written", "classes", "message"),
    [
        (["cow", "ant", "bee"], None, "would get 100% if its outputs were 'cow', 'ant' and 'bee'"),
        ([1, 2, 3], None, "run from 1 to 3.*Number them from 0"),
        (["ant", "bee", "bee"], None, "name 2 classes.*model has 3"),
        (["ant", "bee", "cwo"], ["ant", "bee", "cow"], "Did you mean 'cow'"),
        ([0, 1, 2], [2, 1, 0], "could be the numbers in classes, or positions"),
        ([0, 1, 2], ["a", "b"], "has 2 names"),
        (["crane", "bee", "crane"], ["crane", "bee", "crane"], r"one of 'crane \(0\)' and"),
    ],
)
def test_labels_that_do_not_fit(written, classes, message):
    model, right = sorter()
    with pytest.raises(CarscopeError, match=message):
        audit(model, X, np.array(written)[right], classes=classes)


def test_classes_that_share_a_name_are_told_apart_by_position():
    model, right = sorter()
    result = audit(model, X, right, classes=["crane", "bee", "crane"])
    assert list(result.scores["label"].unique()) == ["crane (0)", "bee", "crane (2)"]
    assert result.metrics["model/accuracy"] == 1


def test_labels_that_the_model_only_guesses_are_noted():
    model, right = sorter()
    assert "as guessing would" in str(audit(model, X, Y * 0))
    assert "as guessing would" not in str(audit(model, X, right))


def test_indices_are_not_mistaken_for_yes_and_no():
    model, labels = mlp(2), mlp(2)(X).argmax(dim=1)
    assert audit(model, X, labels, classes=["yes", "no"]).metrics["model/accuracy"] == 1
    words = np.array(["Y", "N"])[labels]
    assert audit(model, X, words, classes=["yes", "no"]).metrics["model/accuracy"] == 1


def test_a_list_of_items_and_a_datasets_own_class_names():
    assert audit(mlp(), [*zip(X, Y, strict=True)]).scores.equals(audit(mlp(), X, Y).scores)
    dataset = torch.utils.data.TensorDataset(X, Y)
    dataset.classes = ["ant", "bee", "cow"]
    assert list(audit(mlp(), DataLoader(dataset)).scores["label"].unique()) == dataset.classes


def test_an_unclear_output_is_asked_about():
    with pytest.raises(CarscopeError, match="Set task"):
        audit(mlp(1), X)
    with pytest.raises(CarscopeError, match="set returns"):
        audit(mlp(1, nn.Hardsigmoid()), X, Y % 2)
    assert len(audit(mlp(1, nn.Hardsigmoid()), X, Y % 2, returns="probabilities").scores) == 4
