"""Models whose decisions, or whose classes' names, cannot be guessed from their scores."""

from functools import partial

import kinds
import numpy as np
import torch
from kinds import JOB, TEXTS, Kind, on_people, people, pipeline
from sklearn.ensemble import GradientBoostingClassifier, IsolationForest, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.svm import SVC, LinearSVC
from torch import nn

import carscope


def estimator(last, labels=None, classes=("poor", "rich")):
    return on_people(pipeline(last, labels), None, classes)


def bands(count):
    table = people()[0]
    standing = table["age"] + 20 * (table["sex"] == "M") + table["weekly hours"]
    return np.array([*"wxyz"])[(count * standing.rank(pct=True) - 1e-9).astype(int)]


def two_labels():
    return np.column_stack([people()[1] == "rich", bands(2) == "x"]).astype(int)


def one_of_several_outputs():
    model = pipeline(RandomForestClassifier(5, random_state=0), np.c_[people()[1], bands(3)])
    return on_people(model, None, "wxy", predict=lambda rows: model.predict(rows)[:, 1], output=1)


class Wrapper:
    """It lists no classes, scores "rich" first, and has a threshold of its own."""

    def __init__(self):
        self.inner = pipeline(LogisticRegression())

    def predict_proba(self, rows):
        return self.inner.predict_proba(rows)[:, ::-1]

    def predict(self, rows):
        return np.where(self.predict_proba(rows)[:, 0] > 0.8, "rich", "poor")


def catboost():
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        20, cat_features=["sex", "owner"], verbose=0, allow_writing_files=False
    )
    model.fit(*people()).set_probability_threshold(0.7)
    return on_people(model, None)


def exported(last, labels=None, classes=("poor", "rich")):
    """With its probabilities as a plain tensor, which has no names."""
    from onnxruntime import InferenceSession

    model = pipeline(last, labels)
    session = InferenceSession(kinds.as_onnx(model, zipmap=False))
    return on_people(session, None, classes, predict=model.predict)


class Cautious(nn.Linear):
    def predict(self, rows):
        return self(rows).sigmoid()[:, 0] > 0.8


def network_with_predict():
    model, rows = Cautious(2, 1), np.random.default_rng(0).normal(size=(200, 2)).astype("float32")
    model.weight.data, model.bias.data = torch.ones(1, 2), torch.zeros(1)

    def predict(rows):
        return 1 * model.predict(torch.tensor(rows)).numpy()

    options = {"task": "classification"}
    return Kind(model, rows, carscope.edits.column(0, 0, 1), None, [*"01"], options, predict)


def text_classifier():
    from transformers import pipeline

    names = ["sport", "arts", "money"]
    model = kinds.untrained(
        "BertForSequenceClassification", id2label=dict(enumerate(names)), **kinds.SMALL
    )
    classify = pipeline("text-classification", model, tokenizer=kinds.tokenizer(), device="cpu")

    def predict(texts):
        return np.array([answer["label"] for answer in classify(texts)])

    return Kind(model, TEXTS, JOB, None, names, {"preprocess": kinds.tokenizer()}, predict)


def fixed(inner=None, **settings):
    return FixedThresholdClassifier(LogisticRegression() if inner is None else inner, **settings)


DECIDERS = {
    "fixed_threshold": lambda: estimator(fixed(threshold=0.8)),
    "threshold_of_the_first_class": lambda: estimator(fixed(threshold=0.8, pos_label="poor")),
    "threshold_on_margins": lambda: estimator(fixed(LinearSVC(), threshold=0.5)),
    "threshold_that_votes_can_equal": lambda: estimator(
        fixed(RandomForestClassifier(10, random_state=0), threshold=0.3)
    ),
    "tuned_in_a_search": lambda: estimator(
        GridSearchCV(
            TunedThresholdClassifierCV(LogisticRegression(), scoring="balanced_accuracy", cv=2),
            {},
            cv=2,
        )
    ),
    "threshold_for_each_label": lambda: estimator(
        MultiOutputClassifier(fixed(threshold=0.8)), two_labels(), "01"
    ),
    "margins_for_each_label": lambda: estimator(
        OneVsRestClassifier(LinearSVC()), two_labels(), "01"
    ),
    "three_pairs": lambda: estimator(SVC(decision_function_shape="ovo"), bands(3), "wxy"),
    "six_pairs": lambda: estimator(SVC(decision_function_shape="ovo"), bands(4), "wxyz"),
    "outliers": lambda: estimator(
        IsolationForest(n_estimators=10, random_state=0), None, ["-1", "1"]
    ),
    "wrapper": lambda: on_people(Wrapper(), None, ["rich", "poor"]),
    "onnx_tensor": partial(exported, LogisticRegression()),
    "onnx_margins_of_the_other_sign": partial(exported, SVC()),
    "onnx_class_never_predicted": lambda: exported(
        LogisticRegression(),
        np.where(np.arange(300) < 2, "odd", people()[1]),
        ["odd", "poor", "rich"],
    ),
    "onnx_trees": lambda: exported(GradientBoostingClassifier(n_estimators=5), bands(3), "wxy"),
} | {
    build.__name__: build
    for build in (one_of_several_outputs, catboost, network_with_predict, text_classifier)
}
