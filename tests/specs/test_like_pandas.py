"""A spec gives a model what pandas reads from the same file, and so Python's result."""

import csv
import gzip
import json
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from runs import run_plan
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import carscope
from carscope.flows.spec_plan import plan_from_spec
from carscope.specs.build import open_spec
from carscope.specs.schema import read_spec

WORDS = [" Male", "Male ", "male", "NA", "None", " ?", "", "café", "cafe\u0301", "a\xa0b", "#1"]
CELLS = {
    "words": WORDS,
    "sentences": ['He said "no"', '"Quoted" first', "a, b; c", "two\nlines", "a\tb", "null", " "],
    "yes": ["yes", "no"],
    "flag": [True, False],
    "flag with gaps": [True, False, None],
    "whole": [0, 1, -7, 10**15],
    "whole with gaps": [1, 2, None],
    "fraction": [0.1, 1 / 3, -2.5e-9, 1234.567, 1e30, None],
    "padded": ["007", "7", "010"],
    "marked": ["1", "2.5", "?"],
    "codes": ["250.1", "250.10", "V58"],
    "date": ["2024-06-01", "2024-12-31"],
    " spaced": [" 1", " 22"],
}
TEXT_ONLY = {"returns": ["a\r\nb", "c"], "infinite": ["inf", "1.5"]}
LISTS = {"lists": [[1.0, 0.5], [0.3], []]}
TYPES = {"words": "category", "whole with gaps": "Int32", "padded": "string", "date": "M8[ms]"}


def parquet(frame, path):
    narrow = frame.assign(single=np.float32(0.1), small=np.int8(3), id=np.arange(len(frame)) * 3)
    narrow.astype({k: v for k, v in TYPES.items() if k in frame}).set_index("id").to_parquet(path)


def xlsx(frame, path):
    frame.assign(when=pd.Timestamp("2024-06-01 09:30")).to_excel(path, index=False)


def to_csv(**options):
    return partial(pd.DataFrame.to_csv, index=False, **options)


def to_json(**options):
    return partial(pd.DataFrame.to_json, **options)


FORMATS = {
    "plain.csv": (to_csv(), pd.read_csv, TEXT_ONLY),
    "windows.csv": (to_csv(lineterminator="\r\n", encoding="utf-8-sig"), pd.read_csv, TEXT_ONLY),
    "quoted.csv.gz": (to_csv(quoting=csv.QUOTE_ALL), pd.read_csv, TEXT_ONLY),
    "tabs.tsv": (to_csv(sep="\t"), partial(pd.read_csv, sep="\t"), TEXT_ONLY),
    "semicolons.csv": (to_csv(sep=";"), partial(pd.read_csv, sep=";"), TEXT_ONLY),
    "t.parquet": (parquet, pd.read_parquet, LISTS),
    "t.xlsx": (xlsx, pd.read_excel, {}),
    "t.jsonl": (to_json(orient="records", lines=True), partial(pd.read_json, lines=True), LISTS),
    "records.json": (to_json(orient="records", indent=1), pd.read_json, LISTS),
    "columns.json": (to_json(), pd.read_json, LISTS),
}


def random_table(random, kinds):
    count = random.integers(3, 12)
    names = random.choice([*kinds], random.integers(2, len(kinds)), replace=False).tolist()
    columns = {
        name: pd.Series([kinds[name][n] for n in random.integers(len(kinds[name]), size=count)])
        for name in names
    }
    return pd.DataFrame(columns).assign(label=random.integers(2, size=count))


def write_spec(folder, model, data, concepts=None):
    (folder / "models.py").write_text("def constant():\n    return lambda rows: [0.5] * len(rows)")
    spec = {"model": model, "data": data, "concepts": concepts or {}}
    (path := folder / "audit.yaml").write_text(json.dumps(spec))
    return read_spec(path), path


def given_to_model(folder, **data):
    opened = open_spec(*write_spec(folder, {"factory": "models.py:constant"}, data))
    source = opened.audited.data
    return source.select(np.arange(len(source)))


@pytest.mark.parametrize("name", FORMATS)
def test_the_model_is_given_what_pandas_reads(tmp_path, name):
    write, read, more = FORMATS[name]
    for seed in range(5):
        write(random_table(np.random.default_rng(seed), CELLS | more), tmp_path / name)
        pd.testing.assert_frame_equal(
            given_to_model(tmp_path, table=name, label="label").reset_index(drop=True),
            read(tmp_path / name).drop(columns="label").reset_index(drop=True),
            check_exact=True,
            obj=f"seed {seed}",
        )


