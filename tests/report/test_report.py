import base64
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from carscope.report.drawing import data_uri
from carscope.report.first_screen import first_screen
from carscope.report.labelling import numbered, short, wrapped
from carscope.report.notation import correlation
from carscope.report.page import render
from carscope.report.parts import ReportedRun
from carscope.report.summary import summary
from carscope.stats.estimates import pearson
from carscope.studies.attribution import _median_absolute_r
from carscope.studies.shared.findings import Findings
from support import ROOT

NAME = "<script>$a_$</script> {{ 7 * 7 }}"


@pytest.fixture
def subject():
    folder = ROOT / "tests/formats/output-1"
    manifest = json.loads((folder / "manifest.json").read_text())
    asked = ("case", "studies", "command", "parameters", "digests", "versions")
    return ReportedRun(
        **{key: manifest[key] for key in asked},
        title=NAME,
        credit="",
        concepts={NAME: NAME},
        classes=["a", NAME],
        model={
            "accuracy": 1,
            "best_epoch": 1,
            "examples": {"train": 1, "validation": 1, "test": 1},
        },
        tables={"training": pd.read_csv(folder / "tables/training.csv")},
        notes=[NAME],
    )


def text_of(page):
    pieces, parser = [], HTMLParser()
    parser.handle_data = pieces.append
    parser.feed(page)
    return re.sub(r"\s+", " ", "".join(pieces))


def test_names_stay_text_and_a_dead_layer_is_not_called_a_match(subject):
    cells = {"label": ["a", NAME], "examples": 5, "truth": [0.0, 1.0], "tcar": 1.0, "tcav": 0.0}
    cells["tcav_examples"] = 5
    agreement = dict.fromkeys(["r_tcar", "r_tcav", "r_tcav_logit"], np.nan)
    tables = {
        "global": pd.DataFrame({"layer": "lin2", "concept": NAME, **cells}),
        "global_agreement": pd.DataFrame([{"layer": "lin2", "repeat": 0, **agreement}]),
    }
    files = render(subject, {"global": Findings(tables, {})})
    page = files.pop("report.html").decode()
    assert page.count("<script") == 1  # the page's own
    assert NAME in text_of(page)
    assert "cannot be compared with the truth" in text_of(page)
    assert all(re.fullmatch(r"figures/[\w.-]+", name) for name in files)


def test_a_failed_test_is_named_in_the_findings(subject):
    figures = dict.fromkeys(["cv_accuracy", "null_mean", "null_max", "p_value", "q_value"], 0.5)
    tests = {"concept": ["loop", "noise"], "significant": [True, False], "permutations": 100}
    table = pd.DataFrame({"layer": "lin2", "probe": "car", **figures, **tests})
    files = render(subject, {"significance": Findings({"significance": table}, {})})
    text = text_of(files["report.html"].decode())
    assert re.search(r"1 of 2 CAR tests could not rule out chance.*noise. at lin2", text)
    assert "Every concept" not in text


def test_a_study_without_a_section_shows_its_tables(subject):
    findings = Findings({"extra": pd.DataFrame({"name": ["x"], "value": [0.12345]})}, {})
    assert b"<td>0.123</td>" in render(subject, {"new": findings})["report.html"]


def test_an_audits_first_screen_names_the_skipped_concepts(subject):
    tables = {
        "verdicts": pd.DataFrame([{"concept": "ink", "verdict": "not_used", "label": "a"}]),
        "skipped_concepts": pd.DataFrame({"concept": ["ruler"]}),
    }
    untested = first_screen(replace(subject, tables=tables)).facts["Not tested"]
    assert untested.startswith("\u2018ruler\u2019, for want of examples.")


def test_a_skipped_concept_hides_no_failed_check_of_another(subject):
    checks = [
        ("site", "must be repaired", "cannot_tell", "it was skipped"),
        ("site code", "must be not used", "not_met", "it is still used"),
    ]
    gates = pd.DataFrame(checks, columns=["concept", "demand", "outcome", "detail"])
    outcomes = pd.DataFrame({"concept": ["site", "site code"], "outcome": ["skipped", "failed"]})
    tables = {
        "repair": pd.DataFrame([{"outcome": "failed", "judged": 100}]),
        "outcomes": outcomes.assign(untested="", reduction=np.nan),
        "gates": gates.assign(breached=True, is_cost=False),
    }
    facts = first_screen(replace(subject, action="repair", tables=tables)).facts
    assert facts["Why"] == "Site code must be not used, but it is still used."
    assert facts["Not tested"].count("was skipped") == 1


def test_a_name_that_cannot_be_drawn_has_one_number_in_every_figure():
    with numbered(["a", "猫", "\U000f0000"], []):
        assert short(["\U000f0000", "a very long name indeed"]) == [
            "concept 3",
            "a very \N{HORIZONTAL ELLIPSIS}e indeed",
        ]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("loop", ["loop"]),
        ("has_back_pattern::solid", ["has_back_", "pattern::", "solid"]),
        ("supraventricular", ["supraventri", "cular"]),
    ],
)
def test_a_long_title_is_wrapped_whole(name, lines):
    assert wrapped(name, 11) == lines


def test_one_failed_test_among_many_shows_in_the_terminal(tmp_path):
    metrics = {"significance/cav/share_significant": 219 / 220}
    (tmp_path / "metrics.json").write_text(json.dumps(metrics))
    parameters = {"layers": ["a"], "profile": "quick", "seed": 0}
    manifest = {"case": "cub", "parameters": parameters, "files": [], "studies": [], "notes": []}
    assert summary(manifest, tmp_path)[-1].split() == ["Pass", "rate,", "CAV", "0.9955"]


def test_rounding_claims_no_perfect_score():
    assert [correlation(r) for r in (0.704, 0.996, 0.9996)] == ["0.70", "0.996", "0.9996"]


def test_mirror_images_cancel_when_pooled_but_not_within_an_example():
    vanilla = np.array([[1.0, -2, 1], [1, -2, 1]])
    concept = vanilla * [[1], [-1]]
    assert pearson(concept, vanilla) == pytest.approx(0)
    assert _median_absolute_r(concept, vanilla) == pytest.approx(1)


def test_photographs_go_into_the_page_as_jpeg_and_small_pictures_as_they_are():
    def png(side):
        noise, buffer = (
            np.random.default_rng(0).integers(256, size=(side // 8, side // 8, 3)),
            BytesIO(),
        )
        Image.fromarray(noise.astype(np.uint8)).resize((side, side)).save(buffer, "PNG")
        return buffer.getvalue()

    assert data_uri(png(64)) == f"data:image/png;base64,{base64.b64encode(png(64)).decode()}"
    assert len(data_uri(png(800))) < len(png(800)) / 2
