"""A Keras Transformer on packed rows, in which each token has the loss that it would have alone.

python examples/packed_keras.py DATASET...

A dataset of one field trains a decoder, and one of pairs an encoder-decoder:

lengthwise build lines.txt -o lines --bos --eos --pack 64
lengthwise build --parallel en=a.en --parallel de=a.de -o pairs --bos --eos --pack en=32,de=40
"""

import sys

import keras
import numpy as np

from lengthwise.dataset import attention_mask, load

WIDTH, HEADS, ROWS, STEPS = 32, 2, 8, 150
Batch = dict[str, np.ndarray]


class Attention(keras.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.attend = keras.layers.MultiHeadAttention(HEADS, WIDTH // HEADS)
        self.normal = keras.layers.LayerNormalization()

    def call(self, state, memory, allowed):
        return self.normal(state + self.attend(state, memory, attention_mask=allowed))


def transformer(lengths: dict[str, int], sizes: dict[str, int]) -> keras.Model:
    """Predicts the last field, from the first too if there are two."""
    inputs, states = {}, {}
    for name, length in lengths.items():
        for part in ("ids", "segments", "positions"):
            inputs[f"{name}_{part}"] = keras.Input([None], dtype="int32", name=f"{name}_{part}")
        # Positions start again in each example, so an example does not know where in a row it is.
        places = keras.layers.Embedding(length, WIDTH)(inputs[f"{name}_positions"])
        states[name] = keras.layers.Embedding(sizes[name], WIDTH)(inputs[f"{name}_ids"]) + places

    *sources, target = lengths
    state, segments = states[target], inputs[f"{target}_segments"]
    causal = attention_mask(segments, causal=True, positions=inputs[f"{target}_positions"])
    state = Attention()(state, state, causal)
    for source in sources:
        memory, keys = states[source], inputs[f"{source}_segments"]
        memory = Attention()(memory, memory, attention_mask(keys))
        state = Attention()(state, memory, attention_mask(segments, keys))
    return keras.Model(inputs, keras.layers.Dense(sizes[target])(state))


def unpacked(batch: Batch, fields: list[str]) -> Batch:
    """The same examples, each alone at the start of a row."""
    counts = batch[f"{fields[0]}_segments"].max(axis=1)
    examples = [(row, n) for row, count in enumerate(counts) for n in range(1, count + 1)]
    alone = {}
    for name in fields:
        packed, segments = batch[f"{name}_ids"], batch[f"{name}_segments"]
        ids, real = np.zeros((2, len(examples), packed.shape[1]), np.int32)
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
    fields, target = list(lengths), list(lengths)[-1]
    keras.utils.set_random_seed(0)
    model = transformer(lengths, {name: len(corpus.vocabulary(name)) for name in fields})

    def triple(batch: Batch) -> tuple:
        inputs = {key: batch[key] for key in model.input}
        return inputs, batch[f"{target}_targets"], batch[f"{target}_target_mask"]

    def token_losses(batch: Batch) -> np.ndarray:
        inputs, targets, mask = triple(batch)
        losses = keras.ops.sparse_categorical_crossentropy(targets, model(inputs), from_logits=True)
        return np.asarray(losses)[mask]

    # With this reduction the loss is the mean over the real targets.
    loss = keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
    model.compile(keras.optimizers.Adam(0.01), loss)
    batches = corpus.batches(batch_size=ROWS, next_token=target, epochs=None)
    model.fit(batches.map(triple), steps_per_epoch=STEPS, shuffle=False, verbose=0)

    batch = next(batches.as_numpy_iterator())
    alone = unpacked(batch, fields)
    merged = {f"{name}_segments": np.minimum(batch[f"{name}_segments"], 1) for name in fields}
    expected = token_losses(alone)
    print(f"{'encoder-decoder' if fields[1:] else 'decoder'}: loss {expected.mean():.3f}")
    for title, rows in (("with segments", batch), ("without them", batch | merged)):
        print(f"  {title}, a token's differs by {abs(token_losses(rows) - expected).max():.1e}")

    # To serve the model: `transform` gives the same keys, with one example to a row.
    texts = {name: corpus.decode(alone[f"{name}_ids"][:1], name) for name in fields}
    served = corpus.transform(texts)
    guesses = np.argmax(model({key: served[key] for key in model.input})[0], axis=1)
    guessed = corpus.decode(guesses[: served[f"{target}_length"][0] - 1], target)
    print(f"  next tokens: {texts[target][0]} -> {guessed}")


if __name__ == "__main__":
    for dataset in sys.argv[1:]:
        main(dataset)
