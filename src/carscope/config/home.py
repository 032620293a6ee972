"""The folder that holds the store, downloads and the embedded databases."""

import os
from pathlib import Path

from carscope.util.files import require_writable


def home() -> Path:
    folder = Path(os.environ.get("CARSCOPE_HOME") or "~/.carscope").expanduser().resolve()
    require_writable(folder, "working folder", "Set CARSCOPE_HOME to a folder that you can write.")
    return folder
