"""``carscope deploy``."""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from carscope.cli import overrides
from carscope.cli.audit import command_of, ending
from carscope.cli.run import requested
from carscope.config import environment
from carscope.config.home import home
from carscope.config.params import AUDIT_KEYS, PATH_KEYS, Action, collect, resolve_audit
from carscope.errors import InputError
from carscope.specs.paths import SpecFolder, plain
from carscope.specs.schema import Spec, read_spec
from carscope.storage.disk import DiskStore
from carscope.team import snapshot
from carscope.team.build import this_build
from carscope.team.connection import connect, require_settings
from carscope.tracking.provenance import commit_of
from carscope.util import progress
from carscope.util.discovery import all_cases
from carscope.util.terminal import terminal
from carscope.util.wording import counted, size_of

if TYPE_CHECKING:
    from carscope.flows.targets import Target
    from carscope.team.deployments import Options

NEED_DATA = ("cub", "imdb")  # the other cases download or make their own
FLAGS = ("data", "study", "set", "profile", "params", "name", "cron", "interval", "timezone")


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    require_settings()
    from prefect.client.orchestration import get_client

    from carscope.flows.targets import Target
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
    from carscope.flows.targets import Target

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
    from carscope.flows.targets import Target

    request, chosen = requested(arguments.target, arguments, home())
    _require_auto(request.params.device)
    is_local = arguments.data or chosen.keys() & PATH_KEYS
    files = _upload(store, snapshot.source_files(request.sources)) if is_local else ""
    asked = {"studies": arguments.study, "settings": chosen, "commit": commit_of(Path())}
    return request.case, Target(case=request.case, files=files, **asked)


def _spec(path: Path, arguments: Namespace, store: DiskStore) -> tuple[str, Target]:
    from carscope.flows.targets import Target

    _refuse(arguments, ("data", "profile", "params"), "is for cases. Use the spec's keys or --set")
    spec, folder = read_spec(path), path.absolute().parent
    named = [*(g.baseline for g in spec.gates), *(c.scan for c in spec.concepts.values())]
    baselines = [SpecFolder(folder).path(name).resolve() for name in named if name]
    action = Action(arguments.action or "audit")
    target = Target(
        spec=path.name,
        action=action,
        gpu_only=arguments.gpu_only,
        files=_upload(store, snapshot.project_files(folder, baselines, home())),
        studies=arguments.study,
        settings=overrides.from_assignments(arguments.set, AUDIT_KEYS),
        command=command_of(path, action, arguments.study, arguments.set),
        commit=commit_of(folder),
    )
    chosen = collect(spec.params, AUDIT_KEYS, f" in {path}") | target.settings
    _require_auto(resolve_audit(chosen).device)
    if target.gpu_only:
        progress.display().note(
            "The model is not built here, so run the deployment once to try it."
        )
    else:
        _try_upload(target, spec, path, store)
    return (spec.name or plain(path.stem)) + ending(action), target


def _try_upload(target: Target, spec: Spec, path: Path, store: DiskStore) -> None:
    """Build the spec from the upload, so that faults show before it is scheduled."""
    from carscope.flows.spec_plan import plan_from_spec

    advice = (
        "Workers get only the spec's folder, without dot files or what .prefectignore lists. Move "
        "or link the rest into it, or use absolute paths that every worker has."
    )
    with TemporaryDirectory(dir=home()) as copy:
        # The copy first, or modules imported from the original would hide what it lacks.
        try:
            uploaded = target.plan(store, Path(copy), "cpu")[0]
        except InputError as error:
            uploaded, failure = None, str(error).replace(copy, "the upload")
        asked = target.settings, target.studies, target.command, "cpu", target.action
        original = plan_from_spec(spec, path, *asked)[0]
    if uploaded is None:
        raise InputError(f"The spec works here, but would not on a worker. {failure} {advice}")
    if uploaded.dataset.digest != original.dataset.digest:
        raise InputError(f"A worker would not find all of the spec's examples. {advice}")


def _upload(store: DiskStore, files: dict[str, Path]) -> str:
    size = size_of(sum(path.stat().st_size for path in files.values()))
    progress.display().note(f"Putting {counted(len(files), 'file')} ({size}) in the store.")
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
