"""``carscope run``."""

from argparse import Namespace
from pathlib import Path

from carscope import environment, progress
from carscope.cli import overrides
from carscope.cli.running import run_once
from carscope.cli.summary import print_summary
from carscope.cli.terminal import terminal
from carscope.errors import InputError
from carscope.home import home
from carscope.request import Request
from carscope.storage import output_folder


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    chosen = overrides.from_file(arguments.params) if arguments.params else {}
    if arguments.profile is not None:
        chosen["profile"] = arguments.profile
    assigned = overrides.from_assignments(arguments.set)
    chosen |= assigned
    folder = home()
    with terminal() as display, progress.shown_on(display):
        request = Request.checked(arguments.case, arguments.study, chosen, arguments.data, folder)
        for key in assigned.keys() - request.parameters().keys():
            raise InputError(f"{key} is not a parameter of the case {request.case}. Remove it.")
        out = arguments.out or Path("out", request.case)
        output_folder.check_usable(out)
        asked = request.case, request.studies, request.params, request.sources
        manifest, metrics = run_once(asked, "carscope.flows.case:run_case", [request], folder, out)
    print_summary(manifest, metrics, out)
