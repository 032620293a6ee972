"""``carscope audit``."""

import time
from argparse import Namespace
from pathlib import Path

from carscope import environment, progress
from carscope.cli import overrides
from carscope.cli.running import conclude, run_once
from carscope.cli.terminal import terminal
from carscope.home import home
from carscope.names import escape
from carscope.params import AUDIT_KEYS
from carscope.provenance import commit_of
from carscope.specs.places import plain
from carscope.specs.schema import read_spec
from carscope.storage import output_folder


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    path, folder = arguments.spec, home()
    spec, chosen = read_spec(path), overrides.from_assignments(arguments.set, AUDIT_KEYS)
    out = arguments.out or Path("out", escape(plain(path.stem)))
    output_folder.check_usable(out)
    with terminal() as display, progress.shown_on(display):
        started = time.perf_counter()
        display.start("read the model and data")
        from carscope.flows.from_spec import order_from

        order, device = order_from(spec, path, chosen, arguments.study, command_of(path, arguments))
        display.finish("read the model and data", "done", time.perf_counter() - started)
        flow, commit = "carscope.flows.audit:run_audit", commit_of(path.parent)
        manifest = run_once(order.fingerprint(), flow, [order, device, commit], folder, out)
    conclude(manifest, out)


def command_of(path: Path, arguments: Namespace) -> list[str]:
    command = ["carscope", "audit", plain(path.name)]
    for flag, values in {"--study": arguments.study, "--set": arguments.set}.items():
        command += [word for value in values for word in (flag, value)]
    return command
