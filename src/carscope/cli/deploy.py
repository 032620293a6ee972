"""``carscope deploy``."""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from rich import filesize

from carscope.cli import overrides
from carscope.cli.audit import command_of, ending
from carscope.cli.run import requested
from carscope.config.environment import home
from carscope.config.params import AUDIT_KEYS, PATH_KEYS, Action, collect, resolve_audit
from carscope.errors import InputError
from carscope.flows.targets import Target
from carscope.specs.paths import plain
from carscope.specs.schema import read_spec
from carscope.storage.disk import DiskStore
from carscope.team import snapshot
from carscope.team.build import this_build
from carscope.team.connection import connect, require_settings
from carscope.team.upload import listing
from carscope.tracking.provenance import commit_of
from carscope.util import progress
from carscope.util.discovery import all_cases
from carscope.util.terminal import terminal
from carscope.util.wording import counted

if TYPE_CHECKING:
    from carscope.team.deployments import Options

NEED_DATA = ("cub", "imdb")  # the other cases download or make their own
FLAGS = ("data", "study", "set", "profile", "params", "name", "cron", "interval", "timezone")


def main(arguments: Namespace) -> None:
    require_settings()
    from prefect.client.orchestration import get_client

    from carscope.team import deployments, pools

    options, store = _options(arguments), connect(home())
    with terminal() as display, progress.shown_on(display), store.in_use():
        targets = _targets(arguments, store)
    with get_client(sync_client=True) as client:
        if pools.deployed_build(client) not in (None, this_build()):
            print(f"Workers now need carscope {this_build()}. Any other will stop.")
        pools.register_steps(client, this_build())
        for name, target in targets.items():
            earlier = deployments.find(client, name)
            kept = earlier.parameters["target"] if earlier and not arguments.target else None
            if kept:
                Target(format_version=kept.get("format_version", 1)).require_readable()
            print(
                deployments.register(client, name, kept or target.model_dump(mode="json"), options)
            )
    print(f"To start one now: prefect deployment run carscope/{next(iter(targets))}")


def _options(arguments: Namespace) -> Options:
    from carscope.team.deployments import Options
    from carscope.team.schedules import schedule_from, seconds_in

    schedule = schedule_from(arguments.cron, arguments.interval, arguments.timezone)
    wait = None if arguments.wait is None else seconds_in(arguments.wait, "--wait")
    if (webhook := arguments.webhook) not in (None, "none") and not _is_web_address(webhook):
        raise InputError("--webhook must be an http:// or https:// address, or 'none'.")
    schedules = [schedule] if schedule else [] if arguments.no_schedule else None
    return Options(schedules, wait, "" if webhook == "none" else webhook)


def _is_web_address(text: str) -> bool:
    try:
        return urlsplit(text).scheme in ("http", "https") and bool(urlsplit(text).hostname)
    except ValueError:
        return False


def _targets(arguments: Namespace, store: DiskStore) -> dict[str, Target]:
    path = Path(arguments.target or "").expanduser()
    is_spec = arguments.target not in all_cases() and (path.suffix or path.is_file())
    if arguments.action and (arguments.study or not is_spec):
        raise InputError(f"--{arguments.action} takes a spec, and no --study.")
    if arguments.gpu_only and not is_spec:
        raise InputError("--gpu-only takes a spec.")
    if arguments.target is None:
        _refuse(
            arguments, FLAGS, "needs a case or a spec. Name one, as in 'carscope deploy digits'"
        )
        return {n: Target(case=n) for n in all_cases() if n not in NEED_DATA}
    if arguments.name is not None and _as_name(arguments.name) != arguments.name:
        raise InputError("--name takes letters, digits, '.', '_' and '-'. Choose another.")
    name, target = _spec(path, arguments, store) if is_spec else _case(arguments, store)
    return {arguments.name or _as_name(name): target}


def _case(arguments: Namespace, store: DiskStore) -> tuple[str, Target]:
    request, chosen = requested(arguments.target, arguments, home())
    _require_auto(request.params.device)
    is_local = arguments.data or chosen.keys() & PATH_KEYS
    files = ""
    if is_local:
        raw = snapshot.source_files(request.sources)
        shown = {name.split("/", 2)[2]: path for name, path in raw.items()}
        files = _upload(store, raw, listing(shown, {}))
    asked = {"studies": arguments.study, "settings": chosen, "commit": commit_of(Path())}
    return request.case, Target(case=request.case, files=files, **asked)


def _spec(path: Path, arguments: Namespace, store: DiskStore) -> tuple[str, Target]:
    from carscope.flows.rehearsal import needed_files

    _refuse(arguments, ("data", "profile", "params"), "is for cases. Use the spec's keys or --set")
    spec, folder = read_spec(path), path.absolute().parent
    action = Action(arguments.action or "audit")
    target = Target(
        spec=path.name,
        action=action,
        gpu_only=arguments.gpu_only,
        studies=arguments.study,
        settings=overrides.from_assignments(arguments.set, AUDIT_KEYS),
        command=command_of(path, action, arguments.study, arguments.set),
        commit=commit_of(folder),
    )
    chosen = collect(spec.params, AUDIT_KEYS, f" in {path}") | target.settings
    _require_auto(resolve_audit(chosen).device)
    upload = needed_files(target, path, home())
    target.files = _upload(store, upload.files, upload.lines())
    if target.gpu_only:
        progress.display().note(
            "The model is not built here, so list in model.files any other file that your code "
            "reads, and run the deployment once to try it."
        )
    return (spec.name or plain(path.stem)) + ending(action), target


def _upload(store: DiskStore, files: dict[str, Path], lines: list[str]) -> str:
    size = filesize.decimal(sum(path.stat().st_size for path in files.values()))
    for line in (f"Putting {counted(len(files), 'file')} ({size}) in the store:", *lines):
        progress.display().note(line)
    return snapshot.keep(store, files)


def _refuse(arguments: Namespace, flags: tuple[str, ...], reason: str) -> None:
    for flag in flags:
        if getattr(arguments, flag):
            raise InputError(f"--{flag} {reason}.")


def _require_auto(device: str) -> None:
    if device != "auto":
        raise InputError("In a deployment, each worker has its own device. Remove that parameter.")


def _as_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:80] or "audit"
