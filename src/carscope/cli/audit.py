"""``carscope audit``, ``carscope scan`` and ``carscope repair``."""

import time
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from carscope.cli import overrides
from carscope.cli.running import conclude, run_once
from carscope.config.environment import home
from carscope.config.params import AUDIT_KEYS, Action
from carscope.specs.paths import SpecFolder, plain
from carscope.specs.schema import Spec, read_spec
from carscope.storage import output_folder
from carscope.tracking.provenance import commit_of
from carscope.util import progress
from carscope.util.file_reads import recording
from carscope.util.names import escape
from carscope.util.terminal import terminal

if TYPE_CHECKING:
    from carscope.flows.model_plan import ModelPlan


def main(arguments: Namespace) -> None:
    path, action = arguments.spec, Action(arguments.command)
    out = arguments.out or Path("out", escape(plain(path.stem)) + ending(action))
    conclude(run_spec(path, action, getattr(arguments, "study", []), arguments.set, out), out)


def run_spec(
    path: Path, action: Action, studies: list[str], assignments: list[str], out: Path
) -> dict[str, Any]:
    """Returns the manifest."""
    spec, chosen = read_spec(path), overrides.from_assignments(assignments, AUDIT_KEYS)
    output_folder.check_usable(out)
    with terminal() as display, progress.shown_on(display), recording(path.parent):
        started = time.perf_counter()
        display.start("read the model and data")
        from carscope.flows.spec_plan import plan_from_spec

        command = command_of(path, action, studies, assignments)
        plan, device = plan_from_spec(spec, path, chosen, studies, command, action=action)
        display.finish("read the model and data", "done", time.perf_counter() - started)
        _require_input_kept(spec, path, plan, out)
        output_folder.check_no_clash(out, plan.studies, trains=False)
        return run_once(
            plan.fingerprint(), lambda: (plan, device), commit_of(path.parent), home(), out
        )


def _require_input_kept(spec: Spec, path: Path, plan: "ModelPlan", out: Path) -> None:
    """By the model's path, or by the files that a factory read."""
    earlier, model = output_folder.earlier_files(out), spec.model.stored_at
    named = SpecFolder(path.absolute().parent).path(model).resolve()
    for name in earlier.keys() & {
        "model/weights.safetensors",
        "model/model.skops",
        "weights.safetensors",
    }:
        is_named = model and (out / name).resolve().is_relative_to(named)
        if is_named or earlier[name] in plan.files_read:
            raise output_folder.holds_input(out)


def ending(action: Action) -> str:
    """Of the default name of a spec's output folder or deployment."""
    return "" if action is Action.AUDIT else f"-{action}"


def command_of(path: Path, action: Action, studies: list[str], assignments: list[str]) -> list[str]:
    command = ["carscope", action.value, plain(path.name)]
    for flag, values in {"--study": studies, "--set": assignments}.items():
        command += [word for value in values for word in (flag, value)]
    return command
