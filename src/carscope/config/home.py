"""The folder that holds the store, downloads and the embedded databases."""

import os
from contextlib import suppress
from pathlib import Path

from carscope.util.files import require_writable


def home() -> Path:
    folder = Path(os.environ.get("CARSCOPE_HOME") or "~/.carscope").expanduser().resolve()
    with suppress(OSError):  # the next line says why
        folder.mkdir(mode=0o700, parents=True)  # or other users could read what passwords guard
    require_writable(folder, "working folder", "Set CARSCOPE_HOME to a folder that you can write.")
    return folder
