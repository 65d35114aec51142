import subprocess
import sys

import pytest
from support import usual_growth

EPOCHS = """
import sys, psutil
from lengthwise.dataset import load

corpus = load(sys.argv[1])
steps = corpus.steps_per_epoch(batch_size=64)
for step, _ in enumerate(corpus.batches(batch_size=64, epochs=181)):
    if step and step % (30 * steps) == 0:
        print(psutil.Process().memory_info().rss)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_epochs(small):
    command = [sys.executable, "-P", "-c", EPOCHS, small.path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert usual_growth(done.stdout) < 30 * 50_000
