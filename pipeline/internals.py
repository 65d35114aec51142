"""Every use of what Beam, TensorFlow and tf.Transform do not promise to keep.

tests/pipeline/test_internals.py fails plainly if an upgrade changes one of them.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any
from unittest import mock

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import core

_TRACING = threading.Lock()


class QuickOptions(PipelineOptions):
    """Beam asks for one view some 800 times as it checks types, and makes a parser each time."""

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


@contextmanager
def quick_signatures() -> Iterator[None]:
    """Beam inspects every method that a DoFn inherits, again and again: a fifth of a small job."""
    real = core.get_function_args_defaults
    known = functools.cache(lambda function: real(MethodType(function, object())))

    def quick(f: Any) -> Any:
        inherited = isinstance(f, MethodType) and str(f.__module__).startswith("apache_beam.")
        return tuple(map(list, known(f.__func__))) if inherited else real(f)

    with mock.patch.object(core, "get_function_args_defaults", quick):
        yield


def worker_processes(pool: Any) -> list[Any]:
    """Those that Beam's pool has started, and would leave running."""
    return list(pool._worker_processes.values())


def file_of(initializer: Any) -> Any:
    """A `TextFileInitializer`'s file, as the asset that a SavedModel tracks."""
    return initializer._filename


def after(file: Any, make: Callable[[Any, Any], Any], signal: Any) -> Any:
    """`make(signal, file)`, in a way that tells tf.Transform to wait for the file's analyzer."""
    from tensorflow_transform import tf_utils

    return tf_utils.lookup_table(make, file, signal)


@contextmanager
def dry_tracing(scratch: str) -> Iterator[None]:
    """Keeps tf.Transform from making folders and dummy assets while it constructs a pipeline.

    No worker reads those, so they go to memory. Other threads may be workers, and are let be.
    """
    from tensorflow_transform.beam import Context
    from tensorflow_transform.graph_context import TFGraphContext

    def replaced(owner: Any, name: str, result: str) -> Any:
        real, here = getattr(owner, name), threading.get_ident()

        def dry() -> Any:
            return result if threading.get_ident() == here else real()

        return mock.patch.object(owner, name, dry)

    with (
        _TRACING,
        replaced(Context, "create_base_temp_dir", scratch),
        replaced(TFGraphContext, "get_or_create_temp_dir", "ram://lengthwise"),
    ):
        yield
