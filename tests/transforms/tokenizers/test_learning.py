"""Learning byte-level BPE, alone and as an analyzer of tf.Transform."""

import itertools
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from support import RESERVED
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from lengthwise.pipeline.analyzers.counts import SCHEMA
from lengthwise.transforms.tokenizers import merges
from lengthwise.transforms.tokenizers.pretrained import learning
from lengthwise.transforms.tokenizers.pretrained.ops import splitting
from lengthwise.transforms.tokenizers.pretrained.rules import rules_of


def counted(texts):
    pieces = splitting.split(tf.constant(texts), rules_of(learning.untrained()), {})
    counts = Counter(pieces.place(pieces.words).values.numpy())
    return pa.table([list(counts), list(counts.values())], schema=SCHEMA)


@pytest.mark.parametrize("name", ["deu", "tha"])
def test_it_is_as_tight_as_hugging_faces_trainer(shared_data, name):
    lines = (shared_data / "ntrex" / f"{name}.txt").read_text().splitlines()
    seen, unseen = lines[:1000], lines[1000:]
    ours = Tokenizer.from_buffer(learning.learn(counted(seen), 2000).files["tokenizer.json"])
    peer = Tokenizer(models.BPE())
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    options = {"special_tokens": RESERVED, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    peer.train_from_iterator(seen, trainers.BpeTrainer(vocab_size=2000, **options))
    assert ours.get_vocab_size() == 2000
    for texts in (seen, unseen):
        mine, theirs = (sum(map(len, each.encode_batch(texts))) for each in (ours, peer))
        assert mine == pytest.approx(theirs, rel=0.01)
    text = "Never seen: 中文 🙂\0\r\n"
    assert ours.decode(ours.encode(text).ids) == text


def test_the_merges_are_those_of_the_textbook_in_any_order():
    rng = random.Random(0)
    words = Counter("".join(rng.choices("aab", k=rng.randint(1, 12))) for _ in range(300))
    rows = [{"token": word, "count": count} for word, count in words.items()]
    learnt = learning.learn(pa.Table.from_pylist(rows, SCHEMA), 400)
    assert learning.learn(pa.Table.from_pylist(rows[::-1], SCHEMA), 400).files == learnt.files
    assert learnt.tokens[:4] == RESERVED
    assert [learnt.id_of(role) for role in ("pad", "unk", "bos", "eos")] == [0, 1, 2, 3]
    assert len(learnt.tokens) == 400

    spelt = {word: list(word) for word in words}
    for left, right in learnt.definition()["model"]["merges"]:
        pairs = Counter()
        for word, parts in spelt.items():
            for at in range(len(parts) - 1):
                pairs[parts[at], parts[at + 1]] += words[word]
        assert pairs[left, right] == max(pairs.values())
        for parts in spelt.values():
            for at in range(len(parts)):
                if parts[at : at + 2] == [left, right]:
                    parts[at : at + 2] = [left + right]


@pytest.mark.parametrize("seed", range(40))
def test_merges_in_batches_are_those_of_one_pair_at_a_time(seed):
    rng, letters = random.Random(seed), ["a", "b", "c", "d", "e", "ab"][: 2 + seed % 5]
    words = [rng.choices(range(len(letters)), k=rng.randint(1, 9)) for _ in range(30)]
    counts = [rng.randint(1, 4) for _ in words]

    def join(left, right):
        return left + right if len(left + right) <= 6 else None

    arrays = np.concatenate(words), np.array([len(word) for word in words]), np.array(counts)
    found, spellings, wanted = list(merges.learn(*arrays, letters, join)), list(letters), []
    while True:
        pairs = Counter()
        for word, count in zip(words, counts, strict=True):
            for pair in itertools.pairwise(word):
                pairs[pair] += count * bool(join(*(spellings[symbol] for symbol in pair)))
        if not +pairs:
            break
        pair = min(pairs, key=lambda pair: (-pairs[pair], pair))
        left, right = (spellings[symbol] for symbol in pair)
        wanted.append((left, right, left + right))
        spellings += [left + right] * (left + right not in spellings)
        for word in words:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == pair:
                    word[at : at + 2] = [spellings.index(left + right)]
    assert found == wanted
