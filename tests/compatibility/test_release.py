"""Programs written for a release keep working, and what it stored still opens."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from forking import forked_python

from support import environment

PROGRAM = Path(__file__).with_name("program_151249a.py")
# Runs a program so that the commands which it starts are forks too.
FORKING = """
import runpy, sys
_, sys.executable, *sys.argv = sys.argv
runpy.run_path(sys.argv[0], run_name="__main__")
"""
SURFACE = """
import inspect, json, carscope
from carscope.cli.main import build_parser

def flags(parser, path):
    for action in parser._actions:
        yield from (f"{path} {flag}" for flag in action.option_strings)
        for name, command in (action.choices.items() if isinstance(action.choices, dict) else ()):
            yield from flags(command, f"{path} {name}")

owners = {name: getattr(carscope, name) for name in carscope.__all__ if name != "CarscopeError"}
result = inspect.signature(carscope.load, eval_str=True).return_annotation
for owner in (result, carscope.CAR):
    members = {n: f for n, f in vars(owner).items() if not n.startswith(("_", "set_"))}
    owners |= {n: f for n, f in members.items() if inspect.isfunction(f)}
arguments = {n: list(inspect.signature(f).parameters) for n, f in owners.items() if callable(f)}
print(json.dumps([arguments, list(flags(build_parser(), ""))]))
"""


def python(*words, folder, **variables):
    command = [forked_python(), *map(str, words)]
    done = subprocess.run(
        command, cwd=folder, env=environment(folder, **variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_frozen_program_uses_the_releases_whole_surface(release, tmp_path):
    arguments, flags = json.loads(python("-c", SURFACE, folder=tmp_path, PYTHONPATH=release))
    names = {*arguments, *(name for taken in arguments.values() for name in taken)} - {"self"}
    names |= {word for flag in flags for word in flag.split()} - {"-h", "--help"}
    assert len(names) > 80
    assert names <= set(re.findall(r"[\w-]+", PROGRAM.read_text()))

    now, flags_now = json.loads(python("-c", SURFACE, folder=tmp_path))
    assert set(flags) <= set(flags_now)
    assert {name: now[name][: len(taken)] for name, taken in arguments.items()} == arguments


@pytest.mark.slow
def test_the_frozen_program_runs_and_keeps_its_keys_metrics_and_columns(release, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    program = "-c", FORKING, forked_python(), PROGRAM
    for folder, variables in {old: {"PYTHONPATH": release}, new: {}}.items():
        folder.mkdir()
        python(*program, "store", folder=folder, **variables)
    python(*program, "open", folder=old)

    def names(out):
        manifest = json.loads((out / "manifest.json").read_text())
        headers = {p.name: p.read_text().partition("\n")[0] for p in out.glob("tables/*")}
        columns = {(table, name) for table, line in headers.items() for name in line.split(",")}
        return {
            *manifest,
            *manifest["parameters"],
            *json.loads((out / "metrics.json").read_text()),
            *columns,
        }

    for out in ("python", "spec", "case"):
        assert names(old / out) <= names(new / out)
