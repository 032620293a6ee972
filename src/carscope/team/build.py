"""Identifying the installed carscope. Workers must agree on it, or their keys would differ."""

import sys

from carscope import __version__
from carscope.storage.code_digest import LIBRARIES, source_digest, version


def this_build() -> str:
    """Read from the disk, so it changes if carscope is upgraded under a running process."""
    return f"{__version__}+{source_digest()[:12]}"


def libraries() -> dict[str, str]:
    found = {name: version(name).partition("+")[0] for name in LIBRARIES.values()}
    return found | {"Python": "{}.{}".format(*sys.version_info)}
