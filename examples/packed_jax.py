"""A JAX Transformer on packed rows, in which each token has the loss that it would have alone.

python examples/packed_jax.py DATASET...

A dataset of one field trains a decoder, and one of pairs an encoder-decoder:

lengthwise build lines.txt -o lines --bos --eos --pack 64
lengthwise build --parallel en=a.en --parallel de=a.de -o pairs --bos --eos --pack en=32,de=40
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf

from lengthwise.dataset import attention_mask, load

WIDTH, HEADS, ROWS, STEPS = 32, 2, 8, 300
Batch = Weights = dict[str, jax.Array]


def initial(lengths: dict[str, int], sizes: dict[str, int]) -> Weights:
    shapes = dict.fromkeys(("decoder", "encoder", "cross"), (4, WIDTH, WIDTH))
    for name, length in lengths.items():
        shapes |= {f"{name}_ids": (sizes[name], WIDTH), f"{name}_positions": (length, WIDTH)}
    shapes["logits"] = (WIDTH, sizes[list(lengths)[-1]])
    random = np.random.default_rng(0)
    return {key: np.float32(random.normal(0, WIDTH**-0.5, shape)) for key, shape in shapes.items()}


def attend(weights: jax.Array, state: jax.Array, memory: jax.Array, mask: jax.Array) -> jax.Array:
    query, key, value = (
        (x @ weight).reshape(*x.shape[:2], HEADS, -1)
        for x, weight in zip((state, memory, memory), weights[:3], strict=True)
    )
    mixed = jax.nn.dot_product_attention(query, key, value, mask=mask[:, None])  # For all heads.
    return jax.nn.standardize(state + mixed.reshape(state.shape) @ weights[3])


def token_losses(weights: Weights, batch: Batch, fields: tuple[str, ...]) -> jax.Array:
    """Of the last field, given the first too if there are two."""

    def embedded(name: str) -> jax.Array:
        # Positions start again in each example, so an example does not know where in a row it is.
        return sum(weights[key][batch[key]] for key in (f"{name}_ids", f"{name}_positions"))

    *sources, target = fields
    state, segments = embedded(target), batch[f"{target}_segments"]
    state = attend(weights["decoder"], state, state, attention_mask(segments, causal=True))
    for source in sources:
        memory, keys = embedded(source), batch[f"{source}_segments"]
        memory = attend(weights["encoder"], memory, memory, attention_mask(keys))
        state = attend(weights["cross"], state, memory, attention_mask(segments, keys))
    scores = jax.nn.log_softmax(state @ weights["logits"])
    return -jnp.take_along_axis(scores, batch[f"{target}_targets"][..., None], -1)[..., 0]


@partial(jax.jit, static_argnames="fields")
def step(weights: Weights, batch: Batch, fields: tuple[str, ...]) -> tuple[Weights, jax.Array]:
    def mean_loss(weights: Weights) -> tuple[jax.Array, jax.Array]:
        losses = token_losses(weights, batch, fields)
        return losses.mean(where=batch[f"{fields[-1]}_target_mask"]), losses

    gradients, losses = jax.grad(mean_loss, has_aux=True)(weights)
    return jax.tree.map(lambda weight, slope: weight - 0.2 * slope, weights, gradients), losses


def unpacked(batch: Batch, fields: tuple[str, ...]) -> Batch:
    """A batch of the same shape with the first examples, each alone at the start of a row."""
    counts = batch[f"{fields[0]}_segments"].max(axis=1)
    examples = [(row, n) for row, count in enumerate(counts) for n in range(1, count + 1)][:ROWS]
    alone = dict(batch)
    for name in fields:
        packed, segments = batch[f"{name}_ids"], batch[f"{name}_segments"]
        ids, real = np.zeros((2, *packed.shape), np.int32)
        for at, (row, number) in enumerate(examples):
            tokens = packed[row, segments[row] == number]
            ids[at, : len(tokens)], real[at, : len(tokens)] = tokens, 1
        alone |= {f"{name}_ids": ids, f"{name}_segments": real}
        alone |= {f"{name}_positions": real * np.arange(ids.shape[1], dtype=np.int32)}
        alone |= {f"{name}_targets": np.roll(ids, -1, axis=1)}
        alone |= {f"{name}_target_mask": np.pad(real[:, 1:], [(0, 0), (0, 1)]) > 0}
    return alone


def main(path: str) -> None:
    corpus = load(path)
    (lengths,) = corpus.shapes
    fields = tuple(lengths)
    weights = initial(lengths, {name: len(corpus.vocabulary(name)) for name in fields})
    batches = corpus.batches(batch_size=ROWS, next_token=fields[-1], epochs=None)
    for batch in batches.take(STEPS).as_numpy_iterator():
        weights, _ = step(weights, batch, fields)

    def real_losses(batch: Batch) -> np.ndarray:
        return np.asarray(step(weights, batch, fields)[1])[batch[f"{fields[-1]}_target_mask"]]

    batch = next(batches.as_numpy_iterator())
    merged = {f"{name}_segments": np.minimum(batch[f"{name}_segments"], 1) for name in fields}
    expected = real_losses(unpacked(batch, fields))
    print(f"{'encoder-decoder' if fields[1:] else 'decoder'}: loss {expected.mean():.3f}")
    for title, rows in (("with segments", batch), ("without them", batch | merged)):
        differences = abs(real_losses(rows)[: len(expected)] - expected)
        print(f"  {title}, a token's differs by {differences.max():.1e}")


if __name__ == "__main__":
    tf.config.set_visible_devices([], "GPU")  # TensorFlow only reads: leave the GPU to JAX.
    for dataset in sys.argv[1:]:
        main(dataset)
