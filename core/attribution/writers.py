"""Reaching the writer that the operator has named: an endpoint, or a local model."""

from core.attribution.conversations import ChatModel
from core.attribution.local_model import LocalModel
from core.attribution.prompted_writer import PromptedWriter
from core.attribution.writing import RuleWriter, Writer
from core.models.hub import Models
from core.reporting import Replies, Reporter
from core.settings import Settings
from core.specs.base import ModelSource
from core.specs.probe import Passages


def open_writer(
    spec: Passages, settings: Settings, models: Models, replies: Replies, reporter: Reporter
) -> Writer:
    if spec.writer is None:
        return RuleWriter()
    named = settings.writers[spec.writer]
    model: ChatModel
    if named.base_url:
        # Importing openai takes half a second, which only this writer needs.
        from core.attribution.endpoint_model import EndpointModel

        model = EndpointModel(named, reporter)
    else:
        is_local = settings.model_folder and (settings.model_folder / named.model).is_dir()
        source = ModelSource(folder=named.model) if is_local else ModelSource(hub=named.model)
        model = LocalModel(named, source, models, reporter)
    return PromptedWriter(named, model, replies, spec.max_writer_calls, reporter)
