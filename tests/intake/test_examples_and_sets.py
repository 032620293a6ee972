"""Concept sets, groups, bad examples, and the result."""

import re
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import torch
from audits import QUICK, audit, fitted_rows, mlp, rows, saved_activations
from scipy.stats import binomtest
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler, TensorDataset

import carscope
from carscope import CarscopeError, Concept
from carscope.stats.estimates import share_interval
from support import ROOT

X, Y = rows(80, 4), torch.arange(80) % 3
WITH, WITHOUT = rows(30, 4, seed=1) + 2, rows(30, 4, seed=2)


def problems(result):
    return result.tables["data_problems"].groupby("problem")["example"].agg(sorted).to_dict()


def test_accuracy_and_tcar_are_out_of_sample_and_equal_scikit_learns():
    result = audit(mlp(), X, Y, layers=["1"], concepts={"c": X[:, 0] > 0})
    sets, hidden = result.tables["concept_sets"], mlp()[:2](X).detach().numpy()
    fitted = fitted_rows(result)
    inside = SVC().fit(hidden[fitted], sets["has_concept"]).predict(hidden)
    inside[fitted] = cross_val_predict(
        SVC(), hidden[fitted], sets["has_concept"], cv=PredefinedSplit(sets["fold"])
    )
    accuracy = (inside[fitted] == sets["has_concept"]).mean()
    assert result.concepts.query("probe == 'car'")["accuracy"].item() == pytest.approx(accuracy)
    assert list(result.scores["tcar"]) == pytest.approx([inside[n::3].mean() for n in range(3)])


def test_a_concept_that_only_follows_the_patient_is_not_present():
    patients = np.arange(240) // 12
    inputs = 3 * rows(20, 4)[patients] + 0.05 * rows(240, 4, seed=1)
    options = {
        "concepts": {"c": patients % 2 == 0},
        "layers": ["1"],
        "studies": ["accuracy", "significance"],
        "params": {"significance.permutations": 39, "concepts.size": 60},
    }
    assert audit(mlp(), inputs, **options).concepts["present"][0]
    grouped = audit(mlp(), inputs, groups=[f"p{n}" for n in patients], **options)
    assert not grouped.concepts["present"].any()
    assert (grouped.concepts["accuracy_low"] < 0.5).all()
    folds = grouped.tables["concept_sets"]["fold"]
    assert folds.groupby(patients[fitted_rows(grouped)]).nunique().max() == 1


