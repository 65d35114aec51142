"""These tests fail if an upgrade changes a private part of a library that the job relies on."""

import os
from types import SimpleNamespace

import apache_beam as beam
import pytest
import tensorflow as tf
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer
from apache_beam.testing.util import assert_that, equal_to
from tensorflow_transform.beam import Context
from tensorflow_transform.graph_context import TFGraphContext

from lengthwise.pipeline import internals
from lengthwise.pipeline.internals import LibraryChangedError


def test_a_replaced_attribute_is_restored_after_an_error():
    class Base:
        @classmethod
        def name(cls):
            return cls.__name__

    class Derived(Base):
        pass

    def upper(original):
        return lambda: original().upper()

    for owner in (Base, Derived):
        with pytest.raises(KeyError, match=r"[A-Z]{4}"), internals.replaced(owner, "name", upper):
            raise KeyError(owner.name())
        assert (Base.name(), Derived.name()) == ("Base", "Derived")
    assert "name" not in vars(Derived)


def test_a_missing_attribute_is_not_replaced():
    owner = SimpleNamespace()
    missing = pytest.raises(LibraryChangedError, match="no attribute 'gone'")
    with missing, internals.replaced(owner, "gone", str):
        pass
    assert vars(owner) == {}


@pytest.mark.parametrize(
    ("patch", "symptom"),
    [
        (lambda: internals.hosted_by([]), "started no worker"),
        (lambda: internals.dry_tracing("unused"), "create_base_temp_dir"),
    ],
)
def test_a_patch_that_its_library_never_calls_is_an_error(patch, symptom):
    with pytest.raises(LibraryChangedError, match=symptom), patch():
        pass


def test_no_worker_starts_for_servers_that_were_not_bound_to_loopback():
    servers = SimpleNamespace(control_port=1, data_port=2, state_port=3, logging_port=4)
    environment = SimpleNamespace(urn=python_urns.SUBPROCESS_SDK, payload=b"")
    with pytest.raises(LibraryChangedError, match="not bound to loopback"), internals.hosted_by([]):
        worker_handlers.WorkerHandler.create(environment, None, None, servers)


def test_beams_pool_lists_its_processes():
    assert internals.worker_processes(BeamFnExternalWorkerPoolServicer(True)) == []


def test_tf_transform_makes_its_folders_where_dry_tracing_expects(tmp_path):
    def folders():
        return Context.create_base_temp_dir(), TFGraphContext.get_or_create_temp_dir()

    with (
        Context(str(tmp_path)),
        TFGraphContext(module_to_export=tf.Module(), temp_dir=str(tmp_path)),
    ):
        with internals.dry_tracing(str(tmp_path)):
            folders()
        assert os.listdir(tmp_path) == []
        assert all(map(os.path.isdir, folders()))


def test_the_patch_for_speed_keeps_results_and_fails_if_it_is_not_used():
    with internals.quick_local_runner(), beam.Pipeline(FnApiRunner()) as pipeline:
        numbers = pipeline | beam.Create([1, 2]) | beam.Map(lambda n, times=3: n * times)
        assert_that(numbers, equal_to([3, 6]))
    with (
        pytest.raises(LibraryChangedError, match="no longer sets up"),
        internals.quick_local_runner(),
    ):
        pass
