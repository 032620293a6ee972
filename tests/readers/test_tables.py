import gzip

import numpy as np
import pandas as pd
import pytest

from carscope.errors import InputError
from carscope.readers.table_files import read_table
from carscope.specs.conditions import evaluate

CLEAN = "site,age,dose (mg),smoker\nZürich,70,1.5,1\nNA,69,1234.25,0\nfar east,,-0.125,1\n"
GERMAN = "site;age;dose (mg);smoker\nZürich;70;1,5;1\nNA;69;1.234,25;0\nfar east;;-0,125;1\n"


@pytest.fixture
def read(tmp_path):
    def read(content, expected=(), decimal=None, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t.csv", "t.csv", expected, None, decimal, options)

    return read


@pytest.mark.parametrize("expected", [(), ("age",)])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        "sep=;\n" + GERMAN,
        GERMAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        gzip.compress(CLEAN.encode(), mtime=0),
        "Patients, 2026\n\n" + CLEAN,
        "Patients;;;\n;;;\n" + GERMAN + ";;;\n",
        CLEAN.replace("\n", ",\n\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("site,age", "Site,AGE").replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
        CLEAN.replace("-0.125", "(0.125)"),
        GERMAN.replace("-0,125", "0,125-"),
        CLEAN.replace("1234.25", '"1,234.25"').replace(",", ", ").replace("1, 234", "1,234"),
        CLEAN.replace("1234.25", '"1,234.25"').replace(",,", ",N/A,"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content, expected):
    table = read(content, expected)
    assert len(table.frame.columns) == 4
    assert list(table.values("site")) == ["Zürich", "NA", "far east"]
    assert list(table.numbers("age")) == pytest.approx([70, 69, np.nan], nan_ok=True)
    assert list(table.numbers("dose (mg)")) == [1.5, 1234.25, -0.125]
    assert list(table.as_read("dose (mg)")) == [1.5, 1234.25, -0.125]
    assert list(table.numbers("smoker")) == [1, 0, 1]


def test_parquet_keeps_its_types_and_a_named_index(read):
    frame = pd.DataFrame({"id": ["007", "7"], "x": [0.1, None], "ok": [True, False]})
    content = frame.set_index("id").to_parquet()
    assert list(read(content).frame) == ["x", "ok"]
    table = read(content, ["id"])
    assert list(table.text("id")) == ["007", "7"]
    assert table.numbers("x").iloc[0] == 0.1
    assert list(table.numbers("ok")) == [1, 0]


def test_a_32_bit_number_equals_what_it_prints_as(read):
    table = read(pd.DataFrame({"x": np.float32([0.1, 0.7, np.nan])}).to_parquet())
    np.testing.assert_equal(evaluate("x <= 0.1", table), [1, 0, np.nan])


def test_sentences_keep_their_commas_and_quotes(read):
    texts = ["Good, I think; yes", '"Fine" they said', "one, two, three"]
    frame = pd.DataFrame({"text": texts, "label": 1})
    unquoted = "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
    for content in (frame.to_csv(), frame[["text"]].to_csv(index=False), unquoted):
        assert list(read(content, ["text"]).text("text")) == texts


def test_a_mark_that_could_be_either_is_asked_about(read):
    content = 'a,b\n"1,234",1\n"2,500",2\n'
    with pytest.raises(InputError, match=r"'1,234' could mark decimals or thousands"):
        read(content).numbers("a")
    assert list(read(content, decimal=".").numbers("a")) == [1234, 2500]
    assert list(read("a;b\n1,234;0,5\n").numbers("a")) == [1.234]
    with pytest.raises(InputError, match=r"'1.234' could mark decimals or thousands"):
        read("a;b\n1.234;0,5\n").as_read("a")
    assert list(read("a;b\n1.234;0,5\n", decimal=",").as_read("a")) == [1234]


@pytest.mark.parametrize(("cell", "decimal", "number"), [("1,2", ",", 1.2), ("(1)", ".", -1)])
def test_what_could_be_a_number_or_a_code_is_asked_about(read, cell, decimal, number):
    content = f'a,b\n"{cell}",1\n3,2\n'
    with pytest.raises(InputError, match="could be a number or a code"):
        read(content).as_read("a")
    assert list(read(content, decimal=decimal).as_read("a")) == [number, 3]
    assert list(read(content, dtype={"a": "str"}).as_read("a")) == [cell, "3"]


def test_a_mark_among_numbers_leaves_them_text_unless_it_is_listed(read):
    table = read(content := "a,b\n1.5,x\n?,y\n2,?\n")
    assert list(table.as_read("a")) == ["1.5", "?", "2"]
    assert "t.csv line 3 has '?'" in table.remarks[0]
    table = read(content, na_values=["?", "y"])
    np.testing.assert_equal(table.as_read("a").to_numpy(), [1.5, np.nan, 2])
    np.testing.assert_equal(evaluate("b == x", table), [1, np.nan, np.nan])


def test_a_header_with_a_gap_is_not_taken_for_a_title(read):
    assert list(read("a,,c,d\nw,x,y,z\nw,x,y,v\n").frame) == ["a", "Unnamed: 1", "c", "d"]


def test_blank_and_repeated_names_are_pandas_own_where_the_model_asks(read):
    content = ",a,a,b\n0,1,2,3\n"
    assert list(read(content).frame) == ["a", "a", "b"]
    table = read(content, names := ["Unnamed: 0", "a", "a.1"])
    assert [table.as_read(name).item() for name in names] == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("age,b\n", "no rows"),
        ("1.5,2\n3,4\n", "no header"),
        ("age,b\n1,2\n3\n5,6\n", "Line 3 .* 1 cells"),
        ("age,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* 3 cells"),
        ("age,b\n1,2\nage,b\n3,4\n", "Line 3 .* repeats the header"),
        ("id,age,b\n1,2,3\nTotal,2,\n", "row of totals"),
        ('age,b\n1,2\n3,"4\n5,6\n', "open quote"),
        ("age,age\n1,2\n", "2 columns called"),
        ("agee,b\n1,2\n", "Did you mean 'agee'"),
        ("age,b\n1,2\n\nold,3\n", "line 4 has 'old'"),
        (b"PK\x03\x04...", "spreadsheet"),
        (b"PAR1\x15\x04 cut short", "damaged Parquet"),
    ],
)
def test_a_bad_table_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, ["age"]).numbers("age")


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("age >= 70", [1, 0, np.nan]),
        ("not age >= 70", [0, 1, np.nan]),
        ("age < 70 or smoker", [1, 1, 1]),
        ("Age = 70 AND not smoker == yes", [0, 0, 0]),
        ("smoker or age > 0 and age < 0", [1, 0, 1]),
        ("site in (zürich, far east)", [1, np.nan, 1]),
        ("site not in ['NA']", [1, 0, 1]),
        ("site != 'FAR EAST' & (`dose (mg)` < 2e0)", [1, 0, 0]),
        ("site contains east", [0, np.nan, 1]),
        ("age > `dose (mg)`", [1, 0, np.nan]),
        ("`dose (mg)` <= -.125", [0, 0, 1]),
    ],
)
def test_conditions(read, condition, expected):
    assert list(evaluate(condition, read(GERMAN))) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("__import__('os').getcwd()", "Unknown column '__import__'"),
        ("age >", "missing at the end"),
        ("age > 1,5", "',' was not expected"),
        ("age > 60 < 70", "'<' was not expected"),
        ("age == old", "holds numbers"),
        ("site == zurich", "Did you mean 'Zürich'"),
        ("site > 3", "must hold numbers"),
        ("age", "must hold 1 and 0"),
        ("age * 2 > 3", "is not valid"),
        ("(" * 5000, "over 50 levels"),
    ],
)
def test_bad_conditions(read, condition, message):
    with pytest.raises(InputError, match=message):
        evaluate(condition, read(CLEAN))
