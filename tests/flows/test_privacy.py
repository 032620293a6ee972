"""What reaches MLflow and the report: no patient's row or id, and a mark on simulated data."""

import numpy as np
import pytest
from audits import audit, mlp, rows
from mlflow import MlflowClient

import carscope
from carscope.errors import InputError
from carscope.tracking.location import Tracking
from support import finish, manifest, start

SEER = ["run", "seer", "--study", "grading", "--study", "usage"]


def recorded(home, out):
    client = MlflowClient(Tracking.configured(home).uri)
    run_id = manifest(out)["mlflow_run_id"]
    return client.get_run(run_id), {file.path for file in client.list_artifacts(run_id, "tables")}


def test_patients_stay_out_unless_asked(data_root, home, prefect_url, tmp_path):
    out = tmp_path / "out"
    words = [*SEER, "--data", data_root / "prostate/tcga_prad_clinical.tsv", "--out", out]
    finish(start(home, *words, PREFECT_API_URL=prefect_url))
    run, tables = recorded(home, out)
    assert "tables/grading_accuracy.csv" in tables
    assert not {"tables/concept_sets.csv", "tables/usage_examples.csv"} & tables
    assert not list((home / "mlflow").rglob("probes"))
    for path in [*(home / "mlflow").rglob("*"), *out.rglob("*")]:
        assert path.is_dir() or b"TCGA-2A" not in path.read_bytes()
    assert "deepest inside" not in (out / "report.html").read_text()
    assert carscope.load(out).probe("lin2", "grade_1").kernel == "linear"
    from_mlflow = carscope.load(f"runs:/{run.info.run_id}")
    assert from_mlflow.metrics == carscope.load(out).metrics
    with pytest.raises(InputError, match="Load its output folder"):
        from_mlflow.probe("lin2", "grade_1")

    finish(start(home, *words, "--set", "show_examples=true", PREFECT_API_URL=prefect_url))
    assert "tables/concept_sets.csv" in recorded(home, out)[1]
    assert "deepest inside" in (out / "report.html").read_text()


@pytest.mark.parametrize("show", [True, False])
def test_one_setting_hides_an_audits_pictures_and_names(show, tmp_path):
    import torch

    images = rows(80, 1, 8, 8)
    images[1] = images[0]
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 4), *mlp())
    concepts = {"c": np.arange(80) % 4 < 2}
    params = {"show_examples": show, "usage.controls": False}
    result = audit(
        model,
        images,
        concepts=concepts,
        layers="3",
        studies=["usage", "attribution"],
        params=params,
    )
    page, figures = result.save(tmp_path).read_text(), " ".join(result.manifest["files"])
    assert ["inputs[" in page, "gallery" in figures, "usage-examples" in figures] == [show] * 3
    assert ("inputs[" in " ".join(result.notes)) == show


@pytest.mark.slow
def test_the_simulated_cohort_is_graded_and_marked_everywhere(home, prefect_url, tmp_path):
    out = tmp_path / "out"
    done = finish(start(home, *SEER[:4], "--out", out, PREFECT_API_URL=prefect_url))
    metrics = carscope.load(out).metrics
    assert min(metrics[f"grading/accuracy/{grade}"] for grade in range(1, 6)) >= 0.9
    run, _ = recorded(home, out)
    assert "seer on simulated data" in done.stdout
    assert manifest(out)["marks"] == ["simulated"]
    assert run.data.tags["carscope.simulated"] == "true"
    assert run.info.run_name.split()[2] == "simulated"
    assert '<span class="mark">simulated data</span>' in (out / "report.html").read_text()
