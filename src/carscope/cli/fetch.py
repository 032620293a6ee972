"""``carscope fetch``."""

from argparse import Namespace
from pathlib import Path

from carscope.config.environment import home
from carscope.errors import InputError
from carscope.paper.case import find_case
from carscope.readers.raw_files import SourceFile, SourceFolder
from carscope.util import progress
from carscope.util.files import digest_of, require_writable, write_atomically
from carscope.util.terminal import terminal


def main(arguments: Namespace) -> None:
    case = find_case(arguments.case)
    out = arguments.out or Path("data", arguments.case)
    with terminal() as display, progress.shown_on(display):
        sources = case.locate(arguments.data, home() / "downloads" / arguments.case)
    if not sources:
        raise InputError(f"The data of {arguments.case} cannot be downloaded. Pass it with --data.")
    examples, _ = case.read(sources)
    require_writable(out, "folder", "Choose another with --out.")
    targets: dict[Path, SourceFile] = {}
    for source in (sources[role] for role in sources if role != "weights"):
        files = source.files if isinstance(source, SourceFolder) else {source.path.name: source}
        targets |= {out / name: file for name, file in files.items()}
    for target, source in targets.items():
        if target.exists() and digest_of(target) != source.digest:
            raise InputError(f"{target} exists and differs. Move it, or choose another --out.")
    for target, source in targets.items():
        if not target.exists():
            write_atomically(target, source.read())
    print(f"{out} holds {examples.origin.title or case.title}: {len(examples.labels):,} examples.")
