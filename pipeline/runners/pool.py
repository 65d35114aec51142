"""Serves Beam's pool of Python workers for Flink, on loopback only.

Beam's own server listens on every interface, and runs the code of whoever calls it.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from lengthwise.pipeline import internals


@contextmanager
def pool(port: int = 0, *, processes: bool = False) -> Iterator[str]:
    """Yields the pool's address. Its workers are threads of this process, unless `processes`."""
    servicer = BeamFnExternalWorkerPoolServicer(
        processes, state_cache_size=internals.STATE_CACHE_BYTES
    )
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
