"""Run a server's own command line until nobody holds its lease.

    python -m carscope.services.host LEASE MODULE [ARGUMENT ...]

The OS drops a lease when its holder dies, so not even ``kill -9`` strands the server.
"""

import gc
import os
import runpy
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from carscope.util.files import locked

GRACE = 3  # seconds


def _stop_when_unused(lease: Path) -> None:
    # Kept until this process ends, so a newcomer waits instead of joining a dying server.
    with locked(lease):
        os.killpg(0, signal.SIGTERM)
        time.sleep(GRACE)
        os.killpg(0, signal.SIGKILL)


def main() -> None:
    if os.getpgrp() != os.getpid():
        raise SystemExit("The host signals its whole process group, so it must lead its own.")
    _, lease, *sys.argv = sys.argv
    gc.set_threshold(100_000)  # by default, collections take seconds of the imports
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # it may be inherited as ignored
    threading.Thread(target=_stop_when_unused, args=[Path(lease)], daemon=True).start()
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except Exception:
        traceback.print_exc()
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
