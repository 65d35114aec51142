import pytest
from support import write_files

from lengthwise.dataset.format.stats import RecordStats
from lengthwise.transforms.checks.probing import probe
from lengthwise.transforms.formats.content.pieces import whole
from lengthwise.transforms.formats.files.sources import list_sources
from lengthwise.transforms.options.spec import Spec, anchored
from lengthwise.transforms.steps import chain
from lengthwise.transforms.steps.step import Context
from lengthwise.transforms.steps.user_code import read_code
from lengthwise.transforms.tasks import checks
from lengthwise.transforms.tasks.recipe import Recipe


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the values of each record that the steps leave, and the counts."""
    monkeypatch.chdir(tmp_path)

    def run(files, **options):
        write_files(tmp_path, files)
        if "parallel" not in options:
            options.setdefault("inputs", [name for name in files if not name.endswith(".py")])
        spec = anchored(Spec(output="out", **options))
        checks.check(spec)
        sources, code = list_sources(spec), read_code(spec)
        context = Context(Recipe.of(spec, probe(spec, sources, code)), code)
        batches = list(chain.chosen(list(map(whole, sources)), context))
        stats = RecordStats.sum(batch.stats() for batch in batches)
        chain.check(context, stats)
        rows = [[*row.values()] for batch in batches for row in batch.columns.to_pylist()]
        rows = [[v.decode() if isinstance(v, bytes) else v for v in row] for row in rows]
        return [row[0] if len(row) == 1 else tuple(row) for row in rows], stats

    return run
