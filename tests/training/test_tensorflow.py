import json
import os
import socket
import subprocess
import sys

import pytest
from support import lines, sentences

WORKER = """
import json, sys
import tensorflow as tf
from lengthwise.dataset import load

strategy = tf.distribute.MultiWorkerMirroredStrategy()
corpus = load(sys.argv[1])
batches = strategy.distribute_datasets_from_function(
    lambda host: corpus.batches(batch_size=8, shard=(host.input_pipeline_id, 2))
)
with strategy.scope():
    mean = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)

def step(batch):
    mask = tf.cast(batch["row_mask"], tf.float32)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(mask * (tf.cast(batch["n"], tf.float32) - mean) ** 2) / 8
    mean.assign_sub(0.1 * tape.gradient(loss, mean))
    return tf.boolean_mask(batch["n"], batch["row_mask"])

train = tf.function(lambda batch: strategy.run(step, [batch]))
seen = [n for batch in batches for n in train(batch).numpy().tolist()]
print(json.dumps([float(mean.numpy()), seen]))
"""


@pytest.mark.slow
def test_two_workers_train_one_model(built):
    records = ({"text": text, "n": n} for n, text in enumerate(sentences(400)))
    out = built({"a.jsonl": lines(map(json.dumps, records))}, keep="n", buckets=3)
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}

    def start(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = [sys.executable, "-P", "-c", WORKER, out]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, env=os.environ | {"TF_CONFIG": config}
        )

    workers = [start(0), start(1)]
    try:
        (mean, seen), (same, more) = (json.loads(w.communicate(timeout=200)[0]) for w in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert sorted(seen + more) == list(range(400))
    assert mean == same == pytest.approx(200, abs=40)
