"""Finding what a spec needs by building it, and building it again from those files alone."""

import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from carscope.errors import InputError
from carscope.flows.spec_plan import plan_from_spec, with_pinned_model
from carscope.flows.targets import Target
from carscope.specs import unbuilt
from carscope.specs.paths import SpecFolder
from carscope.specs.schema import Spec, read_spec
from carscope.storage.disk import DiskStore
from carscope.team import snapshot
from carscope.team.upload import IGNORE_FILE, Upload
from carscope.util.arrays import Array
from carscope.util.file_reads import absolute, note_named, recording
from carscope.util.files import is_installed
from carscope.util.wording import listed

ADVICE = (
    "Workers get only those files of the spec's folder that it names, or that its code is seen to "
    f"read, and none that {IGNORE_FILE} lists. Put the rest in the folder and list it in "
    "model.files, or use absolute paths that every worker has. Code must find the folder from "
    "__file__, as a worker starts in another."
)


@dataclass(frozen=True)
class Built:
    digests: dict[str, str]
    outputs: Array  # empty unless the model's code is the user's


def needed_files(target: Target, path: Path, home: Path) -> Upload:
    """The files to upload for the spec at ``path``. None has left this machine yet."""
    spec, path = with_pinned_model(read_spec(path)), absolute(path)
    paths, original = SpecFolder(path.parent), None
    with recording(paths.folder) as reads:
        note_named([path])
        if target.gpu_only:
            unbuilt.name_files(spec, paths)
        else:
            original = _build(target, spec, path)
    likely = unbuilt.source_files(spec, paths)
    if target.gpu_only:
        likely |= unbuilt.argument_files(spec, paths)
    upload = Upload(reads, likely)
    if path.name not in upload.files:
        raise InputError(f"{IGNORE_FILE} lists {path.name}, which workers need. Take it out.")
    if original and (fault := _fault_on_a_worker(target, spec, upload, original, home)):
        left_out = f" Left out: {listed(upload.left_out)}." if upload.left_out else ""
        raise InputError(
            f"The spec works here, but would not on a worker. {fault}{left_out} {ADVICE}"
        )
    return upload


def _fault_on_a_worker(
    target: Target, spec: Spec, upload: Upload, original: Built, home: Path
) -> str:
    store = DiskStore(home / "store")  # with no mirror
    with TemporaryDirectory(dir=home) as scratch, chdir(scratch):
        copy = Path(scratch, "files")
        snapshot.restore(store, snapshot.keep(store, upload.files), copy)
        try:
            uploaded = _build(target, spec, copy / target.spec)
        except InputError as error:
            return str(error).replace(str(copy), "the upload")
    if uploaded.digests["examples"] != original.digests["examples"]:
        return "It would not find all of the examples."
    same_weights = uploaded.digests["weights"] == original.digests["weights"]
    if not (same_weights and np.allclose(uploaded.outputs, original.outputs, 1e-4, 1e-5)):
        return "It would build another model."
    return ""


def _build(target: Target, spec: Spec, path: Path) -> Built:
    with recording(path.parent) as reads, _own_imports(path.parent):
        asked = target.settings, target.studies, target.command, "cpu", target.action
        plan = plan_from_spec(spec, path, *asked)[0]
        outputs = np.empty(0)
        if reads.has_user_model:  # it may first read a file at any example
            outputs = plan.audit.model.run(plan.audit.dataset.inputs)[1]
    return Built(plan.about["digests"], outputs)


@contextmanager
def _own_imports(folder: Path) -> Iterator[None]:
    """Forget the modules from ``folder`` afterwards, as they would hide what a copy lacks."""
    search_path, modules = [*sys.path], {*sys.modules}
    try:
        yield
    finally:
        for name in [n for n in {*sys.modules} - modules if _is_from(folder, n)]:
            del sys.modules[name]
        sys.path[:] = search_path


def _is_from(folder: Path, module: str) -> bool:
    """A project may hold a virtual environment, or carscope itself."""
    found_by = getattr(sys.modules[module], "__dict__", {})
    package = getattr(found_by.get("__spec__"), "submodule_search_locations", None) or ()
    place = found_by.get("__file__") or next(iter(package), None)
    if not isinstance(place, str) or is_installed(place) or module.startswith("carscope."):
        return False
    return any(absolute(place).is_relative_to(root) for root in (folder, folder.resolve()))
