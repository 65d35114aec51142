"""Which training texts hold a test, with test sets whose contents are planted."""

import json
import random
import tracemalloc
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from support import lines, write_files

from lengthwise.transforms.cleaning import benchmarks
from lengthwise.transforms.cleaning.passages import BenchmarkText, Passages
from lengthwise.transforms.cleaning.texts import texts_in
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tasks.choice import fields_of


def column(texts):
    return pa.array([text.encode() for text in texts], pa.large_binary())


def words(count, seed):
    rng = random.Random(str(seed))
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(count))


@pytest.fixture
def passages_of(tmp_path):
    def make(tests):
        """Takes files by name, or the records of one."""
        files = tests if isinstance(tests, dict) else {"a.jsonl": lines(map(json.dumps, tests))}
        write_files(tmp_path, files)
        sources = benchmarks.sources_of(Spec(inputs="a", output="out", decontaminate=tmp_path))
        return Passages.of([source.path for source in sources], benchmarks.read_texts(sources))

    return make


@pytest.fixture
def check(passages_of):
    def run(tests, go, stay=()):
        texts = [*go, *stay]
        rows, _ = passages_of(tests).found_in(column(texts))
        assert [texts[row] for row in np.unique(rows)] == go

    return run


LONG = " ".join(f"word{n}" for n in range(20))
CHINESE = "".join(map(chr, range(0x4E00, 0x4E28)))
TESTS = [LONG, "Who wrote the e-mail, and when?", "Yes", "None of them", CHINESE]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Before. " + ",\n  ".join(LONG.upper().split()[4:17]) + " after", 0),
        (" ".join(LONG.split()[4:16]) + " other words follow here", None),
        ("and so: WHO wrote the e mail and when... nobody knows", 1),
        ("who wrote the email and when", 1),
        ("who wrote the e-mail", None),
        ("yes!", 2),
        ("yes, none of them came here today", None),
        (f"前{CHINESE[3:16]}，{CHINESE[16:29]}后", 4),
        (CHINESE[3:20], None),
        ("", None),
    ],
)
def test_passages(text, line):
    texts = [BenchmarkText(t, file, n, n) for n, t in enumerate(TESTS) for file in (0, 1)]
    passages = Passages.of(["a", "b"], texts)
    start, end = " ".join(LONG.split()[:7]), " ".join(LONG.split()[7:])[:30]
    rows, found = passages.found_in(column([start, end, text]))
    assert set(rows.tolist()) <= {2}
    matches = set(zip(passages.file[found].tolist(), passages.line[found].tolist(), strict=True))
    assert matches == (set() if line is None else {(0, line), (1, line)})


def test_a_test_set_of_only_short_texts(check):
    check([{"text": "good morning", "label": "kind"}], ["Good morning."], ["kind", "a b c d e f"])


FRAME = words(30, "frame")


def test_a_system_prompt_is_no_test(check):
    turns = [{"role": "system", "content": FRAME}, {"role": "user", "content": LONG}]
    spelt = json.dumps([{"from": "system", "value": FRAME}, {"from": "human", "value": LONG}])
    for record in ({"messages": turns}, {"system_prompt": FRAME, "q": LONG}, {"chat": spelt}):
        check([record], [LONG], [FRAME, "user"])


@pytest.mark.parametrize("count", [2, 3, 40])
@pytest.mark.parametrize("size", [7, 30])
def test_what_many_items_share_is_no_test(check, count, size):
    questions = [f"what {words(size, 0)}", *(f"how {words(size, n)}" for n in range(1, count))]
    go, stay = [f"{FRAME} {q}" for q in questions], [FRAME, f"{FRAME} what {words(20, 'x')}"]
    check([{"text": text} for text in go], go, stay)
    check([{"note": FRAME, "text": q} for q in questions], go, stay)
    check([{"items": [{"text": text} for text in go]}], go, stay)


