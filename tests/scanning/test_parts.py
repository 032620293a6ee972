"""The scan's modules one by one, on simulated examples with known answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csc_array
from scipy.special import expit
from scipy.stats import t as student
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from carscope.config.params import UsageParams
from carscope.effects.effect import Outputs
from carscope.errors import InputError
from carscope.examples.dataset import AuditDataset
from carscope.examples.selection import Selection
from carscope.models.kinds import as_model
from carscope.models.settings import ModelSettings
from carscope.outputs.activations import Activations
from carscope.scanning import choosing, clusters, marks, phrases, screening, testing
from carscope.scanning.candidates import Accuracies, Candidate, Kind, accuracies, harm
from carscope.scanning.column_roles import ORDINARY
from carscope.scanning.contrasts import Column
from carscope.scanning.corpus import TextField
from carscope.scanning.editing import Editor
from carscope.scanning.grids import Grid
from carscope.scanning.recipes import EditRecipe, resampled
from carscope.scanning.stored import STAMPS, StoredScan
from carscope.scanning.subject import Scanned
from carscope.scanning.untested import Untested, untested_table

COUNT = 400
RANDOM = np.random.default_rng(0)
LABELS, NOISE = np.arange(COUNT) % 2, RANDOM.normal(size=COUNT)
FLAGS = RANDOM.random((3, COUNT)) < 0.4
TABLE = pd.DataFrame({"noise": NOISE, "used": FLAGS[0] * 1, "faint": FLAGS[1] * 1})
TABLE["idle"] = FLAGS[2] * 1


def logit_of(rows):
    return (0.3 * rows["noise"] + 2 * rows["used"] + 0.02 * rows["faint"] - 1).to_numpy()


def scan_of(function=logit_of, inputs=TABLE, groups=None, layers=None):
    model, rows = as_model(function, None, ModelSettings()), np.arange(COUNT)
    examples, groups = Selection.of(model.examples(inputs)), rows if groups is None else groups
    dataset = AuditDataset(examples, rows, ("no", "yes"), np.eye(2)[LABELS], groups)
    stored = Activations(rows, layers or {}, model.run(examples)[1])
    return Scanned(Outputs(model, dataset, stored, 0.05), UsageParams(), seed=0)


def edit_of(column):
    recipe = EditRecipe("column", {"name": column, "absent": 0, "present": 1})
    return Candidate(column, Kind.COLUMN, column, ORDINARY, recipe, TABLE[column].to_numpy() == 1)


def observed(name, members):
    return Candidate(name, Kind.METADATA, name, ORDINARY, members=members)


def lead_of(candidate, rises=True):
    return choosing.Lead(candidate, label=1, rises=rises, size=2.0, harm=1.0, move=np.empty(0))


def contrasts_of(values):
    column = Column(pd.Series(values, name="x"))
    return {contrast.condition: contrast for contrast in column.contrasts(np.arange(len(values)))}


def test_the_halves_cover_the_examples_and_share_no_group():
    groups = np.arange(COUNT) // 4
    scanned = scan_of(groups=groups)
    assert sorted([*scanned.proposing, *scanned.testing]) == [*range(COUNT)]
    assert not {*groups[scanned.proposing]} & {*groups[scanned.testing]}


def test_numbers_are_divided_at_quantiles_with_the_median_of_each_side():
    contrasts = contrasts_of(range(101))
    assert [*contrasts] == [f"is over {limit}" for limit in (5, 25, 50, 75, 95)]
    upper = contrasts["is over 75"]
    assert (upper.absent, upper.present, upper.members.sum()) == (37, 88, 25)


def test_a_category_meets_the_commonest_and_an_empty_cell_is_a_value():
    contrasts = contrasts_of(["a"] * 20 + ["b"] * 10 + ["c"] * 2 + [None] * 6)
    sides = {text: (contrast.absent, contrast.present) for text, contrast in contrasts.items()}
    assert sides == {"is empty": ("a", None), 'is "a"': ("b", "a"), 'is "b"': ("a", "b")}


def test_a_weekday_meets_a_date_half_a_week_away():
    dates = pd.date_range("2024-01-01", periods=70)
    monday = contrasts_of(dates)["is on a Monday"]
    assert monday.members.tolist() == [day % 7 == 0 for day in range(70)]
    assert monday.present.day_name() == "Monday"
    assert abs((monday.absent - monday.present).days) == 3


def test_identifiers_are_never_quoted():
    contrasts = contrasts_of([f"patient-{number}" for number in range(40)])
    assert contrasts
    assert all(c.private and "patient" not in c.named() for c in contrasts.values())


def test_an_association_is_the_r_squared_of_a_regression():
    scanned = scan_of()
    features = FLAGS.T[scanned.proposing] * 1.0
    targets = scanned.targets(scanned.proposing, within=False)
    fits = [LinearRegression().fit(x[:, None], targets).predict(x[:, None]) for x in features.T]
    wanted = [r2_score(targets, fit, multioutput="variance_weighted") for fit in fits]
    assert screening.associations(scanned, features, within=False) == pytest.approx(wanted)


def test_forward_selection_takes_the_cause_first_and_never_its_copy():
    scanned = scan_of()
    features = csc_array(FLAGS[[2, 0, 0]].T[scanned.proposing])
    assert [*screening.forward_selection(scanned, features, within=True)] == [1, 0]


def test_a_private_recipe_is_written_without_its_values():
    arguments = {"name": "id", "absent": "Ann", "present": "Bo"}
    assert EditRecipe.read(EditRecipe("column", arguments).written()).arguments == arguments
    assert EditRecipe("column", arguments, private=True).written() == '{"column": {"name": "id"}}'


def test_a_stamp_sets_its_places_unless_the_example_has_it_or_another_shape():
    stamp = EditRecipe("stamp", {"tolerance": 0.1}, np.array([1.0, np.nan, 1.0])).concept().add
    assert stamp(np.array([0.0, 5.0, 0.0])).tolist() == [1, 5, 1]
    assert stamp(np.array([0.95, 5.0, 1.05])).tolist() == [0.95, 5, 1.05]
    with pytest.raises(InputError, match="shape"):
        stamp(np.zeros(4))


def test_resampling_repeats_or_skips_values():
    assert resampled(np.array([[1, 2]]), (2, 4)).tolist() == [[1, 1, 2, 2]] * 2
    assert resampled(np.arange(6), (2,)).tolist() == [1, 4]


def test_accuracies_count_each_class_as_half_and_give_the_harm():
    favoured, has = np.array([1, 1, 1, 1, 0, 0]) == 1, np.array([1, 1, 0, 0, 0, 1]) == 1
    assert accuracies(np.array([1, 1, 1, 0, 1, 0]), has, favoured) == (1, 0.25, 3)
    assert harm(2, 1, Accuracies(1, 0.25, 10)) == pytest.approx(2 * (0.1 + 0.75 / 2))
    assert harm(2, 0.3, Accuracies()) == pytest.approx(2 * 0.3 * 0.1)


@pytest.mark.parametrize(("sizes", "label"), [([-1, 1], 1), ([1, -1], 0), ([1, -3, 2], 1)])
def test_the_class_that_moves_most_is_named_and_a_tie_goes_to_the_rise(sizes, label):
    assert choosing.most_moved(np.array(sizes, float)) == label


def test_the_race_keeps_the_column_that_is_used_within_its_budget():
    editor, candidates = Editor(scan_of(), 300), [*map(edit_of, ["idle", "faint", "used"])]
    promising, _, unraced = choosing.race(editor, candidates, 150, 2)
    assert [(lead.candidate.name, lead.label, lead.rises) for lead in promising] == [
        ("used", 1, True)
    ]
    assert not unraced
    assert 0 < editor.spent <= 150


def test_a_small_budget_races_the_likeliest_and_names_the_rest():
    candidates = [*map(edit_of, ["idle", "faint", "used"])]
    *_, unraced = choosing.race(Editor(scan_of(), 24), candidates, 24, 2)
    assert sorted(candidate.name for candidate in unraced) == ["faint", "idle"]


def test_metadata_that_repeats_a_column_is_merged_into_it():
    candidates = observed("twin", FLAGS[0]), edit_of("used"), observed("other", FLAGS[2])
    kept = choosing.merged(scan_of(), [*map(lead_of, candidates)])
    assert {lead.candidate.name: lead.candidate.also for lead in kept} == {
        "used": ["twin"],
        "other": [],
    }


def test_a_fallback_neither_takes_in_its_own_edit_nor_is_taken_in():
    edit = replace(edit_of("used"), kind=Kind.OBJECT)
    fallback = replace(lead_of(replace(edit, recipe=None, is_fallback=True, also=[])), size=3.0)
    assert len(choosing.merged(scan_of(), [fallback, lead_of(edit)])) == 2


def test_only_an_edit_past_the_bound_is_confirmed():
    scanned = scan_of()
    leads = [lead_of(edit_of(name)) for name in ("used", "faint", "idle")]
    leads += [lead_of(observed("twin", FLAGS[0])), lead_of(observed("turned", FLAGS[0]), False)]
    tested, gaps = testing.held_out(Editor(scanned, 300), leads, 300)
    table, undecided = testing.judged(scanned, tested, 0.25)
    assert table["status"].tolist() == ["confirmed", "", "", "suspected", ""]
    assert gaps == undecided == []
    rows = TABLE.iloc[tested[0].changes.rows]
    assert {*rows.index} <= {*scanned.testing}
    changes = expit(logit_of(rows.assign(used=1))) - expit(logit_of(rows.assign(used=0)))
    assert table["effect"][0] == pytest.approx(changes.mean())


def test_flips_are_corrected_for_all_that_was_tested():
    scanned, flips = scan_of(), (np.arange(100) < 35) * 1.0
    (idle,), _ = testing.held_out(Editor(scanned, 100), [lead_of(edit_of("idle"))], 100)
    effect = replace(idle.effect, flipped=(0.35, 0.26, 0.45), flips=(flips, np.arange(100)))
    flipping = replace(idle, effect=effect)
    assert testing.judged(scanned, [flipping], 0.25)[0]["status"].item() == "confirmed"
    table, undecided = testing.judged(scanned, [flipping, *[idle] * 9], 0.25)
    p_value = 2 * student.sf(0.1 / np.sqrt(0.25 * 0.75 / 100), 99)
    assert table["q_value"][0] == pytest.approx(10 * p_value, rel=0.05)
    assert {*table["status"]} == {""}
    assert [gap.detail for gap in undecided] == [testing.UNDECIDED]


def test_what_is_rare_or_equals_the_class_is_untested():
    candidates = observed("rare", np.arange(COUNT) < 6), observed("class", LABELS == 1)
    tested, gaps = testing.held_out(Editor(scan_of(), 100), [*map(lead_of, candidates)], 100)
    assert not tested
    assert [gap.detail for gap in gaps] == [testing.TOO_FEW, testing.INSEPARABLE]


def test_a_gap_is_listed_once_unless_its_subject_was_confirmed():
    gaps = [Untested("a is 1", "a", "first"), Untested("a is 1", "a", "second")]
    table = untested_table([*gaps, Untested("b is 1", "b", "third")], ["b"])
    assert table.values.tolist() == [["a is 1", "a", "first", "suspect"]]


def test_a_phrase_is_proposed_whole_with_its_members():
    words = np.random.default_rng(1).choice([*"abcdefghijkl"], (COUNT, 4))
    given = [
        " ".join(some) + " sent from my phone" * has
        for some, has in zip(words, FLAGS[0].tolist(), strict=True)
    ]
    scanned = scan_of(lambda batch: np.array([0.5 + 2 * ("phone" in t) for t in batch]), given)
    first = phrases.propose(scanned, TextField(given), given)[0].candidates[0]
    assert first.recipe.arguments == {"text": "sent from my phone", "at": "end"}
    assert first.members.tolist() == FLAGS[0].tolist()


def test_a_mark_is_found_with_its_place_pixels_and_members():
    images = np.random.default_rng(1).integers(0, 200, (COUNT, 12, 12, 3), np.uint8)
    images[FLAGS[0], :3, :3] = 255
    scanned = scan_of(lambda batch: np.asarray(batch)[:, 0, 0, 0] / 128 - 1.001, images)
    (mark,) = marks.marks(Grid(scanned, is_image=True))
    assert mark.name == "mark in the top left corner"
    assert mark.members.tolist() == FLAGS[0].tolist()
    assert (mark.recipe.pattern[:3, :3] == 255).all()
    assert np.isfinite(mark.recipe.pattern).sum() == 27


def test_a_cluster_is_the_hidden_attribute_and_not_the_class():
    hidden = np.random.default_rng(1).normal(size=(COUNT, 4))
    hidden[:, :2] += 8 * np.column_stack([FLAGS[0], LABELS])
    as_predicted = clusters.propose(scan_of(layers={"layer": hidden}), pd.DataFrame())
    assert all(np.mean(cluster.members == FLAGS[0]) < 0.9 for cluster in as_predicted)
    scanned = scan_of(lambda rows: logit_of(rows) + 3 * rows["noise"], layers={"layer": hidden})
    traits = pd.DataFrame({"flagged": FLAGS[0], "idle": FLAGS[2]}).iloc[scanned.proposing]
    first = clusters.propose(scanned, traits.reset_index(drop=True))[0]
    assert first.name == "cluster 1 (flagged)"
    assert np.mean(first.members == FLAGS[0]) > 0.98


def test_a_stored_scan_gives_members_by_position_and_needs_its_stamps():
    edits = ['{"stamp": {"tolerance": 0}}', ""]
    files = {
        "tables/findings.csv": pd.DataFrame(
            {"finding": ["mark", "site"], "number": [1, 2], "edit": edits}
        ),
        "tables/members.csv": pd.DataFrame({"position": [2, 0], "finding_2": [True, False]}),
    }
    scan = StoredScan({"files": files, "examples": 3}, files.get)
    assert scan.members()["site"].tolist() == [False, pd.NA, True]
    assert scan.edit("site") is None
    with pytest.raises(InputError, match="show_examples"):
        scan.edit("mark")
    files[STAMPS] = {"1": np.array([7.0, np.nan])}
    assert scan.edit("mark").add(np.zeros(2)).tolist() == [7, 0]
