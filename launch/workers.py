"""Beam's pool of Python workers, listening on loopback only.

Beam's own listens on every interface, and runs the code of whoever calls it. Run this one beside
each Flink task manager, and it starts a process for each worker that is asked for:

    python -m lengthwise.launch.workers 50000
"""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from lengthwise.pipeline import internals

_STATE_CACHE_BYTES = 100 << 20
"""With none, a side input is fetched again for every element."""


@contextmanager
def pool(port: int = 0, *, processes: bool = False) -> Iterator[str]:
    """Gives the pool's address. Its workers are threads of this process, unless `processes`."""
    servicer = BeamFnExternalWorkerPoolServicer(processes, state_cache_size=_STATE_CACHE_BYTES)
    server = grpc.server(ThreadPoolExecutor(), options=[("grpc.so_reuseport", 0)])
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(servicer, server)
    port = server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(1).wait()
        for process in internals.worker_processes(servicer):
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description="Starts Python workers for a Flink task manager.")
    parser.add_argument("port", type=int, help="0 takes a free one; the address is printed")
    port = parser.parse_args().port
    # Beam starts a worker as `python -c`, which must be this Python, blind to the working folder.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.environ["PYTHONSAFEPATH"] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with pool(port, processes=True) as address, suppress(KeyboardInterrupt):
        print(address, flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
