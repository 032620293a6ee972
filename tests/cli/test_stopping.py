"""A signal at each awkward place, which a timed one would reach only now and then."""

import sys
from textwrap import dedent

import pytest

from support import finish, start

COMMAND = """
import runpy, signal, time
from carscope.cli import cache

def interrupt():
    signal.raise_signal(signal.{signal})

def main(arguments):
    try:
{body}
        time.sleep(30)
        print("went on")
    finally:
        time.sleep(0.6)
        print("cleaned up")

cache.main = main
runpy.run_module("carscope", run_name="__main__")
"""
PLACES = {
    "in generated code": "exec('interrupt()')",
    "in a finaliser": "type('Lock', (), {'__del__': lambda self: interrupt()})()",
    "swallowed": """
        try: interrupt()
        except BaseException: pass
    """,
    "turned into another error": """
        try: interrupt()
        except BaseException as error: failure = ImportError(repr(error))
        raise failure
    """,
}


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("place", PLACES)
def test_a_stop_cleans_up_and_exits_with_130(place, name, tmp_path):
    body = "\n".join(" " * 8 + line for line in dedent(PLACES[place]).splitlines())
    (tmp_path / "command.py").write_text(COMMAND.format(signal=name, body=body))
    command = [sys.executable, "-m", "command"]
    done = finish(start(tmp_path, "cache", "info", command=command, cwd=tmp_path), status=130)
    assert done.stdout == "cleaned up\n"
    assert done.stderr == "Stopped. Repeat the command to continue where it left off.\n"
