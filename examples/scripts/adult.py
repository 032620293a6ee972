"""Boosted trees on census rows. Pass the path of the UCI Adult file adult.data."""

import sys

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import carscope

NAMES = ["age", "work", "weight", "education", "schooling", "marital", "occupation", "relationship"]
NAMES += ["race", "sex", "gain", "loss", "hours", "country", "income"]
rows = pd.read_csv(sys.argv[1], names=NAMES, skipinitialspace=True).drop(columns="weight")
train, test = rows[:25_000].drop(columns="income"), rows[25_000:].drop(columns="income")


def fitted(table: pd.DataFrame) -> object:
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    words = make_column_selector(dtype_exclude="number")
    columns = make_column_transformer((encoder, words), remainder="passthrough")
    trees = HistGradientBoostingClassifier(random_state=0)
    return make_pipeline(columns, trees).fit(table, rows["income"][:25_000])


model, blind = fitted(train), fitted(train.drop(columns="sex"))

by_edit = {"male": carscope.edits.column("sex", "Female", "Male")}
direct = carscope.audit(model, test, rows["income"][25_000:], concepts=by_edit)
by_mask = {"male": carscope.Concept(test["sex"] == "Male", causes_label=True)}
proxies = carscope.audit(blind, test.drop(columns="sex"), rows["income"][25_000:], concepts=by_mask)
print(direct, proxies, sep="\n")
