"""A model's data has the markers and the separators that transformers' tokenizer would give it."""

import json
from collections import Counter

import pytest
import tensorflow as tf
from support import inspect, lines, stored, stored_ids, write_files
from transformers import AutoTokenizer

from lengthwise.dataset import InputError, load
from lengthwise.dataset.format.stats import Drop, RecordStats
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.pipeline import Spec, build, refresh
from lengthwise.transforms.fields.markers import markers_of
from lengthwise.transforms.steps.special_tokens import CheckSpecialTokens
from lengthwise.transforms.tasks.choice import fields_of, with_defaults

GPT2, ROBERTA, T5 = "openai-community/gpt2", "FacebookAI/roberta-base", "google-t5/t5-small"


def jsonl(records):
    return lines(map(json.dumps, records))


@pytest.mark.downloads
@pytest.mark.slow
def test_a_join_has_separators_and_an_end_marker_and_its_prompt_is_served_alike(
    tmp_path, lengthwise
):
    cases = {
        ("Translate to French", "cat", "chat"): "Translate to French\ncat\n",
        ("Name a colour.", "", "Red."): "Name a colour.\n",
        ("Add: ", "1+1", " 2"): "Add: 1+1",
    }
    records = [dict(zip("qia", case, strict=True)) for case in cases]
    write_files(tmp_path, {"in/a.jsonl": jsonl(records[:2])})
    flags = ["--join", "text=q,i,a", "--optional", "i", "--tokenizer-file", f"hf://{GPT2}"]
    lengthwise("build", "in", "-o", "out", *flags, cwd=tmp_path)
    write_files(tmp_path, {"in/b.jsonl": jsonl(records[2:])})
    refresh(out := tmp_path / "out")

    peer, expected = AutoTokenizer.from_pretrained(GPT2), []
    for (*_, answer), prompt in cases.items():
        first, second = peer([prompt, answer + peer.eos_token])["input_ids"]
        expected.append(((*first, *second), (0,) * len(first) + (1,) * len(second)))
    assert sorted((r["text_ids"], r["text_loss_mask"]) for r in stored(out)) == sorted(expected)
    transform = tf.function(load(out).transform)
    for record, (ids, _) in zip(records, expected, strict=True):
        served = transform({name: tf.constant([text]) for name, text in record.items()})
        assert tuple(served["text_ids"][0].numpy()) == ids
    prompt = transform({"q": tf.constant(["Name a colour."])})["text_ids"][0]
    assert prompt.numpy().tolist() == peer("Name a colour.\n")["input_ids"]
    generated = tf.constant(peer("<|endoftext|>Red.<|endoftext|>And")["input_ids"])  # Left-padded.
    corpus = load(out)
    assert (
        corpus.decode(generated) == tf.function(corpus.decode)(generated).numpy().decode() == "Red."
    )


@pytest.mark.downloads
@pytest.mark.slow
def test_t5_gets_its_end_marker_and_an_answer_gets_no_space_of_its_own(built):
    options = {"text": "source", "join": "both=source,target", "separator": "-"}
    files = {"a.jsonl": jsonl([{"source": "A cat", "target": "sat."}])}
    out, peer = (
        built(files, tokenizer_file=f"hf://{T5}", **options),
        AutoTokenizer.from_pretrained(T5),
    )
    (row,) = stored(out)
    assert list(row["source_ids"]) == peer("A cat")["input_ids"]
    assert list(row["both_ids"]) == peer("A cat-sat.")["input_ids"]
    served = load(out).transform({"source": ["A cat"], "target": ["sat."]})
    assert tuple(served["both_ids"][0].numpy()) == row["both_ids"]


@pytest.mark.downloads
@pytest.mark.slow
def test_robertas_tagged_words_each_have_their_leading_space(built):
    words, tags = ["Unbelievably", "Paris", "won"], [1, 2, 0]
    files = {"a.jsonl": jsonl([{"text": words, "tag": tags}])}
    out = built(files, tags="tag", tokenizer_file=f"hf://{ROBERTA}")
    made = AutoTokenizer.from_pretrained(ROBERTA, add_prefix_space=True)(
        words, is_split_into_words=True
    )
    places = zip(made.word_ids(), [None, *made.word_ids()], strict=False)
    wanted = [-1 if word in (None, before) else tags[word] for word, before in places]
    (row,) = stored(out)
    assert (list(row["text_ids"]), list(row["tag_ids"])) == (made["input_ids"], wanted)
    assert (
        load(out).transform({"text": [words]})["text_ids"][0].numpy().tolist() == made["input_ids"]
    )


