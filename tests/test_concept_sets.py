import pytest

from carscope import CarscopeError
from carscope.concept_sets import draw, each_set
from carscope.examples import Split


def drawn(examples, truth, size=100):
    return draw(examples, truth, size=size, holdout=50, repeats=2, seed=0)


def test_sets_are_balanced_distinct_and_from_the_right_split(digit_examples):
    examples, truth = digit_examples
    sets, notes = drawn(examples, truth)
    assert notes == []
    for role, split, size in (("fit", Split.TRAIN, 100), ("holdout", Split.TEST, 50)):
        members = list(each_set(sets, role))
        assert len({tuple(member.rows) for member in members}) == 8
        for member in members:
            assert len(set(member.rows)) == 2 * size == 2 * member.has_concept.sum()
            assert (examples.splits[member.rows] == split).all()
            assert (truth[member.concept][member.rows] == member.has_concept).all()


def test_a_concepts_sets_do_not_depend_on_the_others(digit_examples):
    examples, truth = digit_examples
    together = drawn(examples, truth)[0].query("concept == 'curvature'")
    assert list(together["row"]) == list(drawn(examples, truth[["curvature"]])[0]["row"])


def test_a_shortage_is_reported(digit_examples):
    examples, truth = digit_examples
    available = truth["vertical"][examples.rows(Split.TRAIN)].sum()
    sets, (note,) = drawn(examples, truth[["vertical"]], size=1000)
    assert f"{available} a side, not 1000" in note
    assert len(next(each_set(sets, "fit")).rows) == 2 * available
    with pytest.raises(CarscopeError, match="20 a side are the fewest"):
        drawn(examples, truth.assign(rare=truth.index < 10))
