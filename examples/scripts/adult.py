"""Boosted trees on census rows. Pass the path of the UCI Adult file adult.data."""

import sys

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from carscope import Concept, audit, edits

NAMES = "age work weight school years marital job relation race sex gain loss hours country income"
rows = pd.read_csv(sys.argv[1], names=NAMES.split(), skipinitialspace=True)
train, test, known, labels = train_test_split(rows, rows.pop("income"), random_state=0)
encode = OrdinalEncoder(), make_column_selector(dtype_exclude="number")
steps = make_column_transformer(encode, remainder="passthrough")
trees = make_pipeline(steps, HistGradientBoostingClassifier(random_state=0)).fit(train, known)
print(direct := audit(trees, test, labels, concepts={"sex": edits.column("sex", "Female", "Male")}))

# The same pipeline without the column.
male = {"sex": Concept(test.pop("sex") == "Male", causes_label=True)}
print(proxies := audit(trees.fit(train.drop(columns="sex"), known), test, labels, concepts=male))
