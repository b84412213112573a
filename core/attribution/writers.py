"""Reaching the writer that the operator has named: an endpoint, or a local model."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache, partial

from core.attribution.prompted_writer import Complete, Conversation, PromptedWriter
from core.attribution.writing import RuleWriter, Writer
from core.errors import JobFailed
from core.models.generation import Decoder
from core.models.hub import Models
from core.models.loading import LanguageModel, messages_of, weights_hash
from core.reporting import Replies, Reporter, stop_if_asked
from core.settings import Settings, WriterSettings
from core.specs.base import ModelSource
from core.specs.probe import Passages

RETRIES = 6


def open_writer(
    spec: Passages, settings: Settings, models: Models, replies: Replies, reporter: Reporter
) -> Writer:
    if spec.writer is None:
        return RuleWriter()
    if (named := settings.writers.get(spec.writer)) is None:
        raise JobFailed("no_writer", f"This worker's KNOWLAB_WRITERS has no {spec.writer!r}")
    complete: Complete
    if named.base_url:
        identity, complete = f"{named.base_url} {named.model}", partial(_ask_endpoint, named)
    else:
        is_local = settings.model_folder and (settings.model_folder / named.model).is_dir()
        folder = models.folder(
            ModelSource(folder=named.model) if is_local else ModelSource(hub=named.model)
        )
        load = cache(partial(LanguageModel.load, folder))  # Not at all, if each reply is stored.
        identity, complete = weights_hash(folder), partial(_ask_model, load, reporter)
    return PromptedWriter(
        f"the model {named.model}", identity, complete, replies, spec.max_writer_calls, reporter
    )


def _ask_endpoint(
    named: WriterSettings, conversations: Sequence[Conversation]
) -> Iterator[tuple[int, str]]:
    import openai  # Half a second, which only this writer needs.

    # Never None, or the client would send the worker's own OPENAI_API_KEY to this endpoint.
    key = named.api_key.get_secret_value() if named.api_key else "none"

    def ask(conversation: Conversation) -> str:
        answer = client.chat.completions.create(
            model=named.model,
            messages=messages_of(conversation.turns),
            temperature=0,
            max_tokens=conversation.reply_tokens,
        )
        return answer.choices[0].message.content or ""

    failure = None
    with (
        openai.OpenAI(
            base_url=named.base_url, api_key=key, max_retries=RETRIES, timeout=120
        ) as client,
        ThreadPoolExecutor(named.concurrency) as threads,
    ):
        calls = {
            threads.submit(ask, conversation): index
            for index, conversation in enumerate(conversations)
        }
        for call in as_completed(calls):
            if call.cancelled():
                continue
            if error := call.exception():
                # Calls that are under way have been paid for, so they are still collected.
                failure = failure or error
                for waiting in calls:
                    waiting.cancel()
            else:
                yield calls[call], call.result()
    if failure:
        # Not the error's text: a server may quote the key that it refuses.
        cause = f"{type(failure).__name__} {getattr(failure, 'status_code', '')}".strip()
        raise JobFailed(
            "writer_failed",
            f"The writer failed: {cause}. Its replies so far are kept; retry the run",
        )


def _ask_model(
    load: Callable[[], LanguageModel], reporter: Reporter, conversations: Sequence[Conversation]
) -> Iterator[tuple[int, str]]:
    model = load()
    prompts = model.encode([model.chat(*conversation.turns) for conversation in conversations])
    decoder = Decoder(
        model.network, max(conversation.reply_tokens for conversation in conversations)
    )
    fitting = [index for index, prompt in enumerate(prompts) if decoder.fits(prompt)]
    yield from ((index, "") for index in set(range(len(prompts))) - set(fitting))

    def is_finished(place: int, tokens: list[int]) -> bool:
        return len(tokens) >= conversations[fitting[place]].reply_tokens

    for place, completion in decoder.each([prompts[index] for index in fitting], is_finished):
        yield fitting[place], model.decode(completion.tokens)
        stop_if_asked(reporter)  # Unlike an endpoint's, these replies cost nothing but time.
