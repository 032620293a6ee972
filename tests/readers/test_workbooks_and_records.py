import json
import re
import zipfile

import numpy as np
import openpyxl
import pytest

from carscope.errors import InputError
from carscope.readers import workbooks
from carscope.readers.table_files import read_table
from carscope.specs.conditions import evaluate


def workbook(folder, rows, merged=(), **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in merged:
        book.active.merge_cells(area)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path := folder / "t.xlsx")
    return path


def rewrite(path, changes):
    """Edit the XML, to get what other programs write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            for pattern, replacement in changes.items():
                text = re.sub(pattern, replacement, text)
            archive.writestr(name, text)


def read(path, *expected):
    return read_table(path, path.name, expected, None, None)


def test_merged_cells_have_the_value_that_they_show(tmp_path):
    rows = [["Trial"], ["site", "a", "b"], ["north", 1, 2], [None, 3, None], ["south", 5, 6]]
    table = read(workbook(tmp_path, rows, ["A1:C1", "A3:A4", "B4:C4"]))
    assert list(table.as_read("site")) == ["north", "north", "south"]
    assert list(table.as_read("b")) == [2, 3, 6]
    assert "merged" in table.remarks[0]


STALE, EMPTY = ' fullCalcOnLoad="1"', "</f><v ?/>|</f><v></v>"


@pytest.mark.parametrize(
    ("changes", "value"),
    [
        ({}, None),
        ({EMPTY: "</f><v>0</v>"}, None),  # XlsxWriter's stand-in for a value
        ({EMPTY: "</f><v>0</v>", STALE: ""}, 0),
        ({EMPTY: "</f><v>6</v>", STALE: ""}, 6),
        ({'<c r="B2">': '<c r="B2" t="str">', STALE: ""}, np.nan),  # it gave ""
    ],
)
def test_a_formula_has_its_computed_value_or_is_refused(tmp_path, changes, value):
    rewrite(path := workbook(tmp_path, [["a", "b"], [3, "=A2*2"], [4, 8]]), changes)
    table = read(path, "a")
    assert list(table.as_read("a")) == [3, 4]
    if value is None:
        with pytest.raises(InputError, match=r"Cell B2 .* formula that no spreadsheet has"):
            table.as_read("b")
    else:
        np.testing.assert_equal(table.as_read("b").to_numpy(), [value, 8])


def test_true_numbers_beside_typed_ones_and_errors(tmp_path):
    table = read(workbook(tmp_path, [["a", "b"], [1.234, "#DIV/0!"], ["(2.5)", 1]]))
    assert list(table.as_read("a")) == [1.234, -2.5]
    np.testing.assert_equal(table.as_read("b").to_numpy(), [np.nan, 1])
    assert "#DIV/0!" in table.remarks[0]


def test_a_cover_sheet_is_passed_over(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path, [["a", "b"], [1, 2]]))
    book.create_sheet("Read me", 0).append(["Exported today"])
    book.save(path)
    assert read(path, "b").as_read("b").item() == 2


def test_a_stray_cell_is_not_padded_out_to(tmp_path):
    rows = [["a", "b"], [1, 2]]
    assert read(workbook(tmp_path, rows, XFD1048576=" ")).frame.shape == (1, 2)
    with pytest.raises(InputError, match=r"Row 900 .* stray cell"):
        read(workbook(tmp_path, rows, XFD900="x"), "a")


def test_a_workbook_past_a_limit_is_refused(tmp_path, monkeypatch):
    far = {f"XFD{row}": " " for row in range(1, 400)}
    with pytest.raises(InputError, match="over 5,000,000 cells"):
        read(workbook(tmp_path, [["a", "b"], [1, 2]], **far))
    path = workbook(tmp_path, [["a", "b"], [1, 2]], ["A2:A3"])
    rewrite(path, {"A2:A3": "A2:XFD1048576"})
    with pytest.raises(InputError, match="over 5,000,000 cells"):
        read(path)
    monkeypatch.delattr(openpyxl, "load_workbook")  # so, before any cell is parsed
    monkeypatch.setattr(workbooks, "MOST_CELLS", 3)
    with pytest.raises(InputError, match="over 3 cells"):
        read(path)
    monkeypatch.setattr(workbooks, "LARGEST", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        read(path)


def records(folder, text, *expected):
    (path := folder / "t.json").write_text(text)
    return read(path, *expected)


def test_half_an_emoji_is_dropped_and_a_whole_one_kept(tmp_path):
    texts = ["cut \ud83d", "\ude00 cut", "whole \U0001f600", "a path \\ud83d"]
    table = records(tmp_path, "\n".join(json.dumps({"text": text}) for text in texts))
    assert list(table.as_read("text")) == ["cut ", " cut", *texts[2:]]


def test_a_nested_objects_members_are_columns(tmp_path):
    text = json.dumps([{"meta": {"age": age, "tags": [1, 0.5]}, "y": 1} for age in (30, 40)])
    table = records(tmp_path, text)
    assert list(table.frame) == ["y", "meta.age", "meta.tags"]
    assert list(table.as_read("meta.age")) == [30, 40]
    assert table.as_read("meta.tags").iloc[0] == [1, 0.5]
    assert records(tmp_path, text, "meta").as_read("meta").iloc[1] == {"age": 40, "tags": [1, 0.5]}


def test_a_condition_takes_a_number_as_it_is_written(tmp_path):
    table = records(tmp_path, '[{"x": 0.3}, {"x": 0.7}]')  # pandas reads 0.30000000000000004
    assert list(evaluate("x <= 0.3", table)) == [1, 0]


def test_codes_in_json_can_be_kept_as_text(tmp_path):
    (path := tmp_path / "t.json").write_text('[{"a": "007", "b": "1,2"}]')
    table = read_table(path, "t", [], None, None, {"dtype": {"a": "str", "b": "str"}})
    assert [table.as_read(name).item() for name in "ab"] == ["007", "1,2"]


def test_json_may_be_fifty_levels_deep(tmp_path):
    def nested(levels):  # with the file's list, and the record
        return f'[{{"a": {"[" * (levels - 2)}{"]" * (levels - 2)}}}]'

    assert len(records(tmp_path, nested(50))) == 1
    for levels in (51, 100_000):
        with pytest.raises(InputError, match="over 50 levels"):
            records(tmp_path, nested(levels))


@pytest.mark.parametrize("text", ["", "[]", "3", "[1, 2]", '{"data": [{"a": 1}, {"a": 2}]}'])
def test_json_without_records_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="must hold records"):
        records(tmp_path, text)
