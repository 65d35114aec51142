"""Prints, for each way of going through a DataLoader, whether it gives the loader's own batches."""

import sys
from itertools import islice

from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from lengthwise.dataset import Loader


def loader():
    return Loader(sys.argv[1], batch_size=8, seed=1, shard=(1, 2), epochs=2)


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


def resumed(workers):
    batches, state = [], None
    for stop in (1, 7, None):
        stateful = StatefulDataLoader(loader(), batch_size=None, num_workers=workers)
        if state:
            stateful.load_state_dict(state)
        batches += islice(stateful, stop)
        state = stateful.state_dict()
    return batches


if __name__ == "__main__":
    used = loader()
    expected = numbers(used)  # So that the workers are forked after its threads have run.
    for batches in (
        DataLoader(used, batch_size=None),
        DataLoader(used, batch_size=None, num_workers=3, multiprocessing_context="fork"),
        DataLoader(used, batch_size=None, num_workers=2, multiprocessing_context="spawn"),
        *map(resumed, (0, 1, 3)),
    ):
        print("same" if numbers(batches) == expected else "different")
