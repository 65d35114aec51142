"""The cache never changes a result, whatever the state of its folder."""

import json

import pytest
from support import write_files

from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tokenizers.pretrained import disk_cache, loading, pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import rules_of

ABOUT = {"name": "text", "fields": ["text"], "tokenizer": "huggingface", "escaped": True}
LARGE = bytes(1 << 20)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "lengthwise" / "tokenizers"


def test_an_entry_serves_only_the_same_input_and_code(folder, monkeypatch):
    assert disk_cache.cached("tables", LARGE, lambda: b"first") == b"first"
    assert disk_cache.cached("tables", LARGE, lambda: b"second") == b"first"
    assert disk_cache.cached("tokens", LARGE, lambda: b"third") == b"third"
    assert disk_cache.cached("tables", LARGE + b" ", lambda: b"fourth") == b"fourth"
    monkeypatch.setattr(disk_cache, "_code_version", lambda: "another")
    assert disk_cache.cached("tables", LARGE, lambda: b"fifth") == b"fifth"


def test_a_damaged_entry_is_made_again(folder):
    disk_cache.cached("tables", LARGE, lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert disk_cache.cached("tables", LARGE, lambda: b"again") == b"again"


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.parent.write_text("This is a file.")
    assert disk_cache.cached("tables", LARGE, lambda: b"made") == b"made"


def test_the_folder_does_not_grow_for_ever(folder):
    for number in range(70):
        disk_cache.cached(f"tables{number}", LARGE, lambda: b"made")
    assert len(list(folder.iterdir())) == 64


@pytest.mark.parametrize("name", ["qwen", "llama2", "t5", "bert"])
def test_a_models_vocabulary_and_rules_come_back_without_parsing(folder, model, name, monkeypatch):
    monkeypatch.setattr(disk_cache, "_SMALL_SOURCE", 0)
    write_files(source := folder.parent.parent / "model", files := model(name).files)
    spec = Spec(inputs="in", output="out", tokenizer_file=source)

    def read():
        loading._parsed.cache_clear()
        vocabulary, assets = loading.read_model(str(source), Vocabulary(**ABOUT), spec)
        return (
            vocabulary,
            assets,
            loading.rules_for(loading.pretrained_of(vocabulary, assets.get), spec),
        )

    first = read()
    assert first[2] == rules_of(pretrained.read(str(source)))
    with monkeypatch.context() as patch:
        patch.setattr(pretrained, "_parsed", None)
        assert read() == first
    config = json.loads(files.get("tokenizer_config.json", "{}")) | {"pad_token": "<new>"}
    write_files(source, {"tokenizer_config.json": json.dumps(config)})
    assert read()[0].pad == first[0].size
