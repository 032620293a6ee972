"""What the layers add to a verdict. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
import torch
from audits import audit, fitted_rows, rows
from rules import (
    IGNORES,
    LABELS,
    RELIES,
    N,
    Reader,
    chance,
    examples,
    mark,
    marked,
    verdict,
)
from scipy import stats
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.svm import SVC
from torch import nn

import carscope
from carscope import Concept, edits
from carscope.effects.controls import untrained
from carscope.stats.estimates import q_values_of


def usage(model, inputs, labels, layers, **options):
    return audit(
        model,
        inputs,
        labels,
        layers=layers,
        studies=["usage"],
        params={"usage.controls": False},
        **options,
    )


def through(result):
    return result.scores.query("label == '1'").set_index("layer")


class Ensemble(nn.Module):
    def __init__(self, *members):
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x):
        return sum(member(x) for member in self.members) / len(self.members)


@pytest.mark.parametrize("given", ["edit", "mask"])
def test_an_ensembles_effect_is_whole_and_each_member_carries_its_share(given):
    model = Ensemble(
        Reader(lambda x: x[:, 0] + x[:, 1] / 2), Reader(lambda x: x[:, 0] + x[:, 1] / 6)
    )
    inputs = marked(rows(N, 4) * 0.1, chance(0.5, 1))
    concept = Concept(add=mark) if given == "edit" else chance(0.5, 1)
    result = usage(
        model,
        inputs,
        None,
        ["members.0.layer", "members.1.layer"],
        task="regression",
        concepts={"c": concept},
    )
    assert verdict(result)["effect"] == pytest.approx(1, abs=0.02)
    assert list(result.scores["effect"]) == pytest.approx([0.75, 0.25], abs=0.02)
    assert result.tables["usage"]["bypassed"].all()


def test_a_layer_never_overrules_the_verdict():
    inputs, layers = examples(), ["members.0.layer", "members.1.layer"]
    result = usage(
        Ensemble(RELIES, IGNORES), inputs, LABELS, layers, concepts={"c": Concept(add=mark)}
    )
    assert list(verdict(result)[["verdict", "layer"]]) == ["used", layers[0]]
    assert list(through(result)["verdict"]) == ["used", "cannot_tell"]
    assert "go round" in through(result)["reason"].iloc[1]
    opposed = Ensemble(RELIES, Reader(lambda x: 2 * x[:, 0] - 1.5 * x[:, 1]))
    result = usage(opposed, inputs, LABELS, layers, concepts={"c": Concept(add=mark)})
    assert through(result)["effect"].abs().min() > 0.1
    assert {verdict(result)["verdict"], *result.scores["verdict"]} == {"not_used"}


class Sequence(nn.Module):
    """Weighs the positions of a layer, and also reads its input directly."""

    def __init__(self, weights, direct):
        super().__init__()
        self.layer, self.weights, self.direct = nn.Linear(1, 1), torch.tensor(weights), direct
        self.layer.weight.data, self.layer.bias.data = torch.ones(1, 1), torch.zeros(1)

    def forward(self, x, mask):
        hidden = (self.layer(x[..., None])[..., 0] + self.direct * x) * mask
        return (hidden @ self.weights[: x.shape[1]])[:, None]


def padded(texts):
    values = [torch.tensor([*map(float, text.split())]) for text in texts]
    x = nn.utils.rnn.pad_sequence(values, batch_first=True)
    return x, (torch.arange(x.shape[1]) < torch.tensor([*map(len, values)])[:, None]).float()


TEXTS = [" ".join(map(str, row[: 2 + n % 2].tolist())) for n, row in enumerate(rows(80, 3))]


@pytest.mark.parametrize(
    ("pooling", "direct", "shift", "expected"),
    [("masked_mean", 0, "3 -3", 6), ("masked_mean", 1, "3 -3", 6), ("first", 0, "3 -3", 3)],
)
def test_real_activations_are_patched_and_not_a_pooled_mean(pooling, direct, shift, expected):
    def add(text):
        values = np.array(text.split(), float)
        values[:2] += np.array(shift.split(), float)
        return " ".join(map(str, values))

    options = {"preprocess": padded, "task": "regression", "pooling": pooling}
    result = usage(
        Sequence([1.0, -1, 1], direct),
        TEXTS,
        None,
        ["layer"],
        concepts={"c": Concept(add=add)},
        **options,
    )
    assert verdict(result)["effect"] == pytest.approx(6 * (1 + direct), abs=1e-4)
    assert result.scores["effect"].item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "edit", [edits.insert("7"), Concept(add=lambda text: text.rpartition(" ")[0] or text)]
)
def test_pairs_of_different_lengths_are_patched(edit):
    result = usage(
        Sequence([1.0, 1, 1, 1], 0),
        TEXTS,
        None,
        ["layer"],
        concepts={"c": edit},
        preprocess=padded,
        task="regression",
    )
    assert result.scores["effect"].item() == pytest.approx(verdict(result)["effect"], abs=1e-5)


def test_real_concepts_do_not_make_a_random_one_pass_more_often():
    p_values = np.random.default_rng(0).random((4000, 4, 3)) * [[1], [1e-4], [1e-4], [1e-4]]
    concepts = np.repeat(range(4), 3)
    together = np.mean(
        [stats.false_discovery_control(p.ravel())[:3].min() <= 0.05 for p in p_values]
    )
    ours = np.mean([q_values_of(p.ravel(), concepts)[:3].min() <= 0.05 for p in p_values])
    assert together > 0.1
    assert ours == pytest.approx(0.05, abs=0.01)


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
    assert list(tests["q_value"]) == pytest.approx(stats.false_discovery_control(tests["p_value"]))

    page, found = result.save(tmp_path).read_text(), verdict(result)
    figures = f"{found['effect']:.2f} ({found['effect_low']:.2f}\xa0to {found['effect_high']:.2f})"
    parts = f"raises P(1) by {figures}", "Encoded at layer layer. Carried through layer layer."
    assert page.index(parts[0]) < page.index(parts[1]) < page.index("regions recognise")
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
