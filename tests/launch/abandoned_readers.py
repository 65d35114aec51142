"""Leaves tf.data iterators to the garbage collector while they download.

    python abandoned_readers.py DATASET

The collector runs in whichever thread happens to allocate. Here it is made to run in the two that
the iterator needs, and the name of each is printed once it has freed an iterator.
"""

import asyncio
import gc
import sys
import threading
import weakref

from fsspec.asyn import get_loop

from lengthwise.dataset import load
from lengthwise.dataset.format import ranges


def in_the_reader():
    gc.collect()


def in_the_client():
    async def collect():
        gc.collect()

    asyncio.run_coroutine_threadsafe(collect(), get_loop()).result()


def is_freed_by(collect, dataset):
    """Returns False if the iterator had stopped reading before it was left."""
    freed, collected, read = threading.Event(), threading.Event(), ranges.read

    def collect_and_read(blocks):
        collect()
        if freed.is_set():
            collected.set()
        return read(blocks)

    ranges.read = collect_and_read
    cycle = [iter(dataset)]
    cycle.append(cycle)
    weakref.finalize(cycle[0], freed.set)
    next(cycle[0])
    del cycle
    answer = collected.wait(3)
    ranges.read = read
    gc.collect()
    return answer


if __name__ == "__main__":
    batches = load(sys.argv[1]).batches(batch_size=2000, epochs=None).prefetch(1000)
    gc.freeze()  # Collections are quick without TensorFlow's own objects.
    gc.disable()
    for place in (in_the_reader, in_the_client):
        if any(is_freed_by(place, batches) for _ in range(5)):
            print(place.__name__)
