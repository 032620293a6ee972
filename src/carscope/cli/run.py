"""``carscope run``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from carscope.cli import overrides
from carscope.cli.running import conclude, run_once
from carscope.config.environment import home
from carscope.errors import InputError
from carscope.paper.request import Request
from carscope.storage import output_folder
from carscope.tracking.provenance import commit_of
from carscope.util import progress
from carscope.util.terminal import terminal


def main(arguments: Namespace) -> None:
    folder = home()
    with terminal() as display, progress.shown_on(display):
        request = requested(arguments.case, arguments, folder)[0]
        out = arguments.out or Path("out", request.case)
        output_folder.check_usable(out)
        output_folder.check_no_clash(out, request.studies, trains=True)
        asked = request.case, request.studies, request.params, request.sources
        manifest = run_once(asked, lambda: _plan(request), commit_of(Path()), folder, out)
    conclude(manifest, out)


def _plan(request: Request) -> tuple[Any, str]:
    from carscope.flows.case_plan import CasePlan
    from carscope.pytorch.devices import choose_device

    return CasePlan(request), choose_device(request.params.device)


def requested(case: str, arguments: Namespace, folder: Path) -> tuple[Request, dict[str, Any]]:
    """Return the request, and the parameters that the user set, by their dotted keys."""
    chosen = overrides.from_file(arguments.params) if arguments.params else {}
    if arguments.profile is not None:
        chosen["profile"] = arguments.profile
    assigned = overrides.from_assignments(arguments.set)
    request = Request.checked(case, arguments.study, chosen | assigned, arguments.data, folder)
    for key in assigned.keys() - request.parameters().keys():
        raise InputError(f"{key} is not a parameter of the case {request.case}. Remove it.")
    return request, chosen | assigned
