"""``carscope run``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from carscope import environment, progress
from carscope.cli import overrides
from carscope.cli.running import conclude, run_once
from carscope.cli.terminal import terminal
from carscope.errors import InputError
from carscope.home import home
from carscope.request import Request
from carscope.storage import output_folder


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    folder = home()
    with terminal() as display, progress.shown_on(display):
        request = requested(arguments.case, arguments, folder)[0]
        out = arguments.out or Path("out", request.case)
        output_folder.check_usable(out)
        asked = request.case, request.studies, request.params, request.sources
        manifest = run_once(asked, "carscope.flows.case:run_case", [request], folder, out)
    conclude(manifest, out)


def requested(case: str, arguments: Namespace, folder: Path) -> tuple[Request, dict[str, Any]]:
    """With the parameters that were chosen, by their dotted keys."""
    chosen = overrides.from_file(arguments.params) if arguments.params else {}
    if arguments.profile is not None:
        chosen["profile"] = arguments.profile
    assigned = overrides.from_assignments(arguments.set)
    request = Request.checked(case, arguments.study, chosen | assigned, arguments.data, folder)
    for key in assigned.keys() - request.parameters().keys():
        raise InputError(f"{key} is not a parameter of the case {request.case}. Remove it.")
    return request, chosen | assigned
