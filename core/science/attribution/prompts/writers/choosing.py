"""Reaching the writer that the operator has named: an endpoint, or a local model."""

from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.reporter import Replies, Reporter
from knowlab.core.science.attribution.prompts.writers.conversations import ChatModel
from knowlab.core.science.attribution.prompts.writers.local_model import LocalModel
from knowlab.core.science.attribution.prompts.writers.prompted import PromptedWriter
from knowlab.core.science.attribution.prompts.writers.rules import RuleWriter, Writer
from knowlab.core.science.attribution.settings import Passages
from knowlab.core.science.models.hub import Models
from knowlab.core.specs.base import ModelSource


def open_writer(
    spec: Passages, settings: Settings, models: Models, replies: Replies, reporter: Reporter
) -> Writer:
    if spec.writer is None:
        return RuleWriter()
    named = settings.writers[spec.writer]
    model: ChatModel
    if named.base_url:
        # Importing openai takes half a second, which only this writer needs.
        from knowlab.core.science.attribution.prompts.writers.endpoint_model import EndpointModel

        model = EndpointModel(named, reporter)
    else:
        is_local = settings.model_folder and (settings.model_folder / named.model).is_dir()
        source = ModelSource(folder=named.model) if is_local else ModelSource(hub=named.model)
        model = LocalModel(named, source, models, reporter)
    return PromptedWriter(named, model, replies, spec.max_writer_calls, reporter)
