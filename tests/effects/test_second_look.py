"""An observed effect is tested by an edit, or set beside a better explanation. All is simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import carscope

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(2, size=1000)
SHORTCUT = RANDOM.random(1000) < 0.5
BYSTANDER = RANDOM.random(1000) < np.where(SHORTCUT, 0.8, 0.2)
ROWS = RANDOM.normal(size=(1000, 12)) + 8 * np.outer(SHORTCUT, np.arange(12) == 3)
ROWS[:, 7] += 8 * BYSTANDER
KINDS = {
    "array": (ROWS, lambda rows: rows[:, 3] > 4, "an edit of the 1 input"),
    "table": (
        pd.DataFrame({"x": ROWS[:, 0], "ward": np.where(SHORTCUT, "A", "B"), "b": BYSTANDER}),
        lambda rows: ((rows["ward"] == "A") + 1e-3 * rows["b"] + 1e-3 * rows["x"]).to_numpy(),
        'column "ward"',
    ),
    "text": (
        [
            f"n{n}" + " zebra" * s + " yak" * b
            for n, (s, b) in enumerate(zip(SHORTCUT.tolist(), BYSTANDER.tolist(), strict=True))
        ],
        lambda texts: np.array(["zebra" in text for text in texts]),
        'the word "zebra"',
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_what_only_goes_with_an_unaudited_shortcut_is_not_called_used(kind):
    inputs, reads, reason = KINDS[kind]

    def verdict(mask):
        options = {"concepts": {"concept": mask}, "studies": ["verdicts"]}
        return carscope.audit(
            lambda batch: 0.2 + 0.6 * reads(batch), inputs, LABELS, **options
        ).verdicts.iloc[0]

    assert [*(bystander := verdict(BYSTANDER))[["verdict", "basis"]]] == ["cannot_tell", "rival"]
    assert reason in bystander["reason"]
    assert [*verdict(SHORTCUT)[["verdict", "effect"]]] == ["used", pytest.approx(0.6, abs=0.01)]


@pytest.mark.parametrize("weight", [0, 8])
def test_two_sets_with_no_labels_are_turned_into_an_edit(weight, tmp_path):
    random = np.random.default_rng(0)

    def images(labels):
        values = random.random((len(labels), 8, 8)) * (random.random((len(labels), 8, 8)) < 0.5)
        values[:, 4:] += 0.3 * labels[:, None, None]
        return values

    def model(batch):
        return expit(8 * (batch[:, 4:].mean(axis=(1, 2)) - 0.5) + weight * batch[:, 1].min(axis=1))

    def lined(values):
        return np.maximum(values, 0.2 * (np.arange(8) == 1)[:, None])

    # The positives are mostly of one class, and nothing says so.
    plain, others = (images(random.random(300) < share) for share in (0.3, 0.8))
    concepts = {"line": carscope.Concept(lined(others), plain)}
    result = carscope.audit(model, images(LABELS), LABELS, concepts=concepts, studies=["verdicts"])
    (row,) = result.verdicts.itertuples()
    assert (row.verdict, row.evidence) == ("used" if weight else "not_used", "inferred edits")
    assert abs(row.effect) == pytest.approx((model(lined(plain)) - model(plain)).mean(), abs=0.02)
    assert "The sets have no labels" in result.save(tmp_path).read_text()
