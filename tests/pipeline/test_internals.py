"""What we use of the libraries beyond their promises. An upgrade that changes it fails here."""

import os

import apache_beam as beam
import tensorflow as tf
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer
from apache_beam.transforms import core
from tensorflow_transform.beam import Context
from tensorflow_transform.graph_context import TFGraphContext

from lengthwise.pipeline import internals


def test_a_cached_view_of_beams_options_is_still_a_view():
    options = internals.QuickOptions([])
    options.view_as(DirectOptions).direct_num_workers = 5
    assert options.view_as(DirectOptions) is options.view_as(DirectOptions)
    assert options.get_all_options()["direct_num_workers"] == 5


def test_remembered_signatures_are_beams_own():
    class Windowed(beam.DoFn):
        def process(self, element, window=beam.DoFn.WindowParam):
            yield element

    def signatures():
        return [core.get_function_arguments(Windowed(), m) for m in ("process", "with_input_types")]

    expected = signatures()
    with internals.quick_engine():
        assert signatures() == signatures() == expected


def test_beams_pool_lists_its_processes():
    assert internals.worker_processes(BeamFnExternalWorkerPoolServicer(True)) == []


def test_an_initializer_tracks_its_file_as_an_asset(tmp_path):
    initializer = tf.lookup.TextFileInitializer(str(tmp_path), tf.string, -2, tf.int64, -1)
    assert internals.file_of(initializer).asset_path.numpy() == bytes(tmp_path)


def test_a_table_can_be_made_after_its_file():
    @tf.function
    def traced(file):
        ready, made = internals.after(file, lambda signal, _: (signal, 7), tf.constant(True))
        return ready, made

    with TFGraphContext(module_to_export=tf.Module()):
        assert [value.numpy() for value in traced(tf.constant("file"))] == [True, 7]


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
