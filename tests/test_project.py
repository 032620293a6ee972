import ast
import doctest
import re
import subprocess
import sys
import tomllib
from collections import Counter
from importlib import import_module

import pytest
from ruamel.yaml import YAML

import carscope
from carscope.config.params import AUDIT_KEYS, KEYS
from carscope.util.discovery import all_cases, all_studies
from support import ROOT

PACKAGES = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
SOURCE = [path for name in ("src", "flows", "tasks") for path in (ROOT / name).rglob("*.py")]


def test_every_package_is_in_the_wheel():
    folders = [path.parent.relative_to(ROOT / "src") for path in (ROOT / "src").rglob("*.py")]
    found = {".".join(folder.parts) for folder in folders}
    outside = [path.parent for name in ("flows", "tasks") for path in (ROOT / name).rglob("*.py")]
    found |= {".".join(["carscope", *folder.relative_to(ROOT).parts]) for folder in outside}
    assert set(PACKAGES) == found


def test_every_public_name_loads_and_is_documented():
    manual = (ROOT / "docs/library.md").read_text()
    for name in carscope.__all__:
        assert getattr(carscope, name).__doc__
        assert name in manual
    assert all(
        f"`{name}(" in (ROOT / "docs/edits.md").read_text() for name in carscope.edits.__all__
    )


def test_every_parameter_is_documented():
    manual = (ROOT / "docs/running.md").read_text() + (ROOT / "docs/cases.md").read_text()
    assert [key for key in {*KEYS, *AUDIT_KEYS} if f"`{key}`" not in manual] == []


def test_every_case_is_a_dvc_stage_and_every_case_and_study_is_documented():
    stages = [YAML().load(ROOT / name)["stages"] for name in ("dvc.yaml", "pipelines/dvc.yaml")]
    assert set(all_cases()) <= {name for own in stages for name in own}
    for kind, names in {"cases": all_cases(), "studies": all_studies()}.items():
        manual = (ROOT / f"docs/{kind}.md").read_text()
        assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_manuals_python_runs():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    assert blocks
    names = {}
    exec("\n".join(blocks), names)
    assert names["test"].p_value < 0.05
    assert names["saliency"].shape == (10, 64)


def test_the_library_does_not_import_the_services():
    program = (
        "import sys, carscope\n"
        "assert not {'numpy', 'torch', 'sklearn'} & set(sys.modules)\n"
        "[getattr(carscope, name) for name in carscope.__all__]\n"
        "print(sorted({'prefect', 'mlflow', 'dvc'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def require_running_example(named, *, members):
    tests = doctest.DocTestFinder(recurse=members).find(named, globs={})
    results = [doctest.DocTestRunner().run(test) for test in tests]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("name", carscope.__all__)
def test_every_public_name_has_an_example_that_runs(name):
    require_running_example(getattr(carscope, name), members=True)


@pytest.mark.parametrize("name", PACKAGES)
def test_every_package_has_an_example_that_runs(name):
    require_running_example(import_module(name), members=False)


def test_no_variable_has_a_name_that_could_mean_anything():
    vague = [
        f"{path.name}:{node.lineno}"
        for path in SOURCE
        for node in ast.walk(ast.parse(path.read_text()))
        if {getattr(node, field, "") for field in ("id", "arg", "attr")} & {"own", "found"}
    ]
    assert vague == []


def test_the_root_holds_only_public_modules_and_no_class_name_is_used_twice():
    assert {path.stem for path in (ROOT / "src/carscope").glob("*.py")} == {
        "__init__",
        "__main__",
        "errors",
        "version",
    }
    names = Counter(re.findall(r"(?m)^class (\w+)", "".join(path.read_text() for path in SOURCE)))
    assert [name for name, count in names.items() if count > 1] == []
