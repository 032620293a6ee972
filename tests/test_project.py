import re
import subprocess
import sys
import tomllib

from ruamel.yaml import YAML

import carscope
from carscope.discovery import members
from carscope.params import AUDIT_KEYS, KEYS
from support import ROOT


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [path.parent.relative_to(ROOT / "src") for path in (ROOT / "src").rglob("*.py")]
    found = {".".join(folder.parts) for folder in folders}
    assert set(listed) == found | {"carscope.flows", "carscope.tasks"}


def test_every_public_name_loads_and_is_documented():
    manual = (ROOT / "docs/library.md").read_text()
    for name in carscope.__all__:
        assert getattr(carscope, name).__doc__
        assert name in manual


def test_every_parameter_is_documented():
    manual = (ROOT / "docs/running.md").read_text() + (ROOT / "docs/cases.md").read_text()
    assert [key for key in {*KEYS, *AUDIT_KEYS} if f"`{key}`" not in manual] == []


def test_every_case_is_a_dvc_stage_and_every_case_and_study_is_documented():
    stages = [YAML().load(ROOT / name)["stages"] for name in ("dvc.yaml", "pipelines/dvc.yaml")]
    assert set(members("carscope.cases")) <= {name for own in stages for name in own}
    for kind in ("cases", "studies"):
        manual = (ROOT / f"docs/{kind}.md").read_text()
        assert [name for name in members(f"carscope.{kind}") if f"`{name}`" not in manual] == []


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
