"""Estimates a build's speed-up on many cores from one run on a single core.

python benchmarks/cores.py BUILD_ARGUMENTS...

The job is dealt out to 64 workers, whose bundles run one at a time and are timed. With more cores a
stage takes as long as its slowest worker; all else, and the start of a worker's process, is serial.
It leaves out what cores share: the disk, the caches and the bandwidth of memory.
"""

import os
import subprocess
import sys
import threading
import time
from collections import defaultdict

WORKERS = 64

if __name__ == "__main__":
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    start = time.perf_counter()
    imports = "import lengthwise.pipeline.dag, os; os._exit(0)"
    subprocess.run([sys.executable, "-P", "-c", imports], check=True, capture_output=True)
    process_start, start = time.perf_counter() - start, time.perf_counter()

    from apache_beam.runners.portability.fn_api_runner import fn_runner

    from lengthwise.launch import cli
    from lengthwise.pipeline.runners import processes

    processes.BYTES_FOR_PROCESSES = sys.maxsize
    real, turn = fn_runner.BundleManager.process_bundle, threading.Lock()
    stages: dict[str, list[float]] = defaultdict(list)

    def timed(self, inputs, *args, **options):
        with turn:
            before = time.perf_counter()
            result = real(self, inputs, *args, **options)
            if any(map(len, inputs.values())):  # Workers with no input answer at the same time.
                stages[self.bundle_context_manager.stage.name].append(time.perf_counter() - before)
            return result

    fn_runner.BundleManager.process_bundle = timed
    if status := cli.run(["build", *sys.argv[1:], f"--workers={WORKERS}"]):
        sys.exit(status)
    total = time.perf_counter() - start
    outside = total - sum(map(sum, stages.values())) + process_start

    def seconds(cores: int) -> float:
        """Keys are dealt in turn, so one of 16 workers has the shares of every 16th of 64."""
        slowest = (max(sum(s[n::cores]) for n in range(cores)) for s in stages.values())
        return outside + sum(slowest)

    serial = outside + sum(times[0] for times in stages.values() if len(times) == 1)
    print(f"\nOne core: {total:.0f} s. Serial: {serial:.1f} s, or {serial / total:.1%}.")
    for count in (2, 16, WORKERS):
        print(f"{count} cores: {seconds(count):.1f} s, {total / seconds(count):.1f} times as fast")
    for name, times in sorted(stages.items(), key=lambda stage: -max(stage[1]))[:8]:
        print(f"{sum(times):7.1f} s in all, {max(times):5.1f} s at most: {name[-70:]}")
    os._exit(0)
