import subprocess
import sys

import pytest

EPOCHS = """
import sys, psutil
import pytest
from lengthwise.dataset import load

corpus = load(sys.argv[1])
steps = corpus.steps_per_epoch(batch_size=64)
for step, _ in enumerate(corpus.batches(batch_size=64, epochs=241)):
    if step in (40 * steps, 240 * steps):
        print(psutil.Process().memory_info().rss)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_epochs(small):
    command = [sys.executable, "-P", "-c", EPOCHS, small.path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    early, late = map(int, done.stdout.split())
    assert late - early < 200 * 50_000
