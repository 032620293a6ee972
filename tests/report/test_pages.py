"""The pages as a reader meets them, in a real browser. The data is simulated."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from audits import QUICK
from pages import browser, offered, opened
from ruamel.yaml import YAML
from sklearn.linear_model import LogisticRegression
from torch import nn

import carscope
from carscope.gates.comparison import changes, compare
from carscope.gates.comparison_page import write_page
from carscope.report.outcomes import worst_groups
from support import ROOT

FLAG = 'flag </code> "#1"'
CONCEPTS = {FLAG: carscope.edits.column(FLAG, 0, 1)}
PHONE = 390


def rows(count, agreement, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, count)
    flags = np.where(random.random(count) < agreement, labels, 1 - labels)
    return pd.DataFrame({"x": random.normal(size=count) + 1.5 * labels, FLAG: flags}), labels


INPUTS, LABELS = rows(400, 0.85, 0)
LEANS, CLEAN = (LogisticRegression().fit(*rows(4000, share, 1)) for share in (0.85, 0.5))


def image_audit():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Tanh(), nn.Linear(8, 70))
    images = torch.rand(140, 1, 8, 8)
    concepts = {"bright": carscope.Concept(add=lambda image: image + 2)}
    return carscope.audit(model, images, torch.arange(140) % 70, concepts=concepts, params=QUICK)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By name, each result and its report."""
    folder, scanning = tmp_path_factory.mktemp("my runs é"), {"params": {"scan.edits": 600}}
    with warnings.catch_warnings(action="ignore"):
        results = {
            "audit": carscope.audit(LEANS, INPUTS, LABELS, concepts=CONCEPTS, params=QUICK),
            "images": image_audit(),
            "scan": carscope.scan(LEANS, INPUTS, LABELS, **scanning),
            "clean scan": carscope.scan(CLEAN, INPUTS, LABELS, **scanning),
            "repair": carscope.repair(
                LEANS, INPUTS, LABELS, concepts=CONCEPTS, params={"repair.scan_edits": 0}
            ),
        }
    saved = {name: (result, result.save(folder / name)) for name, result in results.items()}
    two, places = (results["clean scan"], results["scan"]), ["runs/clean scan", "runs/scan"]
    return saved | {"comparison": (None, write_page(*two, compare(*two), places, folder / "c"))}


@pytest.fixture(scope="module")
def chromium():
    with browser() as started:
        yield started


def executed(lines, **names):
    names |= {"carscope": carscope, "model": LEANS, "inputs": INPUTS, "labels": LABELS}
    with warnings.catch_warnings(action="ignore"):
        exec(lines, names)
    return names


@pytest.mark.parametrize("name", ["audit", "images", "scan", "repair", "comparison"])
def test_the_first_screen_says_how_sure_what_is_left_out_and_what_to_do(runs, chromium, name):
    summary = opened(chromium, runs[name][1]).locator("#summary")
    assert {"How sure", "Not tested", "What to do"} <= {*summary.locator("dt").all_inner_texts()}
    assert summary.bounding_box()["y"] + summary.bounding_box()["height"] < 720


def test_an_audit_leads_to_open_evidence_and_to_a_repair_that_runs(runs, chromium):
    page = opened(chromium, runs["audit"][1])
    assert f"The model uses \u2018{FLAG}\u2019" in page.inner_text("#summary")
    link = page.get_by_role("link", name="See the evidence")
    assert link.evaluate("link => getComputedStyle(link).textDecorationLine") == "underline"
    link.click()
    table = page.locator(":target + figure")
    assert table.is_visible()
    assert f"{runs['audit'][0].verdicts['effect'].item():.2f}" in table.inner_text()
    ((_, lines),) = offered(page)
    assert executed(lines, concepts=CONCEPTS)["fixed"].outcome == "removed"


def test_a_scans_lines_follow_the_readers_decisions(runs, chromium):
    found, report = runs["scan"]
    page = opened(chromium, report)
    assert offered(page) == []
    cards = page.locator(".verdicts li")
    cards.filter(has_text="flag").get_by_label("To be repaired").check()
    cards.filter(has_text='"x"').get_by_label("A fair cue").check()
    (_, spec), (_, python) = offered(page)
    (finding,) = found.findings.loc[found.findings["subject"] == FLAG, "finding"]
    assert YAML(typ="safe").load(spec) == {
        "concepts": {finding: {"edit": {"column": {"name": FLAG}}}},
        "expected": ["x"],
    }
    assert executed(python, found=found)["fixed"].passed
    page.get_by_role("button", name="Copy").first.click()
    assert page.evaluate("getSelection().toString()").strip() == spec.strip()
    cards.filter(has_text="flag").get_by_label("Undecided").check()
    assert [YAML(typ="safe").load(lines) for _, lines in offered(page)] == [{"expected": ["x"]}]