def test_a_context_or_a_question_that_a_few_items_share_is_a_test(check):
    check([{"context": FRAME, "question": words(8, n)} for n in range(4)], [FRAME])
    others = [{"text": words(20, n)} for n in range(60)]
    check([*others, *({"text": f"{words(5, -n)} {LONG}"} for n in range(4))], [LONG])


def test_a_test_that_several_files_have_counts_for_each(passages_of):
    files = {f"{n}.txt": lines([f"{words(3, n)} {LONG}", words(20, -1 - n)]) for n in range(4)}
    passages = passages_of(files)
    assert sorted(passages.file[passages.found_in(column([LONG]))[1]]) == [0, 1, 2, 3]


def test_a_licence_is_no_test(check):
    header = f"# Copyright 2020 Someone\n#\n# {FRAME}\n"
    check([{"code": header + LONG, "license": words(9, 1)}], [LONG], [header, words(9, 1)])
    check([{"code": f"{header}\n# {LONG}"}], [LONG], [header])
    line = f"This work is licensed under {FRAME}"
    check([{"text": f"{LONG}\n{line}"}], [LONG], [line])


@pytest.mark.parametrize(
    "choices",
    [
        lambda texts: {"choices": texts, "answer": texts[0]},
        lambda texts: {"choices": {"text": texts, "label": ["A", "B", "C"]}},
        lambda texts: {"options": [{"text": text} for text in texts]},
        lambda texts: dict(zip("ABC", texts, strict=True)),
        lambda texts: {f"option_{n}": text for n, text in enumerate(texts)},
    ],
)
def test_an_answer_choice_is_no_test(check, choices):
    texts = ["none of the above is true", "yes", FRAME]
    check([{"question": LONG, **choices(texts)}], [LONG], texts)


def test_an_answer_is_a_test_unless_it_is_short(check):
    check(
        [{"q": LONG, "a": FRAME}, {"q": "Define osmosis", "a": "yes"}],
        [FRAME, "define osmosis"],
        ["yes"],
    )


def test_a_list_has_words_or_sentences(check):
    questions = [CHINESE[:12], CHINESE[20:34]]
    check([{"questions": questions}], [f"题：{q}。" for q in questions])
    check(
        [{"tokens": LONG.split()}, {"tokens": [CHINESE[:2], CHINESE[2:7], CHINESE[7]]}],
        [LONG, CHINESE[:9]],
        [CHINESE[2:7]],
    )


@pytest.mark.parametrize(("test", "training"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_the_other_unicode_form_matches(check, test, training):
    for text in ("Où êtes-vous allés cet été là", "오늘 아침 바다 위로 해가 떴다"):
        check([{"q": unicodedata.normalize(test, text)}], [unicodedata.normalize(training, text)])


def test_thoughts_and_calls_are_read_on_both_sides(passages_of):
    arguments = json.dumps({"code": "é\n" + "\n".join(LONG.split())})
    call = {"tool_calls": [{"function": {"name": "run", "arguments": arguments}}]}
    extras = [{"reasoning_content": LONG}, {"thinking": LONG}, call]
    chats = [[{"role": "assistant", "content": "Done."} | extra] for extra in [*extras, {}]]
    fields = fields_of(Spec(inputs="a", output="out", chat="m", tokenizer_file="x"))
    columns = {setting.name: column([""] * 4) for setting in fields[0].settings}
    texts, *_ = texts_in(pa.record_batch(columns | {"m": column(map(json.dumps, chats))}), fields)
    for test in ({"answer": LONG}, *({"messages": chat} for chat in chats[:3])):
        assert passages_of([test]).found_in(texts)[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("is_all", [False, True])
def test_a_header_of_many_files_takes_little_memory(passages_of, is_all):
    """If the header is all that the files have, it is the test."""
    header = words(150, "header")
    files = {f"{n}.txt": f"{header} {words(0 if is_all else 30, n)}\n" for n in range(300)}
    passages = passages_of(files)
    texts = column([f"{header} {words(30, -1 - n)}" for n in range(1000)])
    tracemalloc.start()
    rows, _ = passages.found_in(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == 300 * 1000 * is_all
    assert peak < 50e6
