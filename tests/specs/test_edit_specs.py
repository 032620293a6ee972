"""Edits and their gate in a spec, on simulated data."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from runs import run_plan

from carscope import CarscopeError
from carscope.edits import column
from carscope.edits.columns import column_with
from carscope.errors import UnreadableError
from carscope.examples.base import Examples, Recipient
from carscope.examples.tables import Rows
from carscope.examples.texts import Texts
from carscope.flows.spec_plan import plan_from_spec
from carscope.specs.edit_specs import edit_of
from carscope.specs.reader import LoadedExamples
from carscope.specs.schema import ConceptSpec, read_spec

CODE = """
import torch
from torch import nn

class Total(nn.Module):
    def forward(self, x):
        return x.flatten(1).sum(dim=1, keepdim=True).float()

def count(texts):
    return torch.tensor([[text.count("no"), len(text) * 1e-6] for text in texts])

def encode(rows):
    return torch.tensor([[2.0 * (s == "Male"), a / 100] for s, a in zip(rows["Sex"], rows["age"])])

def louder(series):
    return series + 1
"""
TABLE = "data: {table: people.csv, input: [age, smoker]}"


def run(folder, data, concept, model="task: regression", more=""):
    random = np.random.default_rng(0)
    (folder / "code.py").write_text(CODE)
    people = {
        "age": np.arange(100) - 50,
        "smoker": ["yes", "no"] * 50,
        "Sex": ["Male", "Female"] * 50,
    }
    pd.DataFrame(people).to_csv(folder / "people.csv", index=False)
    (folder / "lines.txt").write_text("".join(f"yes {'a' * n}\n" for n in range(1, 30)))
    np.save(folder / "series.npy", random.normal(size=(30, 8)))
    (folder / "photos").mkdir()
    for n in range(30):
        Image.new("RGB", (4, 4), (n, 0, 0)).save(folder / f"photos/{n}.png")
    (path := folder / "audit.yaml").write_text(
        f"model: {{factory: 'code.py:Total', {model}}}\n{data}\nconcepts: {{c: {concept}}}\n{more}"
    )
    return run_plan(*plan_from_spec(read_spec(path), path, {}, ["verdicts"], []))


@pytest.mark.parametrize(
    ("data", "preprocess", "concept", "effect"),
    [
        (
            TABLE,
            "{std: [10, 4]}",
            "{edit: {column: {name: Smoker, absent: no, present: yes}}}",
            0.25,
        ),
        (
            "data: {table: people.csv, input: [age, Sex]}",
            "code.py:encode",
            "{edit: {column: {name: sex, absent: female, present: MALE}}}",
            2,
        ),
        ("data: {text: lines.txt}", "code.py:count", "{edit: {words: {yes: no}}}", 1),
        (
            "data: {text: lines.txt}",
            "code.py:count",
            "{edit: {insert: {text: no no, at: start}}}",
            2,
        ),
        ("data: {series: series.npy}", "null", "{add: 'code.py:louder'}", 8),
        ("data: {series: series.npy}", "null", "{remove: 'code.py:louder'}", -8),
        (
            "data: {images: photos}",
            "null",
            "{edit: {border: {colour: white, width: 0.25}}}",
            36 - 12 * 14.5 / 255,
        ),
    ],
)
def test_an_edit_applies_before_the_preprocessing(tmp_path, data, preprocess, concept, effect):
    result = run(tmp_path, data, concept, f"task: regression, preprocess: {preprocess}")
    assert result.verdicts["effect"].item() == pytest.approx(effect, abs=1e-3)


SMOKER = "{edit: {column: {name: smoker, absent: 0, present: 10}}}"


@pytest.mark.parametrize(
    ("most", "outcome"), [(0.3, "met"), (0.12, "cannot_tell"), (0.05, "not_met")]
)
def test_a_gate_bounds_the_flips(tmp_path, most, outcome):
    gate = f"gates: [{{max_flipped: {most}}}]"
    result = run(tmp_path, TABLE, SMOKER, "task: classification, returns: logits", gate)
    assert result.verdicts["flipped"].item() == 0.1  # ages -9 to 0
    assert result.tables["gates"]["outcome"].item() == outcome


@pytest.mark.parametrize(
    ("concept", "more", "message"),
    [
        ("{edit: jpg}", "", "Did you mean 'jpeg'"),
        ("{edit: blur}", "", "takes PIL images"),
        ("{edit: {jpeg: {quality: high}}}", "", "problem with 'quality'"),
        (
            "{edit: {column: {name: Sex, absent: 0, present: 1}}}",
            "",
            "Unknown column 'Sex' among the inputs",
        ),
        ("{edit: {column: {name: age, absent: 0, present: old}}}", "", "Give a number"),
        ("{edit: {column: {name: age, absent: 0}}}", "", "problem with 'present'"),
        ("{edit: blur, where: age > 3}", "", "exactly one of"),
        ("{add: 'code.py:lauder'}", "", "Did you mean 'louder'"),
        (
            "{where: age > 3, causes_label: no}",
            "gates: [{concept: c, max_flipped: 0.1}]",
            "'c' is not given by an edit",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, concept, more, message):
    with pytest.raises(CarscopeError, match=message):
        run(tmp_path, TABLE, concept, "task: classification, returns: logits", more)


@pytest.mark.parametrize(
    ("cells", "written", "expected"),
    [
        ([" Male", "Male", " Female"], ["Male", "female"], ["Male", " Female"]),
        (["Yes", "No"], ["0", "1"], ["No", "Yes"]),
        (["Mild", None], ["None", "Mild"], [np.nan, "Mild"]),
        (pd.Categorical([1, 2]), ["1", "2"], [1, 2]),
        (
            pd.to_datetime(["2024-06-01"]),
            ["2024-06-01", "2025-01-01"],
            [*pd.to_datetime(["2024-06-01", "2025-01-01"])],
        ),
    ],
)
def test_an_edits_values_take_the_columns_spelling_and_type(cells, written, expected):
    source = Rows.from_frame(pd.DataFrame({"c": cells}), Recipient())
    edit = {"column": {"name": "C", "absent": written[0], "present": written[1]}}
    concept, _ = edit_of(
        "c", ConceptSpec(edit=edit), LoadedExamples(source), SimpleNamespace(paths=None)
    )
    assert pd.Series(concept.two_values).equals(pd.Series(expected))


@pytest.mark.parametrize(
    ("edit", "without", "having"),
    [
        ({"insert": {"text": "Thanks.", "column": "NOTE"}}, "He is ill.", "He is ill. Thanks."),
        ({"delete": {"words": ["he", "is"], "column": "note"}}, "ill.", "He is ill."),
        ({"words": {"swaps": {"he": "she"}, "column": "note"}}, "He is ill.", "She is ill."),
    ],
)
def test_a_text_edit_changes_only_the_column_that_it_names(edit, without, having):
    table = pd.DataFrame({"Note": ["He is ill."], "title": ["He is"]})
    source = Rows.from_frame(table, Recipient())
    concept, _ = edit_of(
        "c", ConceptSpec(edit=edit), LoadedExamples(source), SimpleNamespace(paths=None)
    )
    rows = [dict(version.read(0)) for version in concept.edits(source).versions(source, "c")]
    assert rows == [{"Note": note, "title": "He is"} for note in (without, having)]


def test_swaps_that_stand_alone_may_be_of_the_words_column_and_swaps():
    edit = {"words": {"column": "row", "swaps": "trades"}}
    concept, _ = edit_of(
        "c", ConceptSpec(edit=edit), LoadedExamples(None), SimpleNamespace(paths=None)
    )
    assert concept.add("A column of swaps") == "A row of trades"


def test_no_column_is_sought_in_examples_that_are_not_rows():
    def empty(index):
        raise UnreadableError("It is empty.")

    parts = [np.arange(10), np.arange(10, 20)]
    assert column_with(Texts(20, empty, Recipient()), parts) is None
    items = Examples(20, lambda index: {"pixels": np.full((2, 2), index // 10)}, Recipient())
    assert column_with(items, parts) is None
    vectors = Examples(20, lambda index: np.array([index % 3, index // 10]), Recipient())
    assert column_with(vectors, parts) == 1


def test_a_stored_value_is_text_that_stands_for_the_cell():
    table = pd.DataFrame({"d": [date(2021, 1, 2), None]})
    edits = column("d", "2021-01-02", np.nan).edits(Rows.from_frame(table, Recipient()))
    assert edits.each[0].of_rows(table)["d"].tolist() == [date(2021, 1, 2)] * 2
