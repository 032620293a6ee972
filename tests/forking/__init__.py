"""A stand-in for ``python`` whose processes start with the slow imports already done.

``server.py`` imports the libraries once, and forks a process for each call of ``client.py``. That
process has the caller's arguments, environment, folder, streams and signals.
"""

import atexit
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


@cache
def forked_python():
    """The path of a program that takes ``[-P] -m MODULE``, ``[-P] -c CODE`` or ``[-P] FILE``."""
    if sys.platform != "linux":  # macOS's libraries do not survive a fork
        return sys.executable
    folder = Path(tempfile.mkdtemp(prefix="carscope-forks-"))
    atexit.register(shutil.rmtree, folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", HERE / "server.py", str(listener.fileno())],
            cwd=folder,
            stdin=subprocess.PIPE,  # it stops when this closes
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
    atexit.register(server.communicate)
    client = shlex.join([sys.executable, "-IS", str(HERE / "client.py"), str(folder / "socket")])
    (program := folder / "python").write_text(f'#!/bin/sh\nexec {client} "$@"\n')
    program.chmod(0o700)
    return str(program)
