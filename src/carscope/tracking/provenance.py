"""The git commit that a folder is at."""

import subprocess
from pathlib import Path


def commit_of(folder: Path) -> str:
    """Return the commit, with "-dirty" if a tracked file has changed, or "" without git."""
    words = ["git", "--no-optional-locks", "-C", str(folder)]
    try:
        head, changes = (
            subprocess.check_output([*words, *more], stderr=subprocess.DEVNULL, timeout=20)
            for more in (["rev-parse", "HEAD"], ["status", "--porcelain", "--untracked-files=no"])
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return head.decode().strip() + "-dirty" * bool(changes)