@pytest.mark.downloads
@pytest.mark.slow
def test_text_with_its_markers_spelt_out_stops_and_then_none_is_doubled(tmp_path):
    texts = ["<s>one</s>", "<s>two", "three</s>", "a</s>b", "<s>four</s>\n"]
    write_files(tmp_path, {"a.jsonl": jsonl({"text": text} for text in texts)})
    given = {"inputs": tmp_path / "a.jsonl", "output": tmp_path / "out"}
    given["tokenizer_file"] = f"hf://{ROBERTA}"
    with pytest.raises(InputError, match=r"5 of 5 .*line 1 \(it has <s>\).*--no-special-tokens"):
        build(Spec(**given))
    build(Spec(special_tokens=True, **given))
    peer = AutoTokenizer.from_pretrained(ROBERTA)
    expected = peer(["one", "two", "three", "a</s>b"])["input_ids"]
    expected.append(peer.encode(texts[-1], add_special_tokens=False))
    assert stored_ids(tmp_path / "out") == Counter(map(tuple, expected))
    assert inspect(tmp_path / "out")["splits"]["train"]["lost_tokens"] == {}


@pytest.mark.parametrize(
    ("spelling", "opening", "searched", "stops"),
    [
        (9, 0, 10, True),
        (2, 2, 3, False),
        (60, 60, 400, True),
        (60, 9, 400, False),
        (60, 60, 4000, False),
    ],
)
def test_a_few_mentions_of_a_special_token_stay_text(spelling, opening, searched, stops):
    sample = Drop("a.txt", 1, "special_token", "it has <s>")
    counters = {"spelling": spelling, "opening": opening, "searched": searched}
    stats = RecordStats(counters=counters, samples=[sample])
    try:
        CheckSpecialTokens.check(Spec(output="out", tokenizer_file="x"), stats)
    except InputError:
        assert stops
    else:
        assert not stops


@pytest.mark.parametrize(
    ("opening", "closing", "options", "expected"),
    [
        ((), (), {}, ((), ())),
        ((), (), {"pack": 8}, ((), (2,))),
        ((), (), {"pack": 8, "eos": False}, ((), ())),
        ((1,), (), {"join": "text=a,b"}, ((1,), (2,))),
        ((1,), (2,), {"bos": True, "eos": True, "pack": 8}, ((1,), (2,))),
        ((1,), (2,), {"bos": False}, ((), (2,))),
        ((7, 8), (2, 9), {}, ((7, 8), (2, 9))),
    ],
)
def test_the_markers_are_the_models_unless_the_command_says(opening, closing, options, expected):
    spec = Spec(output="out", tokenizer_file="x", **options)
    vocabulary = Vocabulary(
        name="text", fields=["text"], tokenizer="huggingface", bos=1, eos=2
    ).model_copy(update={"opening": opening, "closing": closing})
    assert markers_of(vocabulary, with_defaults(spec, fields_of(spec), [vocabulary])) == expected


@pytest.mark.parametrize(
    ("separator", "columns", "prompt"),
    [
        (None, ["a", "b", "c"], "a\nb\n"),
        (None, ["a\u3000", "", "c"], "a\u3000"),
        (None, ["", "b", "\tc"], "b"),
        (None, ["", "", "c"], ""),
        (r"\n\n", ["a ", "b", "c"], "a \n\nb\n\n"),
    ],
)
def test_the_separator_goes_between_the_columns_that_have_text(separator, columns, prompt):
    field = fields_of(Spec(output="out", join="text=a,b,c", separator=separator, tokenizer="bpe"))[
        0
    ]
    texts = field.text_columns({n: tf.constant([c]) for n, c in zip("abc", columns, strict=True)})
    assert [text.numpy()[0].decode() for text in texts] == [prompt, columns[-1]]


def test_decode_stops_at_the_end_marker_of_generated_ids(built):
    corpus = load(built({"a.txt": "a b c\n"}, eos=True))
    a, b, c, end = 4, 5, 6, 3
    rows = [[2, a, b, end, c], [end, a, 0, 0, 0], [a, b, c, a, b]]
    assert corpus.decode(rows) == ["a b", "", "a b c a b"]
    for given in (tf.constant(rows), tf.ragged.constant(rows)):
        assert tf.function(corpus.decode)(given).numpy().tolist() == [b"a b", b"", b"a b c a b"]
    assert corpus.decode(rows[0], stop_at_end=False) == "a b c"
