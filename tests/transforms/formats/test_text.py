import bz2
import gzip
import io
import lzma
import random
import re
import tarfile
import zlib

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.formats import reading
from lengthwise.transforms.formats.files.sources import list_sources
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tasks.choice import fields_of

TEXT = "Le café “est” bon\n\nsecond line here\n"
LINES = TEXT.encode().splitlines()
PACKERS = {
    "gz": gzip.compress,
    "gzip": zlib.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
PARTS = [b"a", b"bc ", b"\n", b"\n", b"\r\n", b"x\ry", b"\xff", b"\v\f", "é\u2028\x85".encode()]
seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)


def lines_of(data):
    lines = re.split(rb"\r?\n", data)
    return lines if lines[-1] else lines[:-1]


@seeded
@given(st.lists(st.sampled_from(PARTS)), st.integers(2, 60), st.integers(4, 60))
def test_lines_and_their_numbers_do_not_depend_on_the_cuts(load, save, parts, piece, batch):
    data = b"\n" + b"".join(parts)
    result = load(save("a.txt", data), piece_bytes=piece, batch_bytes=batch)
    numbered = list(enumerate(lines_of(data), 1))
    assert list(zip(result.lines, result["text"], strict=True)) == [
        (number, line) for number, line in numbered if b"\xff" not in line
    ]
    assert result.rejected == [(at, "invalid_utf8") for at, line in numbered if b"\xff" in line]


def test_bad_lines_are_found_among_many(load, save):
    bad = {1, 33, 34, 2048, 5000}
    data = b"".join(b"caf\xe9\n" if at in bad else b"%d\n" % at for at in range(1, 5001))
    result = load(save("a.txt", data))
    assert result["text"] == [b"%d" % at for at in range(1, 5001) if at not in bad]
    assert [(it.line, it.excerpt) for it in result.rejects] == [
        (at, "caf\\xe9") for at in sorted(bad)
    ]


def test_bytes_take_anything(load, save):
    data = b"\xff\xfe\0\0\x01\n\x1f\x8b\nend\r"
    assert load(save("a", data), tokenizer="bytes")["text"] == data.split(b"\n")


def test_a_stray_nul_is_text(load, save):
    assert load(save("a", b"a\0b c\n\0\n"))["text"] == [b"a\0b c", b"\0"]


@pytest.mark.parametrize(
    ("written", "given"),
    [("utf-8-sig", None), ("cp1252",) * 2, ("utf-16",) * 2, ("utf-16-be",) * 2, ("utf-32",) * 2],
)
def test_encodings(load, save, written, given):
    path = save("a.txt", TEXT.replace("\n", "\r\n").encode(written))
    assert load(path, encoding=given, piece_bytes=9, batch_bytes=7)["text"] == LINES


@pytest.mark.parametrize("tokenizer", ["words", "bytes"])
def test_an_undecodable_byte_costs_one_line(load, save, tokenizer):
    result = load(save("a", b"caf\xe9\nbad\x81\n"), encoding="cp1252", tokenizer=tokenizer)
    assert (result["text"], result.rejected) == (["café".encode()], [(2, "invalid_utf8")])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_half_a_character_costs_one_line(load, save, encoding):
    data = "a\ud83d\nb\ufffd\n".encode(encoding, "surrogatepass")
    result = load(save("a", data), encoding=encoding)
    assert (result["text"], result.rejected) == (["b\ufffd".encode()], [(1, "invalid_utf8")])


def tar():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        (TEXT.encode("cp1252"), None, r"a\.txt:1.*--encoding"),
        (TEXT.encode("utf-16"), None, "--encoding utf-16"),
        (TEXT.encode("utf-16-be"), None, "--encoding utf-16-be"),
        ("Привет всем\nдоброе утро\n".encode("utf-16-le"), None, "--encoding utf-16-le"),
        (TEXT.encode("utf-16-le"), "utf-16", "utf-16-le"),
        (TEXT.encode("utf-8-sig"), "cp1252", "leave out --encoding"),
        (gzip.compress(b"text", mtime=0), None, r"ends in \.gz"),
        (tar(), None, "tar archive"),
        (random.Random(0).randbytes(4000), None, "not text"),
    ],
    ids=range(9),
)
def test_what_would_be_misread_is_refused(load, save, data, encoding, cause):
    with pytest.raises(InputError, match=cause):
        load(save("a.txt", data), encoding=encoding, max_rejects=0.01)


