"""Giskard's scan of boosted trees on Adult, beside carscope's weak spots. See docs/scanning.md.

python benchmarks/natural/giskard_adult.py DATA PYTHON [--develop]

PYTHON is that of another environment, which has giskard 2 and pandas 2. It runs this file
too, and fits the same pipeline on the same rows.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

TRAINED, SCANNED = 8000, 5000
NARROW = 0.5  # of the rows that a measure applies to. A wider slice would cover anything
WORSE, COVERED = 0.05, 0.5  # a relative loss, which is Giskard's threshold; a share of the errors


def fitted(folder: Path) -> tuple[Any, pd.DataFrame]:
    table = pd.read_csv(folder / "rows.csv")
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer(
        (encoder, make_column_selector(dtype_exclude="number")), remainder="passthrough"
    )
    trees = HistGradientBoostingClassifier(max_depth=4, random_state=0)
    model = make_pipeline(columns, trees).fit(
        table[:TRAINED].drop(columns="y"), table["y"][:TRAINED]
    )
    return model, table[TRAINED:].reset_index(drop=True)


def with_giskard(folder: Path) -> None:
    import giskard

    model, rest = fitted(folder)
    names = [*rest.columns.drop("y")]
    categories = [name for name in names if rest[name].dtype == object]
    wrapped = giskard.Model(
        model.predict_proba, "classification", classification_labels=[0, 1], feature_names=names
    )
    start = time.process_time()
    report = giskard.scan(
        wrapped, giskard.Dataset(rest[:SCANNED], target="y", cat_columns=categories), verbose=False
    )
    seconds, every = (
        time.process_time() - start,
        giskard.Dataset(rest, target="y", cat_columns=categories),
    )
    slices = [
        (
            str(issue.slicing_fn),
            issue.meta["metric"],
            every.slice(issue.slicing_fn).df.index.tolist(),
        )
        for issue in report.issues
        if issue.group.name == "Performance"
    ]
    (folder / "giskard.json").write_text(json.dumps([seconds, len(report.issues), slices]))


def main(data: Path, python: str, develop: bool) -> None:
    from texts_and_tables import half, read_adult

    import carscope

    table = half(read_adult(data), develop)
    with tempfile.TemporaryDirectory() as folder:
        table.assign(y=(table.pop("income") == ">50K") * 1).to_csv(
            Path(folder, "rows.csv"), index=False
        )
        quiet = os.environ | {"GSK_DISABLE_ANALYTICS": "1", "GSK_DISABLE_SENTRY": "1"}
        subprocess.run([python, __file__, folder], env=quiet, check=True, capture_output=True)
        seconds, issues, slices = json.loads(Path(folder, "giskard.json").read_text())
        model, rest = fitted(Path(folder))
    labels, scan, start = rest.pop("y").to_numpy(), carscope.scan, time.process_time()
    ours = scan(model, rest[:SCANNED], labels[:SCANNED])
    print(f"carscope: {len(ours.weak_spots)} weak spots in {time.process_time() - start:.1f} s")
    print(f"Giskard: {len(slices)} weak slices among {issues} issues, in {seconds:.1f} s")
    predicted, is_fresh = model.predict(rest), rest.index >= SCANNED
    applies = {"Recall": labels == 1, "Precision": predicted == 1}
    measures = {"Recall": "missed", "Precision": "false alarms"}
    members = ours.tables["members"].set_index("position").sort_index().filter(like="weak_spot")
    held, covered = 0, np.zeros(2, int)
    for name, metric, rows in slices:
        counts, inside = applies.get(metric, np.ones(len(rest), bool)), rest.index.isin(rows)
        right = (predicted == labels)[counts & is_fresh]
        holds = right[inside[counts & is_fresh]].mean() < (1 - WORSE) * right.mean()
        alike = (ours.weak_spots["measure"] == measures.get(metric, "error rate")).to_numpy()
        narrow = alike & (ours.weak_spots["share"] <= NARROW).to_numpy()
        errors = (inside & counts & (predicted != labels))[:SCANNED]
        shares = [members.loc[errors, some].any(axis=1).mean() for some in (alike, narrow)]
        held, covered = held + holds, covered + holds * (np.array(shares) >= COVERED)
        print(f"{metric:<10} {name:<60} holds: {holds}, errors in ours: {np.round(shares, 2)}")
    print(ours.weak_spots.iloc[:, :7].round(2).to_string())
    print(f"{held} hold on fresh rows. Covered by all of ours, and by the narrow ones: {covered}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) == 2:
        with_giskard(Path(sys.argv[1]))
    else:
        main(Path(sys.argv[1]), sys.argv[2], "--develop" in sys.argv)
