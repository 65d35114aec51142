"""What `.ci/services` provides, and a mock of Cloud Storage."""

import json
import shutil
import uuid
from pathlib import Path

import cloud_storage
import clouds
import pytest


@pytest.fixture(scope="session")
def flink_master(provided):
    return provided("LENGTHWISE_TEST_FLINK")


@pytest.fixture(scope="session")
def installed_python(provided):
    return Path(provided("LENGTHWISE_TEST_PYTHON"))


@pytest.fixture(scope="session")
def tool(provided):
    def find(name):
        return shutil.which(name) or Path(provided("LENGTHWISE_TEST_TOOLS"), name)

    return find


@pytest.fixture(scope="module")
def _cloud_storage():
    with cloud_storage.running() as mock, pytest.MonkeyPatch.context() as patch:
        for name, value in mock.environment.items():
            patch.setenv(name, value)
        clouds.configure_fsspec(patch, "gs", **json.loads(mock.environment["FSSPEC_GS"]))
        yield mock


@pytest.fixture
def gcs(_cloud_storage):
    """The mock behind gs://, for this process and its children."""
    yield _cloud_storage
    _cloud_storage.reset()


@pytest.fixture
def bucket(gcs):
    gcs.make_bucket(name := f"bucket-{uuid.uuid4().hex[:8]}")
    return f"gs://{name}"
