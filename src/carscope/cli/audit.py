"""``carscope audit``."""

import time
from argparse import Namespace
from pathlib import Path

from carscope import environment, progress
from carscope.cli import overrides
from carscope.cli.running import run_once
from carscope.cli.summary import print_summary
from carscope.cli.terminal import terminal
from carscope.home import home
from carscope.names import escape
from carscope.params import AUDIT_KEYS
from carscope.specs.places import plain
from carscope.specs.schema import read_spec
from carscope.storage import output_folder


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    path, folder = arguments.spec, home()
    spec, chosen = read_spec(path), overrides.from_assignments(arguments.set, AUDIT_KEYS)
    name = spec.name or plain(path.stem)
    out = arguments.out or Path("out", escape(plain(path.stem)))
    output_folder.check_usable(out)
    command = ["carscope", "audit", plain(path.name)]
    for flag, values in {"--study": arguments.study, "--set": arguments.set}.items():
        command += [word for value in values for word in (flag, value)]
    with terminal() as display, progress.shown_on(display):
        started = time.perf_counter()
        display.start("read the model and data")
        from carscope.flows.own_model import Order
        from carscope.specs.build import plan

        planned = plan(spec, path, chosen, arguments.study)
        order = Order(planned.audit, name, planned.studies, command)
        display.finish("read the model and data", "done", time.perf_counter() - started)
        flow = "carscope.flows.audit:run_audit"
        manifest, metrics = run_once(
            order.fingerprint(), flow, [order, planned.device], folder, out
        )
    print_summary(manifest, metrics, out)
