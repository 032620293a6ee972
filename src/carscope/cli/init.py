"""``carscope init``."""

import shlex
from argparse import Namespace

from carscope.errors import InputError
from carscope.specs.starter import starter_files
from carscope.util.files import require_writable, write_atomically


def main(arguments: Namespace) -> None:
    folder, files = arguments.folder, starter_files()
    require_writable(folder, "folder", "Name another.")
    for path in (folder / name for name in files):
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists already. Move it, or name another folder.")
    for name, content in files.items():
        write_atomically(folder / name, content)
    spec = folder / "audit.yaml"
    print(f"Wrote {spec}, and a model and table for it in {folder / 'starter'}.")
    print(f"Try it, then point it at your own: carscope audit {shlex.quote(str(spec))}")
