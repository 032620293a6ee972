"""Concepts with several values, against loops over each value."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from torch import nn

import carscope
from carscope.errors import InputError

PUSH = {"A": -1.0, "B": 0.0, "C": 0.1, "D": 1.5}


def people(count=600, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"dose": random.normal(size=count), "site": random.choice([*PUSH], count)})


def by_site(rows):
    return expit(rows["dose"] + rows["site"].map(PUSH).astype(float)).to_numpy()


def audit(model, inputs, concept, labels=None, **more):
    more = {"studies": ["verdicts"]} | more
    return carscope.audit(model, inputs, labels, concepts={"c": concept}, **more)


def means(result):
    return result.values.query("label == '1'").set_index("value")["mean"].to_dict()


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_column_is_set_to_each_of_its_values(dtype, tmp_path):
    table = people().astype({"site": dtype})
    result = audit(by_site, table, carscope.edits.column("site"))
    looped = {site: by_site(table.assign(site=site)).mean() for site in PUSH}
    assert means(result) == pytest.approx(looped)
    row = result.verdicts.iloc[0]
    assert (row["verdict"], row["label"], row["lowest"], row["highest"]) == ("used", "1", "A", "D")
    assert row["effect"] == pytest.approx(looped["D"] - looped["A"])
    effects = result.values.query("label == '1'").set_index("value")["effect"]
    assert effects["D"] == pytest.approx(looped["D"] - np.mean([*looped.values()]))
    assert "Mean, less the average" in result.save(tmp_path).read_text()
    pd.testing.assert_frame_equal(carscope.load(tmp_path).values, result.values)


def test_a_column_that_the_model_ignores_is_cleared():
    result = audit(lambda rows: expit(rows["dose"]), people(), carscope.edits.column("site"))
    assert result.verdicts[["verdict", "effect"]].values.tolist() == [["not_used", 0]]


def test_a_range_is_tried_from_end_to_end_and_empty():
    table = people().assign(dose=lambda t: t["dose"].mask(t.index % 10 == 0), age=range(600))
    result = audit(
        lambda rows: 0.2 + 0.5 * (rows["dose"] > 2) - 0.1 * rows["dose"].isna(),
        table,
        carscope.edits.column("dose"),
    )
    row = result.verdicts.iloc[0]
    assert (row["lowest"], row["highest"]) == ("empty", f"{table['dose'].max():.4g}")
    assert row["effect"] == pytest.approx(0.6)


@pytest.mark.parametrize("name", ["site", "site_B", ["site_A", "site_B", "site_C", "site_D"], 2])
def test_one_hot_columns_are_set_as_one(name):
    table, seen = people(), []
    wide = pd.get_dummies(table, dtype=float).assign(flag=table.index % 2)

    def model(rows):
        seen.append(np.asarray(rows, float)[:, 1:5].sum(axis=1))
        return expit(np.asarray(rows, float) @ [1, *PUSH.values(), 0])

    result = audit(model, wide.to_numpy() if name == 2 else wide, carscope.edits.column(name))
    looped = [by_site(table.assign(site=site)).mean() for site in PUSH]
    assert sorted(means(result).values()) == pytest.approx(looped)
    assert (np.concatenate(seen) == 1).all()


def test_a_dropped_first_column_is_a_value_and_flags_that_share_a_stem_are_apart():
    table = people()
    wide = pd.get_dummies(table, drop_first=True).assign(
        has_a=table.index % 2, has_b=table.index % 3 // 2
    )
    model = lambda rows: expit(rows["site_D"] + rows["has_a"] * 1.0)  # noqa: E731
    found = means(audit(model, wide, carscope.edits.column("site")))
    assert {*found} == {"none", "site_B", "site_C", "site_D"}
    assert {*means(audit(model, wide, carscope.edits.column("has_a")))} == {"0", "1"}


def test_one_of_sees_a_gap_that_a_random_swap_averages_away():
    countries = {"France": 0.55, "India": 0.5, "Iraq": 0.45}
    texts = [f"Film {n} is from {[*countries][n % 3]}." for n in range(300)] + ["No country."]

    def model(batch):
        return [next((p for name, p in countries.items() if name in text), 0.5) for text in batch]

    with pytest.warns(UserWarning, match="1 example is not changed"):
        result = audit(model, texts, carscope.edits.one_of([*countries]))
    assert means(result) == pytest.approx(countries)
    assert result.verdicts[["verdict", "effect"]].values.tolist() == [["used", pytest.approx(0.1)]]


def test_an_observed_category_is_compared_within_classes():
    table, random = people(3000), np.random.default_rng(1)
    labels = (random.random(3000) < expit(2 * table["dose"])).astype(int)
    ward = np.where(random.random(3000) < 0.6, labels, random.integers(3, size=3000))
    concepts = {
        "site": carscope.Concept(table["site"], causes_label=False),
        "ward": carscope.Concept(ward, causes_label=False),
    }
    options = {"studies": ["verdicts"], "params": {"examples": "all"}}
    result = carscope.audit(by_site, table, labels, concepts=concepts, **options)
    site, other = (row for _, row in result.verdicts.iterrows())
    true = by_site(table.assign(site="D")).mean() - by_site(table.assign(site="A")).mean()
    assert (site["verdict"], site["lowest"], site["highest"]) == ("used", "A", "D")
    assert site["effect_low"] < true < site["effect_high"]
    assert np.ptp(pd.Series(by_site(table)).groupby(ward).mean()) > 0.15
    assert other["verdict"] != "used"


def test_the_intervals_of_many_values_hold_together():
    """Twelve values move single examples, and none moves the mean."""
    spreads = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        noise, rows = random.uniform(0.3, 0.7, (60, 12)), np.c_[range(60), np.arange(60) % 12]
        result = audit(
            lambda x, noise=noise: noise[x[:, 0], x[:, 1]], rows, carscope.edits.column(1)
        )
        spreads.append(result.verdicts.iloc[0])
    spreads = pd.DataFrame(spreads)
    assert (spreads["effect"] > 0.05).mean() > 0.5  # so that an estimate alone would mislead
    assert (spreads["effect_low"] > 0).sum() <= 3


def test_every_study_takes_several_values(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3))
    x = torch.cat([torch.randn(150, 2), torch.randint(4, (150, 1))], dim=1)
    ward = torch.randint(4, (150,))
    concepts = {"set": carscope.edits.column(2), "seen": carscope.Concept(ward)}
    params = {"significance.permutations": 20, "concepts.repeats": 1, "density.trials": 3}
    result = carscope.audit(model, x, torch.arange(150) % 3, concepts=concepts, params=params)
    assert "failed" not in result.manifest
    assert len(result.values) == 2 * 4 * 3
    by_layer = result.tables["usage"].merge(result.verdicts, on="concept", suffixes=("", "_all"))
    assert (by_layer["label"] == by_layer["label_all"]).all()
    assert by_layer["effect"].tolist() == pytest.approx(by_layer["effect_all"].tolist())
    assert "A region has two sides" in result.save(tmp_path).read_text()


def test_a_scans_finding_stands_for_its_whole_column():
    wide = pd.get_dummies(people(1000), dtype=int)

    def model(rows):
        return expit(rows.filter(like="site").to_numpy() @ [*PUSH.values()])

    found = carscope.scan(model, wide, params={"scan.edits": 600})
    assert [*found.findings["subject"]] == ["site"]
    result = audit(model, wide, *found.suspects.values())
    assert sorted(means(result).values()) == pytest.approx(expit([*PUSH.values()]))


def test_a_spec_gives_what_python_gives(tmp_path):
    from carscope.flows.spec_plan import plan_from_spec
    from carscope.specs.schema import read_spec

    table = people(90).assign(note=[f"Seen in {c}." for c in ["Peru", "Chad", "Fiji"] * 30])
    table.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "m.py").write_text("def build(): return lambda rows: 0.5 + rows['dose'] / 20")
    (spec := tmp_path / "a.yaml").write_text(
        "model: {factory: 'm.py:build'}\ndata: {table: rows.csv}\nconcepts:\n"
        "  set: {edit: {column: Site}}\n  seen: {category: site}\n"
        "  said: {edit: {one_of: {terms: [Peru, Chad], column: note}}}\n"
    )
    compared = plan_from_spec(read_spec(spec), spec, {}, ["verdicts"], [])[0].audit.compared
    counts = compared.groupby(["concept", "value"]).size()
    assert counts["set"].to_dict() == dict.fromkeys(PUSH, 90)
    assert counts["seen"].to_dict() == table["site"].value_counts().to_dict()
    assert counts["said"].to_dict() == {"Peru": 60, "Chad": 60}


def test_mistakes_are_named():
    table = people(60)
    with pytest.raises(InputError, match="Give both absent and present"):
        carscope.edits.column("site", "A")
    with pytest.raises(InputError, match="twice"):
        carscope.edits.one_of(["a", "a"])
    mistakes = {
        "Did you mean 'site'": (table, carscope.edits.column("sight")),
        "has one value": (table.assign(site="A"), carscope.edits.column("site")),
        "needs two values with 10": (table, carscope.Concept([f"id {n}" for n in range(60)])),
    }
    for message, given in mistakes.items():
        with pytest.raises(InputError, match=message):
            audit(by_site, *given)
