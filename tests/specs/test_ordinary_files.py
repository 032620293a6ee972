"""Tables and images as people save them, and errors that say where to look. All is simulated."""

import json
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from audits import audit, mlp, rows
from PIL import Image
from runs import run_plan

from carscope import CarscopeError
from carscope.flows.spec_plan import plan_from_spec
from carscope.readers.images import read_image
from carscope.readers.table_files import read_table
from carscope.report.drawing import house_style
from carscope.report.labelling import numbered, short
from carscope.specs.conditions import evaluate
from carscope.specs.schema import read_spec
from carscope.util import fonts

NAN = float("nan")


def table_of(tmp_path, *cells):
    (path := tmp_path / "t.csv").write_text(
        "n,c\n" + "".join(f"{n},{c}\n" for n, c in enumerate(cells))
    )
    return read_table(path, "t.csv", [], None, None)


@pytest.mark.parametrize(
    ("cells", "condition", "expected"),
    [
        (["250.1", "250.10", "V58"], "c == '250.1'", [1, 0, 0]),
        (["250.1", "250.10", "V58"], "c in (250.10, v58)", [0, 1, 1]),
        (["250.1", "250.10", "3"], "c == '250.1'", [1, 0, 0]),
        (["250.1"] * 20 + ["V58"], "c != 250.1", [0] * 20 + [1]),
        (["01", "1", "2"], "c == '01'", [1, 0, 0]),
        (["01", "1", "2"], "c == '1'", [0, 1, 0]),
        (["1.0", "2.0"], "c == '1'", [1, 0]),
        (["1234567890123456789", "1234567890123456788"], "c == 1234567890123456789", [1, 0]),
        (["north", "NA", "#N/A", "NULL", "south"], "c == north", [1, NAN, NAN, NAN, 0]),
        (["EU", "NA", "NULL"], "c == NA", [0, 1, NAN]),
        (["mild", "None"], "c == mild", [1, 0]),
        (["2024-05-31", "2024-06-01 09:30", ""], "c >= 2024-06-01", [0, 1, NAN]),
        (["2024-06-02", "2024-06-01T23:00"], "c <= 2024-06-01", [0, 1]),
    ],
)
def test_conditions(tmp_path, cells, condition, expected):
    np.testing.assert_equal(evaluate(condition, table_of(tmp_path, *cells)), expected)