def test_a_repairs_page_loads_its_model_and_keeps_to_one_class(runs, chromium):
    fixed, report = runs["repair"]
    page = opened(chromium, report)
    ((_, lines),) = offered(page)
    loaded = executed(lines)["model"]
    assert loaded.predict_proba(INPUTS) == pytest.approx(fixed.model.predict_proba(INPUTS))
    assert re.findall(r"P\((\d)\) changes", page.inner_text(".verdicts")) == ["1", "1"]


def test_the_worst_group_is_named_before_and_after():
    cell = {"concept": "c", "repaired": True, "examples": 30}
    groups = [
        cell | {"label": "a", "has_concept": True, "accuracy_before": 0, "accuracy_after": 1},
        cell | {"label": "b", "has_concept": False, "accuracy_before": 1, "accuracy_after": 0.9},
    ]
    # A figure that was read back from a file may differ in its last digit.
    text = worst_groups({"accuracy_before": 0, "accuracy_after": 0.9 + 1e-15}, groups)
    assert re.sub("[\u2018\u2019]", "", text) == (
        "0.0% before, in class a with c (now 100.0%). "
        "90.0% after, in class b without c (was 100.0%)"
    )


def test_a_comparison_opens_with_what_changed_and_says_which_runs(runs, chromium):
    page = opened(chromium, runs["comparison"][1])
    assert "B has a confirmed finding that A lacks" in page.inner_text(".headline")
    described = page.locator("table").first.inner_text()
    assert "runs/clean scan\truns/scan" in described
    assert len(re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", described)) == 2


def test_a_newly_breached_gate_comes_before_other_changes(runs):
    def gated(name, breached):
        result = carscope.load(runs[name][1].parent)
        row = {"concept": "c", "demand": "must be not used", "breached": breached, "detail": "no"}
        result.tables["gates"] = pd.DataFrame([row])
        return result

    listed = changes(gated("repair", False), gated("audit", True))
    assert [*listed["badge"]] == ["Breached", "Used"]
    assert not changes(gated("audit", True), gated("repair", False))["is_worse"].any()


@pytest.mark.parametrize("name", ["audit", "images", "scan", "repair", "comparison"])
def test_a_phone_shows_every_cell_whole_and_legible_labels(runs, chromium, name):
    page = opened(chromium, runs[name][1], PHONE)
    page.eval_on_selector_all("details", "folds => folds.forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(page.eval_on_selector_all("td", edges)) <= PHONE
    # Figures are drawn at 200 pixels an inch, with lettering of 7 points or more.
    heights = "images => images.map(image => 7 / 72 * 200 * image.width / image.naturalWidth)"
    assert min(page.eval_on_selector_all("img", heights), default=8) >= 8


def test_printing_opens_every_fold_and_cuts_no_table(runs, chromium):
    page = opened(chromium, runs["images"][1], 718)  # A4, less its margins
    page.evaluate("""addEventListener("beforeprint", () =>
        window.closedFolds = document.querySelectorAll("details:not([open])").length)""")
    assert page.pdf(format="A4").startswith(b"%PDF")
    assert page.evaluate("closedFolds") == 0
    assert page.locator("details[open]").count() == 0  # and closes them again
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".long").count()
    hidden = (
        "boxes => boxes.map(b => b.scrollHeight - b.clientHeight + b.scrollWidth - b.clientWidth)"
    )
    assert max(page.eval_on_selector_all(".scroll", hidden)) <= 1
    ink = page.eval_on_selector_all(".badge", "all => all.map(b => getComputedStyle(b).color)")
    assert {*ink} == {"rgb(0, 0, 0)"}


@pytest.mark.parametrize("name", ["audit", "scan", "repair"])
def test_a_notebook_shows_the_pages_first_screen(runs, chromium, name):
    result, report = runs[name]
    cell = chromium.new_page()
    cell.set_content(result._repr_html_())
    page = opened(chromium, report)
    assert cell.inner_text(".headline") == page.inner_text(".headline")
    assert (
        cell.locator("#summary dd").last.inner_text()
        == page.locator("#summary dd").last.inner_text()
    )


@pytest.mark.parametrize("folder", ["output-1", "audit-1", "scan-1", "repair-1"])
def test_a_released_folder_shows_in_a_notebook(folder):
    assert "What to do" in carscope.load(ROOT / "tests/formats" / folder)._repr_html_()
