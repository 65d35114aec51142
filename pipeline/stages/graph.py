"""The transform graph is traced once, checked, and saved in tf.Transform's layout."""

import tempfile

import orjson
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_transform.tf_metadata import metadata_io, schema_utils

from lengthwise.dataset import storage
from lengthwise.dataset.format.vocabulary import ASSETS, MODEL
from lengthwise.pipeline.job.analysis_result import Known
from lengthwise.pipeline.job.job import Job
from lengthwise.transforms.graph import sample_check
from lengthwise.transforms.graph.apply import Graph
from lengthwise.transforms.graph.preprocessing import traced
from lengthwise.transforms.rows.tokenizing import encoder_of


def graph_files(job: Job, known: Known) -> dict[str, bytes]:
    """Returns the files to publish, by their paths in a version's folder."""
    assets = _files_in(job.asset_path())
    for folder in set(known.folders.values()) - {job.asset_path()}:
        assets |= _files_in(folder)
    with tempfile.TemporaryDirectory(prefix="lengthwise-") as work:
        given, saved = storage.join(work, "assets"), storage.join(work, "graph")
        for name, data in assets.items():
            storage.write(storage.join(given, name), data)
        model = traced(job.recipe, known.shapes, given)
        encoder = encoder_of(job.recipe, job.asset_path())
        sample_check.check(Graph(model), encoder, known.folders, job.samples_folder)
        tf.saved_model.save(model, storage.join(saved, MODEL))
        metadata = storage.join(saved, tft.TFTransformOutput.TRANSFORMED_METADATA_DIR)
        metadata_io.write_metadata(_metadata(model), metadata)
        names = {vocabulary.name: vocabulary.name for vocabulary in job.vocabularies}
        storage.write(storage.join(metadata, tft.TFTransformOutput.ASSET_MAP), orjson.dumps(names))
        # The graph saves only the assets that its ops read.
        return _files_in(saved) | {f"{ASSETS}/{name}": data for name, data in assets.items()}


def _metadata(model: tf.Module) -> tft.DatasetMetadata:
    features = {
        key: tf.io.RaggedFeature(output.dtype, value_key=key, row_splits_dtype=tf.int64)
        if isinstance(output, tf.RaggedTensor | tf.RaggedTensorSpec)
        else tf.io.FixedLenFeature([], output.dtype)
        for key, output in model.transform_fn.structured_outputs.items()
    }
    return tft.DatasetMetadata(schema_utils.schema_from_feature_spec(features))


def _files_in(folder: str) -> dict[str, bytes]:
    names = storage.sizes(folder)
    data = storage.thread_map(lambda name: storage.read(storage.join(folder, name)), names)
    return dict(zip(names, data, strict=True))
