"""The share of each class that has an edited concept. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from audits import audit

from carscope import Concept, edits

LABELS = np.arange(300) % 3
HAS = np.arange(300) // 3 < np.array([6, 12, 70])[LABELS]
TEXTS = [f"note {n} of kind {LABELS[n]}" + " spoiler" * has for n, has in enumerate(HAS.tolist())]


def by_kind(texts):
    return np.eye(3)[[int(text.split()[4]) for text in texts]] * 0.7 + 0.1


def truth(result):
    return result.tables["global"]["truth"].tolist()


@pytest.mark.parametrize("studies", [["global"], ["verdicts", "global"]])
@pytest.mark.parametrize("edit", [edits.phrase, edits.insert, edits.delete])
def test_an_edit_that_looks_for_the_concept_gives_its_true_share(edit, studies):
    result = audit(by_kind, TEXTS, LABELS, concepts={"c": edit("spoiler")}, studies=studies)
    assert truth(result) == pytest.approx([0.06, 0.12, 0.7])


def test_a_column_gives_its_true_share():
    rows = pd.DataFrame({"kind": LABELS, "n": np.arange(300), "flag": HAS * 1})
    model = lambda table: np.eye(3)[table["kind"]] * 0.7 + 0.1  # noqa: E731
    result = audit(model, rows, LABELS, concepts={"c": edits.column("flag", 0, 1)})
    assert truth(result) == pytest.approx([0.06, 0.12, 0.7])


@pytest.mark.parametrize(
    "concept", [Concept(add=lambda t: t + " spoiler"), edits.words({"spoiler": "x"})]
)
def test_an_edit_that_cannot_show_who_has_the_concept_claims_no_truth(concept, tmp_path):
    result = audit(by_kind, TEXTS, LABELS, concepts={"c": concept})
    assert np.isnan(truth(result)).all()
    assert "The truth is" not in result.save(tmp_path).read_text()


def test_a_constant_truth_is_not_blamed_on_the_regions(tmp_path):
    evenly = np.arange(300) // 3 % 2 == 0
    result = audit(by_kind, TEXTS, LABELS, concepts={"c": evenly})
    assert truth(result) == [0.5] * 3
    assert "every class the same scores" not in result.save(tmp_path).read_text()
