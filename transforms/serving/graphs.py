"""What a dataset needs to take new input: its graph, its recipe and its tokenizers' files."""

from functools import cached_property

from lengthwise.dataset import storage
from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.vocabulary import MODEL
from lengthwise.transforms.fields.kinds import stored_fields
from lengthwise.transforms.graph.apply import Graph, load_model
from lengthwise.transforms.graph.preprocessing import traced
from lengthwise.transforms.options.spec import stored_spec
from lengthwise.transforms.steps.step import Context
from lengthwise.transforms.tasks.recipe import Recipe


class Graphs:
    def __init__(self, version: Version) -> None:
        version.check_graph()
        manifest = version.manifest
        self._folder = storage.local_copy(storage.join(version.path, MODEL), self)
        spec, fields, assets = (
            stored_spec(manifest),
            stored_fields(manifest),
            f"{self._folder}/assets",
        )
        self.shapes = manifest.plan.shapes
        self.recipe = Recipe.of(spec, fields, manifest.vocabularies)
        self.context = Context(self.recipe, None, assets)
        self.folders = {vocabulary.name: assets for vocabulary in manifest.vocabularies}

    @cached_property
    def published(self) -> Graph:
        return Graph(load_model(self._folder, self.context.spec))

    @cached_property
    def taking_ids(self) -> Graph:
        """Returns a graph with today's inputs for the fields that it cannot tokenize."""
        return Graph(traced(self.recipe, self.shapes, self.context.assets))
