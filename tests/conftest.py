import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import missing, skip_if_offline, write_files

# Cloud clients must never look for a metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("PYTHONUNBUFFERED", None)  # It would hide output that is never flushed.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
gc.set_threshold(100_000, 50, 100)  # As the command does: TensorFlow makes collections slow.


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("LENGTHWISE_TEST_SLOW"):
        pytest.skip("it is slow: set LENGTHWISE_TEST_SLOW=1")
    if item.get_closest_marker("downloads"):
        skip_if_offline()


@pytest.fixture(scope="session")
def provided():
    """The value of a variable that `.ci/services` sets."""
    return lambda name: os.environ.get(name) or missing(f"{name} is unset: source .ci/services")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """`built({name: content}, **spec)` gives a dataset's folder, built once for equal arguments.

    All the files are inputs, unless `inputs` or `parallel` is given. `{dir}` in an option stands
    for their folder.
    """
    from lengthwise.pipeline import Spec, build

    cache = {}

    def make(files, **options):
        key = repr((files, sorted(options.items())))
        if key not in cache:
            folder = tmp_path_factory.mktemp("built")
            write_files(folder / "in", files)
            options = json.loads(json.dumps(options).replace("{dir}", str(folder / "in")))
            if "parallel" not in options:
                options.setdefault("inputs", [folder / "in"])
            build(Spec(output=folder / "out", **options))
            cache[key] = str(folder / "out")
        return cache[key]

    return make


@pytest.fixture(scope="session")
def lengthwise():
    """Runs the installed command with its output piped, and checks its exit status."""

    def run(*args, status=0, **options):
        command = [Path(sys.executable).with_name("lengthwise"), *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        missing("the public data in ../shared is absent")
    return folder
