"""Ask the server for a process, pass signals on to it, and end as it ends."""

import json
import os
import signal
import socket
import sys

_, address, *arguments = sys.argv
with socket.socket(socket.AF_UNIX) as server, server.makefile() as answers:
    server.connect(address)
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(
        json.dumps([arguments, dict(os.environ), os.path.realpath(".")]).encode() + b"\n"
    )
    process = int(answers.readline())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: os.kill(process, number))
    status = int(answers.readline())
if status < 0:
    if -status in (signal.SIGINT, signal.SIGTERM):
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
sys.exit(status)
