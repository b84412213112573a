"""A writer's model that runs in the job. It loads when a reply is missing, and not before."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.settings import Precision, WriterSettings
from knowlab.core.jobs.reporter import Reporter, stop_if_asked
from knowlab.core.science.attribution.prompts.writers.conversations import (
    Conversation,
    Dropped,
    Reply,
    after_thought,
    shows_thought,
)
from knowlab.core.science.models.batching import Tokens
from knowlab.core.science.models.checking import check_model
from knowlab.core.science.models.devices import best_device, has_bfloat16, release_memory
from knowlab.core.science.models.generation import Decoder
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import LanguageModel, weights_hash
from knowlab.core.specs.base import ModelSource


class LocalModel:
    def __init__(
        self, named: WriterSettings, source: ModelSource, models: Models, reporter: Reporter
    ) -> None:
        self._named, self._source, self._models, self._reporter = named, source, models, reporter
        device = best_device()
        is_halved = device.type == "cuda" and has_bfloat16(device)
        self._precision: Precision = named.precision or ("bfloat16" if is_halved else "float32")
        self._loaded: LanguageModel | None = None

    @cached_property
    def identity(self) -> object:
        return [weights_hash(self._models.folder(self._source)), self._precision]

    def check(self) -> bool:
        if not check_model(self._models, self._source).chat_template:
            raise JobFailed(
                "no_chat_template", f"The writer {self._named.model} has no chat template"
            )
        return False

    def close(self) -> None:
        self._loaded = None
        release_memory()

    def complete(self, conversations: Sequence[Conversation]) -> Iterator[tuple[int, Reply]]:
        model = self._model
        prompts = model.encode([model.chat(*conversation.turns) for conversation in conversations])
        context = Decoder(model.network, 1).context

        def limit(index: int, room: int) -> int:
            wanted = conversations[index].reply_tokens + room
            return min(wanted, context - len(prompts[index])) if context else wanted

        limits, roomier = {}, {}
        for index, conversation in enumerate(conversations):
            if limit(index, 0) < conversation.reply_tokens:
                yield index, Dropped.TOO_LONG
            else:
                limits[index] = conversation.reply_tokens
        for index, reply, text in self._decode(prompts, limits):
            more = limit(index, self._named.reasoning_tokens)
            if reply is Dropped.CUT_OFF and shows_thought(text) and more > limits[index]:
                roomier[index] = more
            else:
                yield index, reply
        yield from ((index, reply) for index, reply, _ in self._decode(prompts, roomier))

    @property
    def _model(self) -> LanguageModel:
        if self._loaded is None:
            self._loaded = LanguageModel.load(self._models.folder(self._source), self._precision)
        return self._loaded

    def _decode(
        self, prompts: Sequence[Tokens], limits: dict[int, int]
    ) -> Iterator[tuple[int, Reply, str]]:
        """The index, reply and raw text of each prompt that has a limit of new tokens."""
        if not limits:
            return
        model, decoder = self._model, Decoder(self._model.network, max(limits.values()))
        fitting = [index for index in limits if decoder.fits(prompts[index])]
        end = [model.tokenizer.eos_token_id]  # Which some models' own settings leave out.

        def is_finished(place: int, tokens: Tokens) -> bool:
            stop_if_asked(self._reporter)  # Unlike an endpoint's, these replies cost only time.
            return len(tokens) >= limits[fitting[place]] or tokens[-1:] == end

        for place, completion in decoder.each([prompts[index] for index in fitting], is_finished):
            index, tokens = fitting[place], completion.tokens
            # With the special tokens, which may be those that mark a thought.
            text = str(model.tokenizer.decode(tokens))
            # A template that can't switch reasoning off may end by opening the thought.
            if after_thought(model.tokenizer.decode(prompts[index][-4:])) is Dropped.CUT_OFF:
                text = f"<think>{text}"
            is_cut_off = len(tokens) >= limits[index] and tokens[-1:] != end
            yield index, Dropped.CUT_OFF if is_cut_off else self._plain(after_thought(text)), text
            stop_if_asked(self._reporter)
        done = set(fitting)
        yield from self._decode(prompts, {i: n for i, n in limits.items() if i not in done})

    def _plain(self, reply: Reply) -> Reply:
        if isinstance(reply, str):
            for token in self._model.tokenizer.added_tokens_decoder.values():
                reply = reply.replace(token.content, "") if token.special else reply
        return reply