@pytest.mark.parametrize("suffix", PACKERS)
def test_archives_are_read_whole_or_refused(load, save, suffix):
    data = "".join(f"line {at * 7919 % 10007}\n" for at in range(2000)).encode()
    packed = PACKERS[suffix](data)
    for joined in (packed * 2, (packed + bytes(512)) * 2):
        assert load(save(f"a.{suffix}", joined), batch_bytes=5000)["text"] == lines_of(data * 2)
    truncated = (packed[:-1], packed[: len(packed) // 2], packed + packed[:20], b"")
    for damaged in (*truncated, packed + b"?" + packed[1:], data):
        with pytest.raises(InputError, match=rf"a\.{suffix} is truncated"):
            load(save(f"a.{suffix}", damaged))


def test_small_files_share_a_batch(load, tmp_path):
    for at in range(100, 400):
        (tmp_path / f"{at}.txt").write_text(f"\ufeff{at}\nend" if at % 2 else "")
    result = load(tmp_path)
    assert len(result.batches) == 1
    assert result["text"] == [line for at in range(101, 400, 2) for line in (b"%d" % at, b"end")]
    assert result.places == [(f"{at}.txt", line) for at in range(101, 400, 2) for line in (1, 2)]


def test_a_file_that_changes_or_goes_fails_the_read(save):
    path = save("a.txt", "one\n")
    spec = Spec(inputs=[path], output="/nowhere")
    pieces = reading.locate(list_sources(spec)[0], [])
    path.write_text("one\ntwo\n")
    with pytest.raises(InputError, match=r"a\.txt changed during the build"):
        list(reading.read(pieces, fields_of(spec)))
    path.unlink()
    with pytest.raises(InputError, match=r"a\.txt .* missing"):
        list(reading.read(pieces, fields_of(spec)))


def test_text_has_one_column(load, tmp_path):
    (tmp_path / "NOTES").write_text("About this corpus\n")
    with pytest.raises(InputError, match=r"NOTES is read as plain text.*--format"):
        load(tmp_path, label="label")
    (tmp_path / "a.jsonl").write_text('{"question": "why"}\n')
    with pytest.raises(InputError, match="NOTES is plain text and has no column 'question'"):
        load(tmp_path, text="question", mixed_formats=True)


TAGGED = "Ada NNP B-PER\nsang VBD O\n\nIt PRP O\nrained VBD O\n"


@pytest.mark.parametrize(
    ("name", "data", "format_"),
    [
        ("deu.train", "-DOCSTART- O\n\n" + TAGGED, "conll"),
        ("ner.txt", TAGGED.replace(" ", "\t"), "conll"),
        ("ud.txt", "# text = Go\n1\tGo" + "\t_" * 8 + "\n", "conllu"),
        ("pairs.txt", "Go.\tVa !\tby Ada\nHi.\tSalut.\t\n", "tsv"),
        ("export.txt", 'text,label\n"Dull, long",0\nA joy,1\n', "csv"),
        ("a.csv.1", "Dull,0\n", "csv"),
        ("a.jsonl.1", '{"text": "Dull"}\n', "jsonl"),
    ],
)
def test_columns_under_a_name_for_plain_text_stop_in_any_file(load, tmp_path, name, data, format_):
    for number in range(101):  # The probe looks at the first hundred.
        (tmp_path / f"{number}.txt").write_text("A line.\n")
    (path := tmp_path / name).write_text(data)
    with pytest.raises(InputError, match=f"{name} .*--format {format_} .*--format text"):
        load(tmp_path)
    assert load(path, format="text")["text"] == data.encode().splitlines()


@pytest.mark.parametrize(
    "data",
    [
        "\tAn indented line.\n\tAnd another.\n\tA third.\n",
        "One\ttab.\nNone here.\nNor here.\n",
        "Rain falls\nWind blows\n\nSnow melts\nSun shines\n",
        "Well, yes\nWell, no\nAh, well\n",
        "{laughs} Go on.\n[1] A note.\n",
    ],
)
def test_prose_is_not_taken_for_columns(load, save, data):
    assert load(save("a.txt", data))["text"] == data.encode().splitlines()


def test_documents_are_labelled_by_folder(load, tmp_path):
    for name, data in {
        "neg/1.csv": b"bad,\nvery",
        "pos/2": b"\xef\xbb\xbfgood",
        "pos/3": b"\xe9",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    result = load(tmp_path, format="documents", label="label")
    assert result.rows == [
        {"text": b"bad,\nvery", "label": b"neg"},
        {"text": b"good", "label": b"pos"},
    ]
    assert [reject.file for reject in result.rejects] == [str(tmp_path / "pos/3")]
    with pytest.raises(InputError, match="'text', 'label'"):
        load(tmp_path, format="documents", label="class")


line = st.lists(st.sampled_from([b"a", b"long words", b"\xff"]), max_size=4).map(b"".join)


@seeded
@given(st.lists(st.tuples(line, line), min_size=1), st.integers(3, 80), st.booleans())
def test_aligned_files_stay_paired(load, save, pairs, piece, packed):
    left = b"".join(pair[0] + b"\r\n" for pair in pairs)
    right = b"".join(pair[1] + b"\n" for pair in pairs)
    right = right[:-1] if pairs[-1][1] else right
    second = save("b.gz", gzip.compress(right)) if packed else save("b", right)
    result = load(parallel={"x": save("a", left), "y": second}, piece_bytes=piece, batch_bytes=16)
    good = [(at, x, y) for at, (x, y) in enumerate(pairs, 1) if b"\xff" not in x + y]
    assert list(zip(result.lines, result["x"], result["y"], strict=True)) == good
    assert [(it.line, it.file == str(second)) for it in result.rejects] == [
        (at, b"\xff" not in x) for at, (x, y) in enumerate(pairs, 1) if b"\xff" in x + y
    ]


@pytest.mark.parametrize("name", ["b", "b.gz"])
@pytest.mark.parametrize("count", [3, 200_000])
def test_unequal_aligned_files_give_both_counts(load, save, name, count):
    data = b"line\n" * (count + 1)
    files = {
        "x": save("a", data[5:]),
        "y": save(name, data if name == "b" else gzip.compress(data)),
    }
    with pytest.raises(InputError, match=f"a has {count} and .*{name} has {count + 1}"):
        load(parallel=files, piece_bytes=300_000)


def test_ntrex_is_read_whole(load, shared):
    files = {path.stem[:3]: path for path in (shared / "ntrex").glob("*.txt")}
    result = load(parallel=files, piece_bytes=200_000)
    assert len(result.lines) == 1997
    for name, path in files.items():
        assert result[name] == lines_of(path.read_bytes())
