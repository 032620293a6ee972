"""Roles, protected attributes, dependent columns and weak spots, in simulated tables."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import carscope
from carscope.errors import InputError
from carscope.gates.findings import FindingsGate, reviewed
from carscope.scanning.column_roles import grounds_of
from carscope.scanning.contrasts import Column
from carscope.studies.shared.findings import Findings

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=200)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("patientGender", [0, 1] * 100, "protected attribute: sex"),
        ("x7", ["Male", "female"] * 100, "By its values"),
        ("native-country", ["a", "b"] * 100, "national origin"),
        ("postcode", ["a", "b"] * 100, "You named it"),
        ("seen", pd.date_range("2020", periods=200)[RANDOM.permutation(200)], "a date"),
        ("n", range(200), "order of the rows"),
        ("n", RANDOM.permutation(200) + 1000, "identifier"),
        ("CUSTOMER_ID", NOISE.round(1), "identifier"),
        ("hospital_code", [1, 2] * 100, "where an example came from"),
        ("psa_follow_up", NOISE, "recorded later"),
        ("colour", ["white", "black"] * 100, "ordinary"),
        ("race_time", NOISE, "ordinary"),
        ("Essex", NOISE, "ordinary"),
        ("valid", [0, 1] * 100, "ordinary"),
        ("income", (1e5 * NOISE).astype(int), "ordinary"),
        ("dose", np.sort(NOISE), "ordinary"),
    ],
)
def test_a_column_is_accused_only_with_a_reason(name, cells, reason):
    cells = pd.Series(cells, name=name)
    grounds = grounds_of(cells, Column(cells), ["Postcode"])
    assert reason in grounds.why
    assert grounds.accuse == (reason != "ordinary")


def staff(count=3000):
    random = np.random.default_rng(0)
    is_man = random.random(count) < 0.6
    table = pd.DataFrame(
        {
            "sex": np.where(is_man, "Male", "Female"),
            "shifts": (random.random(count) < np.where(is_man, 0.7, 0.2)) * 1,
            "skill": random.integers(2, size=count),
            "noise": random.normal(size=count),
        }
    )
    return table, random.integers(2, size=count)


def pay(rows):
    return 0.1 + 0.4 * rows["shifts"] + 0.2 * rows["skill"] + 0.1 * (rows.get("sex") == "Male")


def gate(found, counted, expected=()):
    tables = {name: getattr(found, name) for name in ("findings", "untested", "weak_spots")}
    judged = reviewed(Findings(tables, found.metrics), expected, [FindingsGate(0, counted=counted)])
    return judged.tables["gates"]["outcome"].item()


@pytest.mark.parametrize("is_input", [True, False])
def test_a_protected_attribute_has_its_direct_effect_proxies_and_error_gaps(is_input, tmp_path):
    table, labels = staff()
    inputs, metadata = (table, None) if is_input else (table.drop(columns="sex"), table[["sex"]])
    page = carscope.scan(pay, inputs, labels, metadata=metadata).save(tmp_path).read_text()
    found = carscope.load(tmp_path)
    assert [*found.findings.query("role == 'suspect'")["subject"]] == ["sex"]
    assert {*found.findings.query("role == 'relied_on'")["subject"]} == {"shifts", "skill"}
    (row,) = found.protected.itertuples()
    assert (row.value, row.reference, row.proxies) == ("Female", "Male", "shifts")
    assert row.direct == pytest.approx(-0.1 if is_input else np.nan, nan_ok=True)
    assert row.indirect_low < 0.4 * (0.2 - 0.7) < row.indirect_high
    held = found.tables["members"].query("held_out")["position"]
    negatives = held[labels[held] == 0].to_numpy()
    rates = (pay(inputs) > 0.5)[negatives].groupby(table["sex"]).mean()
    assert row.false_positive_gap == pytest.approx(rates["Female"] - rates["Male"])
    assert "Protected attributes" in page
    assert gate(found, "suspects") == "not_met"
    assert (gate(found, "suspects", ["sex"]), gate(found, "findings", ["sex"])) == (
        "met",
        "not_met",
    )


def test_a_named_attribute_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="protected column"):
        carscope.scan(pay, staff(200)[0], protected="sects")


def test_a_leak_is_a_suspect_and_a_strong_ordinary_column_is_not():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1000, 3)), columns=[*"abc"])
    labels = (table.sum(axis=1) + 2 * random.normal(size=1000) > 0) * 1
    table["d"] = np.where(random.random(1000) < 0.95, labels, 1 - labels)
    leaky = carscope.scan(
        lambda rows: expit(rows[[*"abc"]].sum(axis=1) + 6 * rows["d"] - 3), table, labels
    )
    (suspect,) = leaky.findings.query("role == 'suspect'").itertuples()
    assert suspect.subject == "d"
    assert "Is it known at prediction time?" in suspect.why
    assert not carscope.scan(lambda rows: expit(rows[[*"abc"]].sum(axis=1)), table, labels).suspects


def test_columns_that_follow_are_moved_along_and_other_ties_are_named():
    random = np.random.default_rng(0)
    level, is_wed = random.integers(3, size=600), random.random(600) < 0.5
    table = pd.DataFrame(
        {
            "school": np.array(["none", "high", "college"])[level],
            "years": 6 * level,
            "noise": random.normal(size=600),
            "status": np.where(is_wed, "wed", "single"),
            "home": np.where(is_wed, "spouse", random.choice(["alone", "parents"], 600)),
        }
    )

    def model(rows):
        assert (rows["school"].map({"none": 0, "high": 6, "college": 12}) == rows["years"]).all()
        return 0.1 + 0.04 * rows["years"] + 0.3 * (rows["status"] == "wed")

    found = carscope.scan(model, table)
    findings = found.findings.set_index("subject")
    assert findings.loc["school", "finding"].endswith('(with column "years")')
    assert 'tied to "home"' in findings.loc["status", "caveat"]
    assert found.untested.empty
    audited = carscope.audit(
        model, table, concepts={"school": found.concept("school")}, studies=["verdicts"]
    )
    assert audited.verdicts["effect"].item() == pytest.approx(0.48)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_weak_spot_has_the_errors_of_a_plain_count_and_breaches_its_gate(task, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=2000), "noise": random.normal(size=2000)})
    ward = random.choice([*"ABCDE"], 2000)
    truth = table["x"] + random.normal(size=2000) * np.where(ward == "C", 3, 0.2)
    is_count, metadata = task == "classification", {"ward": ward, "wing": np.isin(ward, [*"CD"])}
    labels, model = (
        ((truth > 0) * 1, lambda rows: expit(4 * rows["x"]))
        if is_count
        else (truth, lambda rows: rows["x"])
    )
    found = carscope.scan(model, table, labels, metadata=metadata, task=task)
    overall = found.weak_spots[~found.weak_spots["measure"].isin(["missed", "false alarms"])]
    spot = overall.set_index("subject").loc["ward"]
    held = found.tables["members"].query("held_out")["position"].to_numpy()
    errors = (table["x"] > 0) != labels if is_count else abs(table["x"] - truth)
    assert (spot["weak_spot"], "wing" in {*overall["subject"]}) == ('metadata "ward" is "C"', False)
    assert spot["error"] == pytest.approx(errors[held][ward[held] == "C"].mean())
    assert "Weak spots" in found.save(tmp_path).read_text()
    assert gate(found, "weak_spots") == "not_met"
    assert gate(found, "weak_spots", found.weak_spots["weak_spot"]) == "met"


@pytest.mark.parametrize("seed", range(3))
def test_errors_at_random_give_no_weak_spot_and_no_labels_pass_no_gate(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.integers(4, size=(1000, 12)), columns=[*"abcdefghijkl"])
    labels = ((table["a"] > 1) ^ (random.random(1000) < 0.2)) * 1
    params = {"scan.edits": 400}
    found = carscope.scan(lambda rows: 0.2 + 0.6 * (rows["a"] > 1), table, labels, params=params)
    # It does miss every example of class 1 that its one column puts in class 0.
    assert {*found.weak_spots["subject"]} <= {"a"}
    assert "error rate" not in {*found.weak_spots["measure"]}
    if not seed:
        assert (
            gate(carscope.scan(lambda rows: rows["a"] / 3, table, params=params), "weak_spots")
            == "cannot_tell"
        )