@pytest.mark.parametrize(
    "options",
    [
        {"skipinitialspace": True, "na_values": ["?"]},
        {"keep_default_na": False},
        {"dtype": {"padded": "str", "words": "category", "fraction": "float32"}},
    ],
)
def test_and_with_its_owners_arguments(tmp_path, options):
    columns = {name: np.resize(np.array(CELLS[name], object), 11) for name in CELLS}
    columns["fraction"] = np.arange(11) / 7
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    pd.testing.assert_frame_equal(
        given_to_model(tmp_path, table="t.csv", read=options).reset_index(drop=True),
        pd.read_csv(tmp_path / "t.csv", **options),
        check_exact=True,
    )


def test_a_column_of_texts_keeps_its_spaces_and_accents(tmp_path):
    texts = [" a prompt ", "cafe\u0301", "two\r\nlines"]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "t.csv", index=False)
    assert given_to_model(tmp_path, table="t.csv") == texts


def test_yes_and_no_are_matched_to_the_models_own_classes(tmp_path):
    (tmp_path / "t.csv").write_text("x,y,id\n1,yes,007\n2,no,7\n")
    (tmp_path / "named.py").write_text(
        "class Model:\n    classes_ = ['yes', 'no']\n    def predict_proba(self, rows): ..."
    )
    data = {"table": "t.csv", "label": "y", "group": "id"}
    examples = open_spec(*write_spec(tmp_path, {"factory": "named.py:Model"}, data)).audited.data
    assert list(examples.labels) == ["yes", "no"]  # 1 and 0 would be positions, and reversed
    assert len({*examples.groups}) == 1


def assert_same_audit(folder, table, label, options):
    """Fit a pipeline as the file's owner would, and audit it from Python and from a spec."""
    frame = pd.read_csv(folder / table, **options)
    inputs, labels = frame.drop(columns=label), frame[label]
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
        remainder=StandardScaler(),
    )
    model = make_pipeline(encode, LogisticRegression(max_iter=500)).fit(inputs, labels)
    joblib.dump(model, folder / "model.joblib")
    concepts = {
        "sex": carscope.edits.column("sex", " Female", " Male"),
        "work": carscope.edits.column("workclass"),
        "race": carscope.Concept(frame["race"]),
    }
    written = {
        "sex": {"edit": {"column": {"name": "sex", "absent": "Female", "present": "Male"}}},
        "work": {"edit": {"column": "workclass"}},
        "race": {"category": "race"},
    }
    saved = {"saved": "model.joblib", "allow_pickle": True}
    spec = write_spec(folder, saved, {"table": table, "label": label, "read": options}, written)
    by_spec = run_plan(*plan_from_spec(*spec, {}, ["verdicts"], []))
    in_python = carscope.audit(model, inputs, labels, concepts=concepts, studies=["verdicts"])
    for name in ("verdicts", "values", "effects"):
        pd.testing.assert_frame_equal(by_spec.tables[name], in_python.tables[name])
    assert by_spec.verdicts.set_index("concept").loc["sex", "verdict"] == "used"


def test_a_spec_gives_pythons_result(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, 200),
            "sex": random.choice([" Female", " Male"], 200),
            "workclass": random.choice([" Private", "NA", " ?"], 200),
            "race": random.choice([" a", " b", "None"], 200),
        }
    )
    is_high = random.random(200) < np.where(frame["sex"] == " Male", 0.7, 0.3)
    frame.assign(y=np.where(is_high, " >50K", " <=50K")).to_csv(tmp_path / "t.csv", index=False)
    assert_same_audit(tmp_path, "t.csv", "y", {})


@pytest.mark.slow
def test_and_on_the_adult_census_file(tmp_path, data_root):
    content = gzip.decompress((data_root / "adult/adult.data.gz").read_bytes())
    (tmp_path / "adult.data").write_bytes(content)
    names = (
        "age workclass fnlwgt education education-num marital-status occupation relationship race "
        "sex capital-gain capital-loss hours-per-week native-country income"
    )
    assert_same_audit(tmp_path, "adult.data", "income", {"names": names.split()})