def test_intervals_count_groups():
    correct = np.repeat([1.0] * 160 + [0.0] * 40, 3)
    wilson = binomtest(160, 200).proportion_ci(method="wilson")
    assert share_interval(correct, np.arange(600) // 3) == pytest.approx(wilson, abs=0.001)
    wilson = binomtest(480, 600).proportion_ci(method="wilson")
    assert share_interval(correct, np.arange(600)) == pytest.approx(wilson, abs=0.001)


def test_pairs_and_a_concepts_own_groups_stay_together():
    concept = Concept(WITHOUT + 1, WITHOUT, paired=True, groups=np.arange(30) // 3)
    result = audit(mlp(), X, Y, concepts={"c": concept})
    folds = result.tables["concept_sets"]["fold"]
    assert folds.groupby(np.array(fitted_rows(result)) // 3).nunique().max() == 1


def test_drawn_negatives_are_named_and_exclude_the_positives():
    result = audit(mlp(), X, Y, concepts={"c": Concept(X[:30])})
    negatives = np.array(fitted_rows(result))[~result.tables["concept_sets"]["has_concept"]]
    assert len(negatives) == 30
    assert negatives.min() >= 30
    assert "has no negatives, so 30 a draw were taken at random" in str(result)


def test_duplicates_and_examples_on_both_sides_are_reported():
    positives, negatives = torch.cat([WITH, WITH[:1]]), torch.cat([WITHOUT, WITH[5:6]])
    inputs = torch.cat([X[:79], X[:1]])
    with pytest.warns(UserWarning, match="1 (example|duplicate) is"):
        result = carscope.audit(
            mlp(), inputs, Y, concepts={"c": Concept(positives, negatives)}, params=QUICK
        )
    found = problems(result)
    assert found["both_sides"] == ["c positives[5]"]
    assert found["duplicate"] in (["c positives[0]"], ["c positives[30]"])
    assert found["repeated"] == ["inputs[79]"]
    assert len(np.unique(saved_activations(result, "1"), axis=0)) == 58


def test_small_and_unequal_concepts():
    concepts = {"tiny": Concept(WITH[:3], WITHOUT), "rare": np.arange(80) < 12}
    result = audit(mlp(), X, Y, concepts=concepts)
    assert set(result.scores["concept"]) == {"rare"}
    assert re.search("Skipped: Concept .tiny. has 3 usable positives and 30 negatives", str(result))
    assert re.search(".tiny., for want of examples", result._repr_html_())
    assert "12 positives and 68 negatives" in str(result)
    with pytest.raises(CarscopeError, match="10 a side are the fewest"):
        audit(mlp(), X, Y, concepts={"tiny": concepts["tiny"]})


def test_nan_is_reported_by_name_and_count():
    positives = WITH.clone()
    positives[[4, 7], [0, 1]] = torch.nan
    with pytest.raises(CarscopeError, match=r"2 of 60 examples have NaN.*c positives\[[47]\] and"):
        audit(mlp(), X, Y, concepts={"c": Concept(positives, WITHOUT)})


def test_a_loaders_subset_is_respected():
    everything = TensorDataset(torch.cat([X, X + 9]), Y.repeat(2))
    loader = DataLoader(everything, sampler=SubsetRandomSampler(range(80)))
    assert audit(mlp(), loader).scores.equals(audit(mlp(), X, Y).scores)


class Augmented(Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        return X[index] + torch.rand(1), Y[index]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": Augmented(), "labels": None}, "no random augmentation"),
        ({"inputs": ["text"] * 80}, "needs preprocess"),
        ({"inputs": X[:0]}, "is empty"),
        ({"labels": Y[:5]}, "one for each of 80"),
        ({"groups": [None] * 80}, "80 of the groups are missing"),
        ({"groups": np.arange(80) % 2}, "single group"),
        ({"concepts": {}}, "no concept"),
        ({"concepts": {"c": WITH}}, "must be a carscope.Concept"),
        ({"concepts": {"c": [3, 4]}}, "True or False for each of the 80"),
        ({"concepts": {"c": Concept(WITH, X, paired=True)}}, "30 positives and 80 negatives"),
        ({"concepts": {"c": Concept(rows(30, 5))}}, r"fails on examples such as c positives"),
        ({"concepts": {"c": Concept(X[:1].expand(2_000_000, 4))}}, "over 1,000,000"),
        ({"pooling": "meen"}, "Did you mean 'mean'"),
        ({"params": {"concept.size": 3}}, "Did you mean 'concepts.size'"),
        ({"studies": ["globl"]}, "Did you mean 'global'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(CarscopeError, match=message):
        audit(**{"model": mlp(), "inputs": X, "labels": Y} | options)


NAMES = ["=1+1", "<script>alert(1)</script>", "a/../b", "猫 $x_$", "NA", 'x,"y"\nz', "é" * 300]


@pytest.mark.filterwarnings("error:Glyph", "error:constrained_layout")
def test_a_saved_audit_opens_whole_and_any_name_stays_text(tmp_path):
    concepts = {name: Concept(WITH + n, WITHOUT) for n, name in enumerate(NAMES)}
    table = pd.DataFrame(X.numpy(), columns=NAMES[:4])
    options = {"concepts": concepts, "classes": NAMES[:3], "name": NAMES[1], "layers": ["3"]}
    result = audit(mlp(), table, Y, studies=None, **options)
    assert not (tmp_path / "home").exists()
    script = files("carscope.report").joinpath("page.js").read_text()
    page = result.save(tmp_path / "out").read_text()
    assert "<script" not in page.replace(f"<script>{script}</script>", "")
    loaded = carscope.load(tmp_path / "out")
    assert loaded.scores.equals(result.scores)
    assert list(loaded.concepts["concept"].unique()) == NAMES
    assert list(loaded.scores["label"].unique()) == NAMES[:3]
    assert all(re.fullmatch(r"[\w./-]+", name, re.ASCII) for name in loaded.manifest["files"])
    for path in (tmp_path / "out/tables").iterdir():
        assert not re.search(r"(^|,)=", path.read_text(), re.MULTILINE)

    new = rows(9, 4, seed=5) + 1
    expected = SVC().fit(saved_activations(loaded, "3", "NA"), np.arange(60) < 30)
    assert list(loaded.predict(mlp(), new)["NA"]) == list(expected.predict(mlp()[:4](new).detach()))
    with pytest.raises(CarscopeError, match="not the audited ones"):
        loaded.predict(mlp(2), new)


def test_the_first_format_of_an_audit_opens():
    result = carscope.load(ROOT / "tests/formats/audit-1")
    hidden = mlp()[:2](X).detach()
    drawn = result.tables["concept_sets"]
    expected = SVC().fit(hidden[fitted_rows(result)], drawn["has_concept"]).predict(hidden)
    assert list(result.probe("1", "c").predict(hidden) == 1) == list(expected)
    assert result.concepts["accuracy_low"].notna().all()
    assert len(result.scores) == 3


def test_a_folder_from_before_audits_has_the_summary_tables():
    result = carscope.load(ROOT / "tests/formats/output-1")
    assert "accuracy_low" in result.concepts
    assert result.verdicts.empty
    assert list(result.scores["tcar"]) == list(result.tables["global"]["tcar"])


@pytest.mark.parametrize(("alpha", "unsettled"), [(0.01, True), (1e4, False)])
def test_cavs_that_do_not_converge_get_one_note_and_no_warnings(alpha, unsettled, recwarn):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(200, 200), torch.nn.Linear(200, 3))
    result = carscope.audit(
        model,
        1e4 * rows(80, 200),
        concepts={"c": np.arange(80) % 2 == 0},
        layers=["0"],
        studies=["accuracy", "significance"],
        params=QUICK | {"cav.alpha": alpha},
    )
    assert sum("CAVs at 0 had not converged" in note for note in result.notes) == unsettled
    assert not [w for w in recwarn if "iteration" in str(w.message)]
