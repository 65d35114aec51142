"""Words and near-duplicates are compared with regular expressions and Python's sets."""

import json
import random
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest

from lengthwise.pipeline.duplicates import comparing, tables
from lengthwise.transforms.cleaning import minhash
from lengthwise.transforms.cleaning.words import words_of
from lengthwise.transforms.fields.field import inputs_of
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.steps.step import Context
from lengthwise.transforms.tasks.choice import fields_of
from lengthwise.transforms.tasks.recipe import Recipe

WORD = re.compile(r"[一-鿿ก-ฮ]|[^\W_一-鿿ก-ฮ]+")


def column(texts):
    return pa.array([text.encode() for text in texts], pa.large_binary())


def words(count, seed):
    rng = random.Random(str(seed))
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(count))


def runs(text):
    words = WORD.findall(text.casefold())
    return {tuple(words[at : at + 5]) for at in range(max(1, len(words) - 4))}


def jaccard(a, b):
    return len(runs(a) & runs(b)) / len(runs(a) | runs(b))


def test_words_are_equal_exactly_if_their_folded_letters_are():
    rng = random.Random(0)
    parts = [
        "a",
        "B",
        "É",
        "é",
        "Ж",
        "ж",
        "中",
        "ก",
        "7",
        " ",
        "\n",
        "_",
        "—",
        "’",
        "🙂",
        "longword",
    ]
    texts = ["".join(rng.choices(parts, k=rng.randrange(7))) for _ in range(3000)]
    words, expected = (
        words_of(column(["left out", *texts])[1:]),
        [WORD.findall(t.casefold()) for t in texts],
    )
    assert np.diff(words.splits).tolist() == list(map(len, expected))
    pairs = set(zip((w for row in expected for w in row), words.hashes.tolist(), strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len({hash_ for _, hash_ in pairs})
    assert words_of(pa.array([b"\xff\xe4a\xf0", b""], pa.large_binary())).splits[-1] <= 2


def test_words_are_the_same_in_every_unicode_form():
    texts = ["Buổi sáng", "한국어 문장", "がぎ ｶﾞ", "ﬁne Ａ１", "Ångström й", "plain", "क़िला"]
    forms = ([unicodedata.normalize(f, t) for t in texts] for f in ("NFC", "NFD", "NFKC", "NFKD"))
    expected = words_of(column(texts))
    for form in forms:
        np.testing.assert_equal(tuple(words_of(column(form))), tuple(expected))


def edited(rng, words, share, letters):
    return [rng.choice(letters) if rng.random() < share else word for word in words]


def near_copies(records, threshold=0.8, **options):
    """Maps each near-copy's index to its match's. A record is a text, or a dict of columns."""
    spec = Spec(inputs="a", output="out", near_dedup=threshold, **options)
    fields, numbers = fields_of(spec), np.arange(len(records))

    def raw(record, field):
        value = record if isinstance(record, str) else record.get(field.name, "")
        return json.dumps(value) if value and field.is_json else value

    columns = {f.name: column([raw(record, f) for record in records]) for f in inputs_of(fields)}
    batch = Records(pa.record_batch(columns), ["a"], 0 * numbers, numbers, [], 0)
    rows = np.concatenate(
        list(tables.rows_of(tables.NEAR, batch, Context(Recipe.of(spec, fields)), 0, {"a": 0}))
    )
    entries = comparing.near_entries(rows, comparing.shared(comparing.bands_of(rows)))
    _, found = comparing.findings(tables.NEAR, entries, np.zeros(len(entries), int), threshold)
    return dict(zip(found["number"].tolist(), found["line"].tolist(), strict=True))


@pytest.mark.parametrize("script", ["spaced", "Han"])
def test_near_copies_are_found_and_distant_ones_stay(script):
    rng, space = random.Random(1), " " * (script == "spaced")
    letters = [f"w{n}" if space else chr(0x4E00 + n) for n in range(3000)]
    texts = []
    for _ in range(700):
        words = rng.choices(letters, k=int(2 ** rng.uniform(0, 10)))
        texts += [space.join(words), space.join(edited(rng, words, rng.uniform(0, 0.1), letters))]
    found = near_copies(texts, 0.8)
    similar = [n for n in range(1, len(texts), 2) if jaccard(texts[n - 1], texts[n]) > 0.9]
    assert len(similar) > 150
    assert sum(n in found for n in similar) >= 0.99 * len(similar)
    assert all(match < n and jaccard(texts[n], texts[match]) >= 0.6 for n, match in found.items())


def test_a_signature_does_not_depend_on_the_other_texts_of_its_batch():
    texts = ["one", "a b c d e f", "?!", " ".join(map(str, range(900))), "a b c d"]
    together = minhash.summaries([words_of(column(texts))])
    alone = zip(*(minhash.summaries([words_of(column([text]))]) for text in texts), strict=True)
    np.testing.assert_equal(together, tuple(map(np.concatenate, alone)))
    assert not near_copies(["?!", "?!", ""])


def test_of_many_copies_of_a_page_only_the_first_stays():
    page = " ".join(f"w{n}" for n in range(200))
    assert near_copies([f"{page} {n}" for n in range(3000)], 0.8).keys() == set(range(1, 3000))


@pytest.mark.parametrize("size", [60, 330, 1500])
def test_pages_of_one_template_stay_while_their_true_copies_go(size):
    template, own = words(size, "template"), round((size - 4) * 0.3 / 1.4)
    pages = [f"{template} {words(own, n)}" for n in range(2000)]
    assert jaccard(*pages[:2]) == pytest.approx(0.7, abs=0.005)
    copies = [f"{page} {words(size // 12, -n)}" for n, page in enumerate(pages[:200], 1)]
    assert 0.9 < jaccard(pages[0], copies[0]) < 0.95
    found = near_copies(pages + copies)
    assert sum(n < 2000 for n in found) <= 2
    assert sum(found.get(2000 + n) == n for n in range(200)) >= 196


def test_texts_just_above_the_threshold_are_found():
    texts = [text for n in range(500) for text in (words(344, n), words(404, n))]
    assert jaccard(*texts[:2]) == 0.85
    assert len(near_copies(texts)) >= 480


CONTEXT, QUESTION, ANSWER = words(400, "context"), words(9, "question"), words(6, "answer")


@pytest.mark.parametrize(
    "options",
    [
        {"join": "text=context,question,answer"},
        {"join": "text=question,context,answer"},
        {"text": ["context", "question", "answer"]},
        {"chat": "m=context,question,answer", "tokenizer_file": "x"},
        {"pair": "text=context,question", "label": "answer"},
    ],
)
def test_questions_that_share_a_context_are_no_near_copies(options):
    first = {"context": CONTEXT, "question": QUESTION, "answer": ANSWER}
    changes = [{}, {"answer": "no"}, {"question": words(9, 1)}, {"context": f"See {CONTEXT}"}]
    assert near_copies([first | change for change in changes], **options) == {3: 0}


def test_a_long_answer_to_a_reworded_prompt_is_a_near_copy():
    records = [{"q": q, "a": CONTEXT} for q in (QUESTION, f"So {QUESTION} please tell me now")]
    assert near_copies(records, join="text=q,a") == {1: 0}


def test_queries_that_share_a_passage_are_no_near_copies():
    records = [{"anchor": words(8, n % 3), "positive": CONTEXT} for n in range(4)]
    assert near_copies(records, text=["anchor", "positive"]) == {3: 0}


def test_preference_pairs_are_compared_after_their_prompt():
    sides = [(1, 2), (1, 3), (4, 2), (1, 2)]
    records = [
        {"chosen": f"{CONTEXT} {words(9, a)}", "rejected": f"{CONTEXT} {words(9, b)}"}
        for a, b in sides
    ]
    assert near_copies(records, preference=True) == {3: 0}


def test_chats_differ_by_their_questions_answers_thoughts_and_calls():
    def chat(question=QUESTION, system=CONTEXT, **answer):
        turns = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        return {"messages": [*turns, {"role": "assistant", "content": ANSWER} | answer]}

    def calls(id_, city):
        return [{"id": id_, "function": {"name": "f", "arguments": json.dumps({"city": city})}}]

    records = [
        chat(),
        chat(content="no"),
        chat(words(9, 1)),
        chat(system=words(400, 1)),
        *(chat(reasoning_content=words(30, n)) for n in (1, 2)),
        *(chat(tool_calls=calls(*each)) for each in [("a", "Oslo"), ("a", "Rome"), ("b", "Oslo")]),
        chat(system=f"See {CONTEXT}"),
    ]
    assert near_copies(records, chat="messages", tokenizer_file="x") == {8: 6, 9: 0}
