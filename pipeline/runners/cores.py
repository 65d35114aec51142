"""This module decides how a local job uses the machine's cores."""

import os

BYTES_FOR_PROCESSES = 256 << 20
"""Threads share one GIL, but they finish a smaller corpus before Beam's processes have started."""
THREADS = 2
"""A process runs this many workers. They seldom block each other, and share one loaded graph."""


def available() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def needs_processes(workers: int, size: int) -> bool:
    return workers > THREADS and size >= BYTES_FOR_PROCESSES