def test_a_row_of_dashes_is_no_example(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b\n,-\n1,2\n")
    assert len(read_table(path, "t.csv", [], None, None)) == 1


def test_what_could_be_read_two_ways_is_said(tmp_path):
    for cells, condition, remark in [
        (["01", "1"], "c == 1", "'01' and '1' all count"),
        (["a", "NA"], "c == a", "'NA' is taken"),
    ]:
        evaluate(condition, table := table_of(tmp_path, *cells))
        assert remark in table.remarks[0]
    with pytest.raises(CarscopeError, match=r"line 2 has '01/02/2024'. Write dates as"):
        evaluate("c > 2024-06-01", table_of(tmp_path, "01/02/2024"))


FRAME = pd.DataFrame(rows(90, 4).double().numpy().round(3), columns=[*"abcd"]).assign(
    grade=["None", "1", "2"] * 30, site=[f"s{n % 15}" for n in range(90)]
)


def run(folder, frame=FRAME, name="t.csv", model="", code=""):
    writers = {"csv": frame.to_csv, "xlsx": frame.to_excel}
    if (suffix := name.rpartition(".")[2]) in writers:
        writers[suffix](folder / name, index=False)
    else:
        frame.to_json(folder / name, orient="records", lines=suffix == "jsonl")
    (folder / "net.py").write_text("from audits import mlp\n" + code)
    (path := folder / "audit.yaml").write_text(
        f"model: {{factory: 'net.py:mlp', classes: [None, 1, 2]{model}}}\n"
        f"data: {{table: {name}, input: [a, b, c, d], label: grade, group: site}}\n"
        "concepts: {c: {where: a > 0}}"
    )
    return run_plan(*plan_from_spec(read_spec(path), path, {}, ["verdicts"], []))


@pytest.mark.parametrize("name", ["t.xlsx", "t.jsonl", "t.json"])
def test_other_formats_give_the_csvs_result_and_none_is_a_class(tmp_path, name):
    result = run(tmp_path, name=name)
    assert result.metrics == run(tmp_path).metrics
    right = mlp()(rows(90, 4)).argmax(dim=1).numpy() == np.arange(90) % 3
    assert result.metrics["model/accuracy"] == pytest.approx(right.mean())


def test_json_keeps_long_ids_and_names_a_broken_line(tmp_path):
    (path := tmp_path / "t.jsonl").write_text(
        json.dumps({"id": 1234567890123456789}) + '\n\n{"x": true}\n'
    )
    assert read_table(path, "t", [], None, None).text("id").iloc[0] == "1234567890123456789"
    path.write_text('{"a": 1}\n{"a": \n')
    with pytest.raises(CarscopeError, match=r"Line 2 of .* is not valid JSON"):
        read_table(path, "t", [], None, None)


MEANS = FRAME[[*"abcd"]].mean().round(4).to_dict()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            FRAME.assign(site=FRAME["site"].mask(FRAME.index < 30, "NA")),
            "says NA or the like, in 30 rows",
        ),
        (
            FRAME.assign(b=FRAME["b"].mask(FRAME.index == 0)),
            r"1 of 90 examples .*t.csv line 2 \(empty in 'b'\)",
        ),
        (pd.concat([FRAME, pd.DataFrame([MEANS])]), "Line 92 .* totals or means"),
        (
            pd.concat([FRAME, pd.DataFrame([MEANS | {"site": "Mean", "grade": "1"}])]).iloc[
                :, ::-1
            ],
            "totals or means",
        ),
    ],
)
def test_a_tables_fault_is_named(tmp_path, frame, message):
    with pytest.raises(CarscopeError, match=message):
        run(tmp_path, frame)


@pytest.mark.parametrize(("orientation", "turns"), [(6, -1), (8, 1), (3, 2)])
def test_an_uncompressed_grey_tiff_is_turned_upright(tmp_path, orientation, turns):
    pixels = np.arange(24, dtype=np.uint8).reshape(4, 6)
    Image.fromarray(pixels).save(tmp_path / "a.tif", tiffinfo={274: orientation})
    assert np.array_equal(read_image(tmp_path / "a.tif", "L"), np.rot90(pixels, turns))


@pytest.mark.parametrize("depth", [12, 16])
def test_a_colour_png_of_16_bits_is_scaled_by_its_depth(tmp_path, depth):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    row = np.rint(np.array([1, 0.5, 0, 0.2, 0.2, 1]) * (2**depth - 1)).astype(">u2")
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 1, 16, 2, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(b"\0" + row.tobytes())) + chunk(b"IEND", b"")
    (path := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + body)
    assert np.array(read_image(path, bit_depth=depth)).tolist() == [[[255, 128, 0], [51, 51, 255]]]
    if depth == 12:
        with pytest.raises(CarscopeError, match=r"Set data.bit_depth"):
            read_image(path)


def test_errors_name_the_example_by_its_index_and_concepts_do_not_collide():
    frame = FRAME[[*"abcd"]].set_axis(range(1000, 1090))[:80]
    with pytest.raises(CarscopeError, match=r"inputs\[7\] \(index 1007, empty in 'a'\)"):
        audit(mlp(), frame.assign(a=frame["a"].mask(frame.index == 1007)))
    with pytest.raises(CarscopeError, match="both written '1'"):
        audit(mlp(), frame, concepts={1: frame["a"] > 0, "1": frame["b"] > 0})


def test_chinese_names_are_drawn_or_else_numbered(monkeypatch):
    def labels():
        with house_style(""), numbered(["ruler", "尺子"], []):
            return short(["ruler", "尺子"])

    with monkeypatch.context() as no_fonts:
        no_fonts.setattr(fonts.font_manager, "findSystemFonts", list)
        assert labels() == ["ruler", "concept 2"]
    if not fonts.fonts_for("尺子")[1:]:
        pytest.skip("needs a font with Chinese letters")
    assert labels() == ["ruler", "尺子"]
