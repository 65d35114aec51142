import contextlib
import pickle
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import missing

from lengthwise.transforms.checks import probing
from lengthwise.transforms.formats import limits, reading
from lengthwise.transforms.formats.files import sources
from lengthwise.transforms.formats.records import arrow_schema
from lengthwise.transforms.options.spec import Spec


@dataclass
class Result:
    fields: tuple
    pieces: list
    batches: list

    @property
    def rows(self):
        return [row for batch in self.batches for row in batch.columns.to_pylist()]

    def __getitem__(self, name):
        return [row[name] for row in self.rows]

    @property
    def places(self):
        return [
            (Path(batch.paths[file]).name, line)
            for batch in self.batches
            for file, line in zip(batch.file.tolist(), batch.line.tolist(), strict=True)
        ]

    @property
    def lines(self):
        return [line for _, line in self.places]

    @property
    def rejects(self):
        return [reject for batch in self.batches for reject in batch.rejects]

    @property
    def rejected(self):
        return [(reject.line, reject.reason) for reject in self.rejects]


@pytest.fixture(scope="session")
def load():
    """Reads input as a build does, and checks what must hold for every format."""

    def load(*inputs, piece_bytes=None, batch_bytes=None, **options):
        spec = Spec(**{"inputs": inputs, "output": "/nowhere", "max_rejects": 1} | options)
        with contextlib.ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(sources, "PIECE_BYTES", piece_bytes or sources.PIECE_BYTES)
            patch.setattr(limits, "BATCH_BYTES", batch_bytes or limits.BATCH_BYTES)
            listed = sources.list_sources(spec)
            fields = probing.probe(spec, listed)
            pieces = []
            for source in listed:
                count = source.pieces
                surveys = [reading.survey(source, at) for at in range(count) if count > 1]
                located = reading.locate(source, pickle.loads(pickle.dumps(surveys)))
                assert [piece.index for piece in located] == list(range(count))
                assert sum(piece.size for piece in located) == source.size
                pieces += pickle.loads(pickle.dumps(located))
            tasks = [pieces] if len(pieces) == len(listed) else [[piece] for piece in pieces]
            batches = []
            for task in tasks:
                read = list(reading.read(task, fields))
                assert sum(batch.size for batch in read) == sum(piece.size for piece in task)
                batches += read
        for batch in batches:
            batch.columns.validate(full=True)
            assert batch.columns.schema == arrow_schema(fields)
            assert not any(column.null_count for column in batch.columns.columns)
            assert len(batch.columns) == len(batch.line) == len(batch.file)
        return Result(fields, pieces, batches)

    return load


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes a file into a folder of its own."""

    def save(name, data):
        path = tmp_path_factory.mktemp("input") / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return save


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[4] / "shared" / "data"
    if not folder.is_dir():
        missing("the public corpora in ../shared/data are absent")
    return folder
