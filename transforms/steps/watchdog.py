"""A watchdog stops a call of the user's function that takes too much time or memory.

Signals and resource limits belong to a whole process, but a function may run in any thread. So
another thread looks on, and raises an exception in the caller's.
"""

import ctypes
import resource
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from lengthwise.transforms.steps.user_columns import size_of

SECONDS = 15
"""A call may use this much CPU time, and as much again for each MiB of its record."""
BYTES = 1 << 30
"""It may raise the process's peak of memory by this much, and by `_GROWTH` times its record."""
_GROWTH = 32
_INTERVAL = 0.02


class Stopped(BaseException):
    """It is no `Exception`, so that a loop which catches those still ends."""


class Watchdog:
    def __init__(self) -> None:
        self.cause = ""
        """Once it has stopped a call, this clause says why."""
        self._call: tuple[dict[str, Any]] | None = None
        self._done, self._caller = threading.Event(), threading.get_ident()
        self._clock = time.CLOCK_PROCESS_CPUTIME_ID
        if sys.platform == "linux":
            self._clock = time.pthread_getcpuclockid(self._caller)

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def call(self, function: Callable[[dict[str, Any]], Any], record: dict[str, Any]) -> Any:
        """Calls the function with a copy of the record."""
        self._call = (record,)
        try:
            return function(dict(record))
        finally:
            self._call = None

    def _watch(self) -> None:
        watched, start, peak = None, 0.0, 0
        while not self._done.wait(_INTERVAL):
            if (call := self._call) is None:
                continue
            if call is not watched:
                watched, start, peak = call, time.clock_gettime(self._clock), _peak_bytes()
            seconds, grown = time.clock_gettime(self._clock) - start, _peak_bytes() - peak
            if seconds < SECONDS and grown < BYTES:
                continue
            size = size_of(call[0])
            if seconds > (allowed := SECONDS * (1 + size / 2**20)):
                self.cause = f"ran for more than {allowed:.0f} seconds"
            elif grown > (allowed := BYTES + _GROWTH * size):
                self.cause = f"took more than {int(allowed) >> 20:,} MiB of memory"
            if self.cause and self._call is call:
                thread = ctypes.c_ulong(self._caller)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Stopped))


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
