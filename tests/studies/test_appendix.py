"""The appendix studies, against plain scikit-learn and PyTorch on a trained model."""

import numpy as np
import pytest
import safetensors.torch
import torch
from audits import audit, mlp, rows
from runs import page_of, run_here
from sklearn.metrics import jaccard_score
from sklearn.svm import SVC

import carscope
from carscope.paper import senn_network
from carscope.paper.cases.digits import network
from carscope.paper.data import Split
from carscope.paper.studies.contrastive import concept_loss

SETTINGS = {
    "layers": "conv1,lin2",
    "train.epochs": 15,
    "concepts.size": 60,
    "concepts.repeats": 2,
    "density.trials": 5,
    "tuning.trials": 6,
    "senn.epochs": 30,
    "adversarial.steps": 5,
}
GENERAL = ["kernels", "set-size", "tuning", "overlap", "sensitivity", "isometry", "adversarial"]
SPECIAL = ["senn", "contrastive", "grading", "background"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    studies = ["accuracy", "global", *GENERAL, *SPECIAL]
    return run_here(tmp_path_factory.mktemp("home"), "digits", studies, settings=SETTINGS)


@pytest.fixture(scope="module")
def model(result):
    model = network.digits().eval()
    digest = result.manifest["files"]["weights.safetensors"]
    model.load_state_dict(safetensors.torch.load(result._contents.content(digest)))
    return model


@pytest.fixture(scope="module")
def hidden(model, digit_examples):
    return carscope.activations(model, digit_examples[0].inputs(np.arange(1797)), "lin2")["lin2"]


def side(result, hidden, role, concept="loop"):
    drawn = result.tables["concept_sets"].query(
        "concept == @concept and repeat == 0 and role == @role"
    )
    return hidden[drawn["row"]], drawn["has_concept"]


def test_each_study_has_a_section_a_figure_and_metrics_or_says_why_not(result):
    figures, page = " ".join(result.manifest["files"]), page_of(result)
    for study in [*GENERAL, "senn", "contrastive"]:
        assert f'<section id="{study}">' in page
        assert f"figures/{study}" in figures
        assert any(name.startswith(f"{study}/") for name in result.metrics)
    assert [note.split()[1] for note in result.notes] == ["background", "grading"]


# Not sigmoid: its problem is not convex, so rounding can lead libsvm to another optimum.
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_kernels_are_scikit_learns(result, hidden, kernel):
    theirs = SVC(kernel=kernel).fit(*side(result, hidden, "fit"))
    ours = result.tables["kernels"].query("concept == 'loop' and repeat == 0 and kernel == @kernel")
    assert ours["accuracy"].item() == theirs.score(*side(result, hidden, "holdout"))
    assert ours["train_accuracy"].item() == pytest.approx(
        theirs.score(*side(result, hidden, "fit"))
    )


def test_overlap_is_the_regions_jaccard_index(result, hidden, digit_examples):
    examples, truth = digit_examples
    tested = examples.rows(Split.TEST)
    inside = [
        SVC().fit(*side(result, hidden, "fit", c)).predict(hidden[tested])
        for c in ("loop", "curvature")
    ]
    pair = result.tables["overlap"].query("concept == 'loop' and other_concept == 'curvature'")
    assert pair["tcar"].item() == pytest.approx(jaccard_score(*inside))
    assert pair["truth"].item() == pytest.approx(
        jaccard_score(truth["loop"][tested], truth["curvature"][tested])
    )


def test_sensitivity_is_the_product_of_two_gradients(result, model, hidden, digit_examples):
    examples, _ = digit_examples
    threes = np.intersect1d(examples.rows(Split.TEST), np.flatnonzero(examples.labels == 3))
    points, region = (
        torch.tensor(hidden[threes]).double().requires_grad_(),
        result.probe("lin2", "loop"),
    )
    kernel = torch.exp(
        -region.density_gamma_ * torch.cdist(points, torch.tensor(region.examples_).double()) ** 2
    )
    density = kernel[:, region.has_concept_].mean(dim=1) - kernel[:, ~region.has_concept_].mean(
        dim=1
    )
    probability = model.head(points.float()).double().softmax(dim=1)[:, 3]
    (local,), (rising,) = (
        torch.autograd.grad(value.sum(), points) for value in (density, probability)
    )
    cell = result.tables["sensitivity"].query("concept == 'loop' and label == '3'")
    assert cell["local_tcav"].item() == pytest.approx(
        ((local * rising).sum(dim=1) > 0).double().mean()
    )
    deepest = result.tables["global"].query("layer == 'lin2'")
    assert list(result.tables["sensitivity"]["tcav"]) == pytest.approx(list(deepest["tcav"]))


def test_only_radial_kernels_keep_their_density(result):
    change = result.tables["isometry"].groupby(["kernel", "move"])["density_change"].max()
    assert change[["rbf", "matern", "rbf_median"]].max() < 1e-9
    assert change.xs("rotation", level="move")[["linear", "poly", "sigmoid"]].max() < 1e-9
    assert change.xs("shift", level="move")[["linear", "poly", "sigmoid", "rbf_scale"]].min() > 1e-3


def test_the_attack_stays_in_bounds_and_starts_from_the_clean_figures(result):
    table = result.tables["adversarial"].set_index("percent")
    assert table.loc[0, "r_tcar"] == pytest.approx(result.metrics["global/r_tcar"])
    assert table.loc[0, "model_accuracy"] == pytest.approx(result.metrics["model/accuracy"])
    assert table.loc[100, "largest_step"] == pytest.approx(0.1)
    assert table.loc[100, "model_accuracy"] < table.loc[0, "model_accuracy"] - 0.2
    assert list(table["attacked"]) == [round(5.31 * percent) for percent in table.index]


def test_defaults_agree_with_the_accuracy_study(result):
    scored = result.tables["accuracy"].set_index(["layer", "concept", "repeat", "probe"])[
        "accuracy"
    ]
    tuning = result.tables["tuning"].set_index(scored.index.names)
    assert list(tuning["default_accuracy"]) == list(scored[tuning.index])
    plain = result.tables["contrastive"].query("loss == 'without'").set_index(scored.index.names)
    assert list(plain["accuracy"]) == list(scored[plain.index])
    trials = result.tables["tuning_trials"]
    assert len(trials) == 4 * 2 * 2 * 6
    assert trials.query("trial == 0 and probe == 'car'")[
        ["kernel", "C", "gamma_multiple"]
    ].drop_duplicates().to_numpy().tolist() == [["rbf", 1, 1]]


def test_the_contrastive_loss_is_equation_6():
    projected = torch.tensor([[1.0, 0], [0, 2], [-3, 0]])
    # Cosines: 0 between the positives; -1 and 0 from them to the negative.
    by_hand = (np.log(1 + np.exp(-1 / 0.5)) + np.log(2)) / 2
    assert concept_loss(projected, 2, 0.5).item() == pytest.approx(by_hand)


def test_senns_instability_is_its_jacobians_difference():
    torch.manual_seed(0)
    model, image, signs = (
        senn_network.Senn((1, 8, 8), 3),
        torch.rand(1, 1, 8, 8),
        torch.tensor([[1.0, -1, 1]]),
    )
    whole, through_concepts = (
        torch.autograd.functional.jacobian(f, image).flatten(2)[0] for f in (model, model.concepts)
    )
    expected = signs @ (whole - model.relevances(image)[0].T @ through_concepts)
    varied = image.clone().requires_grad_()
    found = senn_network.instability(model.concepts(image), model.relevances(varied), varied, signs)
    assert torch.allclose(found, expected, atol=1e-7)


def test_senns_concepts_are_matched_one_to_one(result):
    matched = result.tables["senn"].query("matched")
    assert matched["concept"].nunique() == matched["senn_concept"].nunique() == len(matched) == 4
    assert result.metrics["senn/model_accuracy"] > 0.5


def test_they_run_on_a_users_audit_or_say_why_not(tmp_path):
    inputs = rows(200, 4)
    concepts = {"low": inputs[:, 0].numpy() < -0.3, "high": inputs[:, 0].numpy() > 0.3}
    params = {"tuning.trials": 2, "adversarial.steps": 2, "concepts.size": 45}
    found = audit(mlp(), inputs, concepts=concepts, studies=[*GENERAL, *SPECIAL], params=params)
    assert {
        "kernels",
        "set_size",
        "tuning",
        "overlap",
        "sensitivity",
        "isometry",
        "adversarial",
        "grading_features",
    } <= found.tables.keys()
    assert [note.split()[1] for note in found.notes if "did not run" in note] == [
        "background",
        "contrastive",
        "senn",
    ]
    assert found.tables["grading_features"].nlargest(1, "size")["feature"].item() == "feature 0"
    assert "Predictions kept" in found.save(tmp_path).read_text()


def test_noise_is_not_learned_by_tuning_or_by_larger_sets():
    # Pairs of near copies share a group. A leak between folds would recognise them.
    inputs = rows(60, 4).repeat(2, 1) + 1e-3 * rows(120, 4, seed=1)
    found = audit(
        mlp(),
        inputs,
        groups=np.tile(np.arange(60), 2),
        concepts={"noise": np.arange(120) % 2 == 0},
        layers="1",
        studies=["accuracy", "set-size"],
        params={"tuning.enabled": True, "tuning.trials": 8, "concepts.size": 60, "car.gamma": 1e3},
    )
    assert found.tables["accuracy"]["accuracy"].max() < 0.7
    assert found.tables["set_size"]["accuracy"].max() < 0.7


def test_tuning_can_replace_every_probe():
    inputs = rows(200, 4)
    options = {"concepts": {"c": inputs[:, 0].numpy() > 0}, "layers": "1", "studies": ["accuracy"]}
    poor = {"car.gamma": 300.0, "tuning.trials": 15}
    before = audit(mlp(), inputs, params=poor, **options)
    after = audit(mlp(), inputs, params=poor | {"tuning.enabled": True}, **options)
    assert after.metrics["accuracy/car/1"] > before.metrics["accuracy/car/1"] + 0.15
    chosen = after.tables["probe_trials"].query("chosen").set_index("probe")
    assert pytest.approx(chosen.loc["car", "C"]) == after.probe("1", "c").C
    assert after.probe("1", "c", "cav").alpha == pytest.approx(chosen.loc["cav", "alpha"])
