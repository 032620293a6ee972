"""Editing carscope's code recomputes what runs that code, and nothing else."""

import json
import shutil
import subprocess

import pytest
from forking import forked_python

from carscope.storage.code_digest import code_digest
from support import ROOT, computed, environment, run_small

MODULES = {
    "train": "carscope.tasks.train",
    "network": "carscope.paper.cases.digits.network",
    "fit": "carscope.tasks.fit",
    "significance": "carscope.studies.significance",
}


@pytest.fixture
def package(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__", "flows", "tasks")
    folder = shutil.copytree(ROOT / "src/carscope", tmp_path / "copy/carscope", ignore=ignore)
    for name in ("flows", "tasks"):
        shutil.copytree(ROOT / name, folder / name, ignore=ignore)
    return folder


def output_of(program, package):
    variables = environment(package.parent, PYTHONPATH=str(package.parent))
    return subprocess.check_output([forked_python(), "-c", program], env=variables)


def digests(package):
    program = (
        "import json; from carscope.storage.code_digest import code_digest\n"
        f"print(json.dumps({{name: code_digest(module) for name, module in {MODULES}.items()}}))"
    )
    return json.loads(output_of(program, package))


@pytest.mark.parametrize(
    ("file", "addition", "changed"),
    [
        ("paper/training.py", "X = 1", {"train"}),
        ("paper/training.py", '# a comment\n"""and a docstring"""', set()),
        ("paper/cases/digits/network.py", "X = 1", {"network"}),
        ("probes/fast/gram.py", "X = 1", {"fit", "significance"}),
        ("probes/permutation.py", "X = 1", {"significance"}),
        ("util/terminal.py", "X = 1", set()),
    ],
)
def test_what_an_edit_reaches(package, file, addition, changed):
    before = {name: code_digest(module) for name, module in MODULES.items()}
    (package / file).write_text(f"{(package / file).read_text()}\n{addition}\n")
    assert {name for name, digest in digests(package).items() if digest != before[name]} == changed


def test_editing_a_plot_redraws_only_the_report(first, package, warm_home, prefect_url, tmp_path):
    section = package / "report/sections/accuracy.py"
    section.write_text(section.read_text().replace("Accuracy by layer", "A new title"))
    out = tmp_path / "out"
    run_small(warm_home, out, PYTHONPATH=str(package.parent), PREFECT_API_URL=prefect_url)
    assert computed(out) == ["report"]
    assert "A new title" in (out / "report.html").read_text()


def test_the_reports_key_covers_what_its_sections_import(package):
    program = (
        "from carscope.storage.keys import key_of\n"
        "from carscope.tasks.report import drawing_code\n"
        "print(key_of(drawing_code()))"
    )
    before = output_of(program, package)
    with (package / "util/names.py").open("a") as source:
        source.write("\nX = 1\n")
    assert output_of(program, package) != before
