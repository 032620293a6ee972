import numpy as np
import pytest
import safetensors.torch
from sklearn.model_selection import permutation_test_score
from sklearn.svm import SVC

import carscope
from carscope.paper.cases.digits import network
from carscope.util.discovery import all_studies
from support import finish, start

pytestmark = pytest.mark.slow


@pytest.mark.full_size
def test_the_papers_figures_on_real_mnist(mnist_folder, tmp_path):
    # These have no figure to meet here, and are tested on the small digits.
    studies = set(all_studies()) - {"senn", "contrastive", "tuning", "sensitivity"}
    words = [word for study in sorted(studies) for word in ("--study", study)]
    finish(start(tmp_path / "home", "run", "mnist", "--data", mnist_folder, *words, cwd=tmp_path))
    result = carscope.load(tmp_path / "out/mnist")
    metrics = result.metrics
    assert metrics["global/r_tcar"] >= 0.98
    assert metrics["global/r_tcar"] > metrics["global/r_tcav"]
    assert metrics["accuracy/car/lin2"] >= 0.95
    assert metrics["accuracy/car/lin2"] > metrics["accuracy/cav/lin2"]
    assert (result.tables["significance"]["p_value"] < 0.05).all()
    assert metrics["attribution/max_r_vanilla"] < 0.25
    assert set(result.verdicts["verdict"]) == {"cannot_tell"}  # each is a list of classes
    most_alike = result.tables["attribution_pairs"].nlargest(1, "r").iloc[0]
    assert (most_alike["concept"], most_alike["other_concept"]) == ("loop", "curvature")
    assert metrics["kernels/accuracy/rbf"] > metrics["kernels/accuracy/sigmoid"]
    assert metrics["set-size/accuracy/280"] > metrics["set-size/accuracy/10"]
    assert metrics["overlap/r_truth"] > 0.98
    assert metrics["isometry/density_change/rbf"] < 1e-9
    assert (
        metrics["adversarial/model_accuracy/100"] < metrics["adversarial/model_accuracy/0"] - 0.05
    )
    check_weights_and_permutations(result, tmp_path / "out/mnist")


def test_one_epoch_on_real_mnist(mnist_folder, home, prefect_url, tmp_path):
    settings = "train.epochs=1", "layers=conv1", "concepts.repeats=1", "density.trials=2"
    words = [word for setting in settings for word in ("--set", setting)]
    words += ["--study", "accuracy", "--data", mnist_folder]
    finish(start(home, "run", "mnist", *words, cwd=tmp_path, PREFECT_API_URL=prefect_url))
    result = carscope.load(tmp_path / "out/mnist")
    assert result.metrics["model/accuracy"] > 0.9
    check_weights_and_permutations(result, tmp_path / "out/mnist")


def check_weights_and_permutations(result, out):
    weights = safetensors.torch.load_file(out / "weights.safetensors")
    network.mnist().load_state_dict(weights)

    probe = result.probe("conv1", "loop")
    X, y = probe.examples_, probe.has_concept_
    assert X.shape == (400, 2304)
    score, null_scores, _ = permutation_test_score(SVC(), X, y, n_permutations=10)
    ours = carscope.permutation_test(carscope.CAR(), X, y, n_permutations=10)
    assert ours.score == score
    assert np.array_equal(ours.null_scores, null_scores)
