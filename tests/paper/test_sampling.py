import pandas as pd
import pytest

from carscope import CarscopeError
from carscope.concepts.sets import each_set, with_holdouts
from carscope.paper.data import Split
from carscope.paper.sampling import draw


def drawn(examples, truth, size=100):
    return draw(examples, truth, size=size, holdout=50, repeats=2, seed=0)


def test_sets_are_balanced_distinct_and_from_the_right_split(digit_examples):
    examples, truth = digit_examples
    found = drawn(examples, truth)
    sets = found.sets
    assert found.notes == []
    for role, split, size in (("fit", Split.TRAIN, 100), ("holdout", Split.TEST, 50)):
        members = list(each_set(sets, role))
        assert len({tuple(member.rows) for member in members}) == 8
        for member in members:
            assert len(set(member.rows)) == 2 * size == 2 * member.has_concept.sum()
            assert (examples.splits[member.rows] == split).all()
            assert (truth[member.concept][member.rows] == member.has_concept).all()


def test_a_concepts_sets_do_not_depend_on_the_others(digit_examples):
    examples, truth = digit_examples
    together = drawn(examples, truth).sets.query("concept == 'curvature'")
    assert list(together["row"]) == list(drawn(examples, truth[["curvature"]]).sets["row"])


def test_a_shortage_is_reported(digit_examples):
    examples, truth = digit_examples
    available = truth["vertical"][examples.rows(Split.TRAIN)].sum()
    found = drawn(examples, truth[["vertical"]], size=1000)
    assert f"fewer than 1000 examples a side: {available} for" in found.notes[0]
    assert len(next(each_set(found.sets, "fit")).rows) == 2 * available


def test_a_rare_concept_is_skipped_with_its_counts(digit_examples):
    examples, truth = digit_examples
    truth = truth.assign(rare=truth.index < 19)
    found = drawn(examples, truth)
    assert found.skipped.to_numpy().tolist() == [["rare", 19, 1778]]
    assert "rare" not in set(found.sets["concept"])
    assert "19 with, 1,778 without" in found.notes[0]
    with pytest.raises(CarscopeError, match="20 a side are the fewest"):
        drawn(examples, truth[["rare"]])


def test_a_tiny_hold_out_gives_way_to_cross_validation(digit_examples):
    examples, truth = digit_examples
    found = drawn(examples, truth[["loop"]].assign(few=truth.index % 50 == 0))
    (loop, held), _, (few, none), _ = with_holdouts(found.sets)
    assert (loop.folds, len(held.rows), none) == (None, 100, None)
    assert (few.has_concept.sum(), len(few.rows), set(few.folds)) == (36, 72, {0, 1, 2, 3, 4})


def test_resampled_rows_are_never_drawn(digit_examples):
    examples, truth = digit_examples
    longer = examples.with_resampled(examples.values[:500], examples.labels[:500])
    truth = pd.concat([truth, truth[:500]], ignore_index=True)
    truth["few"] = (truth.index < 25) | (truth.index >= 1797)
    assert drawn(longer, truth, size=2000).sets["row"].max() < 1797
