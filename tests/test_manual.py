"""The manual's examples print what it says they print, and its links lead somewhere."""

import re

import pytest

from support import ROOT

GUIDES = [
    "auditing",
    "edits",
    "library",
    "models",
    "outputs",
    "repairing",
    "scanning",
    "studies",
    "usage",
]
EXAMPLE = re.compile(r"```python\n(.*?)```\n\n```text\n(.*?)```", re.DOTALL)
NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")


def words_and_numbers(lines):
    text = " ".join(lines)
    return NUMBER.sub("#", text).split(), [float(number) for number in NUMBER.findall(text)]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_opens_with_an_example_that_prints_what_it_quotes(
    guide, capsys, monkeypatch, tmp_path
):
    opening = (ROOT / f"docs/{guide}.md").read_text().partition("\n## ")[0]
    [(program, quotation)] = EXAMPLE.findall(opening)
    monkeypatch.chdir(tmp_path)
    exec(program, {"__name__": "__main__"})

    output = capsys.readouterr().out
    printed, quoted = output.splitlines(), quotation.splitlines()
    if quoted[-1] == "...":
        quoted.pop()
        printed = printed[: len(quoted)]
    words, numbers = words_and_numbers(printed)
    quoted_words, quoted_numbers = words_and_numbers(quoted)
    assert words == quoted_words, output
    # Rounding on other hardware trains a slightly different model.
    assert numbers == pytest.approx(quoted_numbers, rel=0.05, abs=0.005), output


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
