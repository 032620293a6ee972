"""Arguments, error messages and exit statuses."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from carscope.cli.stopping import stoppable
from carscope.config import environment
from carscope.errors import CarscopeError, GateError, InputError
from carscope.util.discovery import all_cases, all_studies
from carscope.version import __version__


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def build_parser() -> Parser:
    # No abbreviations: a flag added later would break scripts that used them.
    parser = Parser(
        prog="carscope",
        description="Find what a model leans on, prove it, and repair it.",
        epilog="Exit status: 0 done, 1 failed, 2 bad input, 3 a gate or a repair did not pass.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"carscope {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    cases, studies = ", ".join(all_cases()), ", ".join(all_studies())
    init = command("init", "write a commented spec that works, to start from")
    init.add_argument("folder", nargs="?", type=_path, default=Path(), metavar="DIR")
    audit = command("audit", "audit your own model, as a spec describes it, and write a report")
    layers = command("layers", "list the layers of a spec's model, with their shapes")
    scan = command("scan", "find what a spec's model leans on, with no concept given")
    repair = command("repair", "make a spec's model stop using its concepts, and check that it has")
    for takes_spec in (audit, layers, scan, repair):
        takes_spec.add_argument("spec", type=_path, metavar="SPEC.yaml")
    for writes, end in ((audit, ""), (scan, "-scan"), (repair, "-repair")):
        writes.add_argument(
            "--out", type=_path, metavar="DIR", help=f"output folder (default: out/SPEC{end})"
        )
    demo = command("demo", "train a model with a shortcut, then find, prove and repair it")
    demo.add_argument("folder", nargs="?", type=_path, default=Path("out/demo"), metavar="DIR")
    run = command("run", "train a built-in case's model, audit it and write a report")
    fetch = command("fetch", "copy or download a case's raw data into a folder, checked")
    for takes_case in (run, fetch):
        takes_case.add_argument(
            "case", nargs="?", default="digits", metavar="CASE", help=f"{cases} (default: digits)"
        )
        takes_case.add_argument(
            "--data", type=_path, metavar="PATH", help="your own copy of the case's raw data"
        )
    deploy = command("deploy", "register a case or a spec with Prefect, to run on workers")
    deploy.add_argument(
        "target", nargs="?", metavar="CASE|SPEC.yaml", help="default: each case that needs no data"
    )
    deploy.add_argument("--data", type=_path, metavar="PATH", help="a case's raw data, to upload")
    for runs_studies in (audit, run, deploy):
        runs_studies.add_argument(
            "--study",
            action="append",
            default=[],
            metavar="NAME",
            help=f"run only this study; repeatable ({studies}; or all)",
        )
    for takes_parameters in (audit, run, deploy, scan, repair):
        takes_parameters.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="one parameter, such as seed=1 or concepts.size=100; repeatable",
        )
    for runs_case in (run, deploy):
        runs_case.add_argument(
            "--profile", metavar="quick|paper", help="how much to compute (default: quick)"
        )
        runs_case.add_argument(
            "--params", type=_path, metavar="FILE", help="a YAML file of parameters"
        )
    run.add_argument("--out", type=_path, metavar="DIR", help="output folder (default: out/CASE)")
    fetch.add_argument("--out", type=_path, metavar="DIR", help="folder (default: data/CASE)")

    action = deploy.add_mutually_exclusive_group()
    for name in ("scan", "repair"):
        action.add_argument(
            f"--{name}",
            action="store_const",
            const=name,
            dest="action",
            help=f"{name} the spec's model",
        )
    deploy.add_argument(
        "--gpu-only", action="store_true", help="build the spec's model only on the gpu pool"
    )
    _schedule_flags(deploy)
    _worker_flags(command("worker", "take deployed work from a pool until Ctrl-C"))

    compare = command("compare", "show what differs between two runs")
    compare.add_argument("runs", nargs=2, metavar="RUN", help="an output folder or MLflow run id")
    compare.add_argument("--all", action="store_true", help="do not stop at 30 rows a list")
    compare.add_argument("--out", type=_path, metavar="DIR", help="also write a page there")

    command("doctor", "check this machine's device, disk, servers, store and workers")
    ui = command("ui", "open the MLflow and Prefect UIs until Ctrl-C")
    ui.add_argument("--no-browser", action="store_true", help="only print their addresses")

    cache = command("cache", "show or free the disk that cached results use")
    actions = cache.add_subparsers(dest="action", required=True, metavar="info|prune")
    actions.add_parser("info", help="show the store's location and size")
    prune = actions.add_parser("prune", help="delete results not used lately", allow_abbrev=False)
    prune.add_argument(
        "--days", type=float, default=30, help="unused for this long (default: 30; 0 for all)"
    )
    prune.add_argument("--shared", action="store_true", help="prune CARSCOPE_STORE instead")
    return parser


def _schedule_flags(deploy: argparse.ArgumentParser) -> None:
    deploy.add_argument("--name", help="the deployment's name (default: the case's or the spec's)")
    when = deploy.add_mutually_exclusive_group()
    when.add_argument("--cron", metavar="'0 2 * * *'", help="run on this schedule")
    when.add_argument("--interval", metavar="TIME", help="run this often, such as 30m, 6h or 1d")
    when.add_argument("--no-schedule", action="store_true", help="remove the schedule")
    deploy.add_argument("--timezone", metavar="ZONE", help="such as Europe/Paris (default: UTC)")
    deploy.add_argument(
        "--wait", metavar="TIME", help="for a missing worker or server (default: 30m)"
    )
    deploy.add_argument("--webhook", metavar="URL", help="post failed runs here; 'none' to stop")


def _worker_flags(worker: argparse.ArgumentParser) -> None:
    worker.add_argument("--pool", required=True, choices=["cpu", "gpu"])
    worker.add_argument("--name", help="as Prefect shows it (default: the host's and the pool's)")
    worker.add_argument("--limit", type=int, default=1, help="steps at a time (default: 1)")
    worker.add_argument(
        "--allow-cpu", action="store_true", help="serve the gpu pool even if there is no GPU"
    )


def main(argv: Sequence[str] | None = None) -> int:
    try:
        parser = build_parser()
        arguments = parser.parse_args(argv)
        if arguments.command is None:
            parser.print_help()
            return 0
        if os.name != "posix":
            raise CarscopeError("The command line needs Linux or macOS. On Windows, use WSL.")
        environment.set_defaults()
        gc.set_threshold(100_000)  # by default, collections take seconds of the imports
        with stoppable():
            module = "audit" if arguments.command in ("scan", "repair") else arguments.command
            import_module(f"carscope.cli.{module}").main(arguments)
    except CarscopeError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 3 if isinstance(error, GateError) else 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:  # as in `carscope run | head -1`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        remedy = "Check the free disk and the permissions there, then repeat the command."
        print(f"Error: {error}. {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Repeat the command to continue where it left off.", file=sys.stderr)
        return 130
    return 0


def _path(text: str) -> Path:
    if not text:  # an unset shell variable must not mean the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises on an unknown user)
