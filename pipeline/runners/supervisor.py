"""This script runs a program so that it ends with the launcher, even if that is killed outright."""

import os
import signal
import sys
import time
from collections.abc import Sequence


def supervised(command: Sequence[object]) -> list[str]:
    """Returns a command for this process to start in place of `command`.

    The program keeps the id of the process that was started, so signals reach it as usual.
    """
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), *map(str, command)]


def _watch(launcher: int, program: int) -> None:
    """Runs in a child of the program, until the program or the launcher has ended."""
    while os.getppid() == program:
        try:
            os.kill(launcher, 0)
        except OSError:
            os.kill(program, signal.SIGTERM)
            return
        time.sleep(0.5)


if __name__ == "__main__":
    _program = os.getpid()
    if os.fork():
        os.execvp(sys.argv[2], sys.argv[2:])
    _watch(int(sys.argv[1]), _program)
