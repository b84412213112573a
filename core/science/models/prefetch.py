"""Filling the hub's cache with a spec's models, for workers that can't reach the hub."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.settings import Settings, WriterSettings
from knowlab.core.science.models.hub import Models
from knowlab.core.specs.base import ModelSource, RunSpec, Section
from knowlab.core.specs.revisions import listed, step_in


def prefetch(
    specs: Iterable[RunSpec], models: Models, settings: Settings
) -> Iterator[tuple[ModelSource, Path | JobFailed]]:
    """Each hub model and tokenizer, with its folder or why it has none."""
    wanted: dict[ModelSource, bool] = {}
    for spec in specs:
        for source in _sources_in(spec, models, settings):
            if tokenizer := source.tokenizer_source:
                wanted.setdefault(tokenizer, False)
            wanted[source.model_copy(update={"tokenizer": None})] = True
    for source, with_weights in wanted.items():
        if source.hub:
            try:
                yield source, (models.folder if with_weights else models.tokenizer_folder)(source)
            except JobFailed as error:
                yield source, error


def _sources_in(value: object, models: Models, settings: Settings) -> Iterator[ModelSource]:
    """In any kind's spec, `revisions` are those of the `model` beside them."""
    if isinstance(value, ModelSource):
        yield value
    elif isinstance(value, Section):
        fields = dict(value)
        if isinstance(model := fields.get("model"), ModelSource) and fields.get("revisions"):
            fields["model"] = [model.at(name) for name in _revisions(value, model, models)]
        if isinstance(name := fields.get("writer"), str) and name in settings.writers:
            yield from _local_model(settings.writers[name], settings)
        yield from _sources_in(fields, models, settings)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _sources_in(item, models, settings)


def _revisions(section: Section, model: ModelSource, models: Models) -> list[str]:
    if not model.hub:
        return [model.revision]
    fields = dict(section)
    given = fields.get("revision_steps", {})
    return listed(fields["revisions"]) or [
        name for name in models.revisions(model) if name in given or step_in(name) is not None
    ]


def _local_model(writer: WriterSettings, settings: Settings) -> Iterator[ModelSource]:
    is_in_folder = settings.model_folder and (settings.model_folder / writer.model).is_dir()
    if not writer.base_url and not is_in_folder:
        yield ModelSource(hub=writer.model)
