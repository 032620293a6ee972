"""Import the slow libraries, then fork a process for each client until standard input closes."""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
from importlib import import_module

from carscope.config import environment
from carscope.storage.code_digest import code_digest
from carscope.util.discovery import all_sections, all_studies

# Not Prefect, which reads its settings when imported. Nor the libraries of users' models, as a
# model's key lists those that are imported.
LIBRARIES = [
    "captum.attr",
    "matplotlib.backends.backend_agg",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "torch._dynamo",  # it comes with any optimizer
]


def preload():
    environment.set_defaults()
    gc.disable()
    ours = ["carscope.flows.spec_plan", "carscope.flows.case_plan"]
    for module in [*ours, *all_studies().values(), *all_sections().values()]:
        import_module(module)
        code_digest(module)
    for library in LIBRARIES:
        import_module(library)
    import_module("sqlalchemy.orm").configure_mappers()
    assert "prefect" not in sys.modules
    gc.freeze()
    gc.enable()


def next_client(listener):
    """Returns only in a fork, with its client."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return client
        client.close()
    os._exit(0)


def watch(process, client):
    """Tell the client the process's id and its status. If the client dies, kill the process."""
    try:
        client.sendall(b"%d\n" % process)
        select.select([client, os.pidfd_open(process)], [], [])
    finally:
        os.kill(process, signal.SIGKILL)  # it keeps its status if it has ended
    client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))


def adopt(streams, variables, folder):
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    if variables.get("PYTHONPATH") != os.environ.get("PYTHONPATH"):  # another copy of carscope
        sys.path[:0] = variables["PYTHONPATH"].split(os.pathsep)
        for name in [name for name in sys.modules if name.partition(".")[0] == "carscope"]:
            del sys.modules[name]
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()


def run(arguments):
    """As ``python`` does."""
    safe_path = arguments[0] == "-P"
    first, *rest = arguments[safe_path:]
    if not safe_path:
        sys.path.insert(0, os.path.realpath("." if first in ("-m", "-c") else f"{first}/.."))
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")


def leave(status):
    """Skip the teardown of every module, which takes seconds. Other exit functions have run."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status[0])


def main():
    status = [1]
    atexit.register(leave, status)  # first, so that it runs last
    del sys.modules["__main__"].__file__  # or a model's key would cover this file
    preload()
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        client = next_client(listener)
    with client, client.makefile() as request:
        streams = socket.recv_fds(client, 1, 3)[1]
        arguments, variables, folder = json.loads(request.readline())
        if process := os.fork():
            try:
                watch(process, client)
            finally:
                os._exit(0)
    adopt(streams, variables, folder)
    try:
        run(arguments)
        status[0] = 0
    except SystemExit as ending:
        status[0] = 1 if isinstance(ending.code, str) else ending.code or 0
        raise


main()
