"""A simulated audit of the full bird case's size, opened in a browser."""

import pytest
import torch
from audits import audit, rows
from pages import browser, opened
from playwright.sync_api import expect
from torch import nn

pytestmark = pytest.mark.slow


def test_112_concepts_by_200_classes_are_small_ranked_and_searchable(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 200))
    labels = torch.arange(2000) % 200
    centres = rows(200, 16, seed=1)
    marks = (centres @ rows(16, 112, seed=2) > 0)[labels].numpy()
    result = audit(
        model,
        centres[labels] + rows(2000, 16) / 2,
        labels,
        concepts={f"has_wing_colour_{n:03}": marks[:, n] for n in range(112)},
        classes=[f"Spotted warbler {n:03}" for n in range(200)],
        layers="1",
        studies=["accuracy", "significance", "global", "attribution"],
        params={"examples": "all", "attribution.concepts": "has_wing_colour_000"},
    )
    report = result.save(tmp_path / "out")
    assert report.stat().st_size < 10e6

    with browser() as chromium:
        page = opened(chromium, report)
        page.eval_on_selector_all("details", "all => all.forEach(part => part.open = true)")
        table = page.locator("figure.table", has_text="highest TCAR first")
        scores = table.locator("tbody td:nth-child(4)").all_text_contents()
        assert len(scores) == 22_400
        shares = [float(score.rstrip("%")) for score in scores]
        assert shares == sorted(shares, reverse=True)
        table.locator("input").fill("Warbler 150, wing colour")
        expect(table.locator("output")).to_have_text("112 of 22400 rows", timeout=300_000)
        expect(table.locator("tbody tr:not([hidden])").first).to_contain_text("warbler 150")
