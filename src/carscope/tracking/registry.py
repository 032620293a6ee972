"""Model versions in MLflow's registry: finding the one that an alias names, and tagging it."""

import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from carscope.errors import CarscopeError, InputError
from carscope.tracking.calls import call_mlflow
from carscope.tracking.download import existing_tracking
from carscope.util.names import escape

T = TypeVar("T")
VERSION = re.compile(r"models:/([^/@]+)/(\d+)/?")
MOVING = re.compile(r"models:/([^/@]+)(?:@([^/]+)|/(latest|staging|production|archived))/?", re.I)


def pinned(uri: str) -> str:
    """Resolve an alias to ``models:/NAME/VERSION``, so that moving it cannot split a run in two."""
    if not (match := MOVING.fullmatch(uri)):
        return uri
    name, alias, stage = match.groups()

    def resolve(client: Any) -> str:
        if alias:
            return client.get_model_version_by_alias(name, alias).version
        latest = client.get_latest_versions(name, None if stage.lower() == "latest" else [stage])
        if not latest:
            raise InputError(f"No version is registered as {uri}. Check model.weights.")
        return max((version.version for version in latest), key=int)

    return f"models:/{name}/{_ask(uri, resolve, InputError)}"


def tagged_as(name: str, action: str) -> str:
    """Return the name in a version's tags, which differs for a spec's audit, scan and repair."""
    return name if action == "audit" else f"{name} {action}"


def register(name: str, run_id: str, package: Callable[[Path], None]) -> str:
    """Register the run's model once, with no alias, and return the URI of its version.

    ``package`` writes the model into a folder that does not exist yet.
    """

    def find_or_make(client: Any) -> str:
        versions = client.search_model_versions(f"run_id = '{run_id}'")
        if known := [version for version in versions if version.name == name]:
            return known[0].version
        with tempfile.TemporaryDirectory() as scratch:
            package(folder := Path(scratch, "model"))
            experiment = client.get_run(run_id).info.experiment_id
            model_id = client.create_logged_model(experiment, source_run_id=run_id).model_id
            client.log_model_artifacts(model_id, str(folder))
        logged = client.finalize_logged_model(model_id, "READY")
        try:
            client.create_registered_model(name)
        except Exception as error:
            if getattr(error, "error_code", "") != "RESOURCE_ALREADY_EXISTS":
                raise
        source = logged.artifact_location
        return client.create_model_version(name, source, run_id, model_id=model_id).version

    return f"models:/{name}/{_ask(f'models:/{name}', find_or_make, CarscopeError)}"


def tag_version(uri: str, audit: str, tags: Mapping[str, str]) -> None:
    """Replace this audit's tags on the version, if ``uri`` names one."""
    if not (match := VERSION.fullmatch(uri)):
        return
    wanted = {_prefix(audit) + key: value for key, value in tags.items()}

    def write(client: Any) -> None:
        earlier = client.get_model_version(*match.groups()).tags
        for key, value in wanted.items():
            if earlier.get(key) != value:
                client.set_model_version_tag(*match.groups(), key, value)
        for key in earlier.keys() - wanted.keys():
            if key.startswith(_prefix(audit)):
                client.delete_model_version_tag(*match.groups(), key)

    _ask(uri, write, CarscopeError)


def audited_run(uri: str, audit: str) -> str:
    """Return the run in which this audit last judged that version."""
    match = VERSION.fullmatch(pinned(uri))
    tags = _ask(uri, lambda c: c.get_model_version(*match.groups()).tags) if match else {}
    if not (run := tags.get(f"{_prefix(audit)}run")):
        raise InputError(
            f"No deployed run of {audit!r} has audited {uri}, so it cannot be a baseline yet. Run "
            "the deployment on that version without this gate, or name a runs:/ URI."
        )
    return f"runs:/{run}"


def _prefix(audit: str) -> str:
    return f"carscope/{escape(audit)}/"


def _ask(uri: str, question: Callable[[Any], T], kind: type[CarscopeError] = InputError) -> T:
    tracking = existing_tracking(uri)
    from mlflow import MlflowClient

    return call_mlflow(
        lambda: question(MlflowClient(tracking.uri)),
        lambda reason: kind(
            f"Cannot use {uri} in MLflow at {tracking.uri}: {reason}. Check the URI and "
            "MLFLOW_TRACKING_URI."
        ),
    )
