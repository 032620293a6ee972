"""``carscope audit``."""

import time
from argparse import Namespace
from pathlib import Path

from carscope.cli import overrides
from carscope.cli.running import conclude, run_once
from carscope.cli.terminal import terminal
from carscope.config import environment
from carscope.config.home import home
from carscope.config.params import AUDIT_KEYS
from carscope.specs.paths import plain
from carscope.specs.schema import read_spec
from carscope.storage import output_folder
from carscope.tracking.provenance import commit_of
from carscope.util import progress
from carscope.util.names import escape


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    path, folder = arguments.spec, home()
    spec, chosen = read_spec(path), overrides.from_assignments(arguments.set, AUDIT_KEYS)
    out = arguments.out or Path("out", escape(plain(path.stem)))
    output_folder.check_usable(out)
    with terminal() as display, progress.shown_on(display):
        started = time.perf_counter()
        display.start("read the model and data")
        from carscope.flows.spec_plan import plan_from_spec

        plan, device = plan_from_spec(
            spec, path, chosen, arguments.study, command_of(path, arguments)
        )
        display.finish("read the model and data", "done", time.perf_counter() - started)
        output_folder.check_no_clash(out, plan.studies, trains=False)
        commit = commit_of(path.parent)
        manifest = run_once(plan.fingerprint(), lambda: (plan, device), commit, folder, out)
    conclude(manifest, out)


def command_of(path: Path, arguments: Namespace) -> list[str]:
    command = ["carscope", "audit", plain(path.name)]
    for flag, values in {"--study": arguments.study, "--set": arguments.set}.items():
        command += [word for value in values for word in (flag, value)]
    return command
