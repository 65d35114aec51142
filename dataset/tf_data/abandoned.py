"""The garbage collector must not hang a process as it frees a tf.data iterator.

Freeing an iterator waits until its prefetching has stopped. If the pipeline calls Python, the
collector may be running in the very thread that prefetches, or in the one that downloads for it,
and would then wait for ever. An iterator falls to the collector whenever it is left in a cycle of
references, as an exception's traceback makes one. So a finalizer holds the iterator's resources,
and lets a new thread free them.
"""

import gc
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_guarded: weakref.WeakSet[tf.data.Iterator] = weakref.WeakSet()


def free_safely() -> None:
    """Guards the iterators that exist. A pipeline calls this in Python as each iteration begins.

    It cannot tell which is its own, since users add their own stages to the reader's dataset.
    """
    kinds = tuple(tf.data.Iterator.__subclasses__())
    for found in gc.get_referrers(*kinds):
        if type(found) in kinds and found not in _guarded:
            _guarded.add(found)
            weakref.finalize(found, _free, vars(found))


def guarded(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Returns the dataset, which now calls `free_safely` before its first element."""

    def nothing() -> Iterator[Any]:
        free_safely()
        yield from ()

    first = tf.data.Dataset.from_generator(nothing, output_signature=dataset.element_spec)
    return first.concatenate(dataset)


def _free(resources: dict[str, Any]) -> None:
    """Lets go of a dead iterator's resources, in a thread that its prefetching cannot need."""
    if threading.get_ident() != threading.main_thread().ident:
        moved = [resources.copy()]
        resources.clear()
        threading.Thread(target=moved.clear, daemon=False).start()
