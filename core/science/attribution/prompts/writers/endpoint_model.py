"""A writer's model behind an OpenAI-compatible endpoint.

Nothing tells beforehand what an endpoint takes. OpenAI's reasoning models refuse `max_tokens` and
a temperature, other servers refuse or ignore `max_completion_tokens`, and a high limit counts
against rate limits and contexts. So calls start with what most take, and adapt to the answers.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any

import openai
from openai.types.chat import ChatCompletion

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.proxies import http_client
from knowlab.core.basics.settings import WriterSettings
from knowlab.core.jobs.reporter import Reporter, stop_if_asked
from knowlab.core.science.attribution.prompts.writers.conversations import (
    LINE_TOKENS,
    Conversation,
    Dropped,
    Reply,
    after_thought,
    shows_thought,
)
from knowlab.core.science.models.loading import messages_of

RETRIES = 6
TIMEOUT_SECONDS = 240
REFUSAL_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")


class EndpointModel:
    def __init__(self, named: WriterSettings, reporter: Reporter) -> None:
        self._named, self._reporter = named, reporter
        self.identity = [named.base_url, named.model, named.reasoning_effort]
        self._limit_name, self._takes_temperature = "max_tokens", True
        self._is_reasoner = False
        url = str(named.base_url)
        transport: Any = http_client(url, follow_redirects=True)
        self._client = openai.OpenAI(
            base_url=url,
            # Never None, or the client would send the worker's own OPENAI_API_KEY to this endpoint.
            api_key=named.api_key.get_secret_value() if named.api_key else "none",
            max_retries=RETRIES,
            timeout=TIMEOUT_SECONDS,
            http_client=transport,
        )

    def check(self) -> bool:
        return True

    def close(self) -> None:
        self._client.close()

    def complete(self, conversations: Sequence[Conversation]) -> Iterator[tuple[int, Reply]]:
        failure = None
        with ThreadPoolExecutor(self._named.concurrency) as threads:
            calls = {
                threads.submit(self._reply, conversation): index
                for index, conversation in enumerate(conversations)
            }
            try:
                while calls:
                    for call in wait(calls, timeout=1, return_when=FIRST_COMPLETED).done:
                        index = calls.pop(call)
                        if error := call.exception():
                            failure = failure or error
                        else:
                            yield index, call.result()
                    if failure or self._reporter.should_stop():
                        # Calls that are under way have been paid for, so they are still collected.
                        calls = {call: index for call, index in calls.items() if not call.cancel()}
            finally:
                threads.shutdown(cancel_futures=True)
        stop_if_asked(self._reporter)
        if failure:
            # Not the error's text: a server may quote the key that it refuses.
            cause = f"{type(failure).__name__} {getattr(failure, 'status_code', '')}".strip()
            raise JobFailed(
                "writer_failed",
                f"The writer failed: {cause}. Its replies so far are kept; retry the run",
            )

    def _reply(self, conversation: Conversation) -> Reply:
        room = self._named.reasoning_tokens
        if room and not self._is_reasoner:
            # Reasoning may leave no trace but a reply that is cut off, which gets a second try.
            reply = self._ask(conversation, 0)
            if reply is not Dropped.CUT_OFF:
                return reply
        return self._ask(conversation, room)

    def _ask(self, conversation: Conversation, room: int) -> Reply:
        while True:
            options: dict[str, Any] = {self._limit_name: conversation.reply_tokens + room}
            if self._takes_temperature:
                options["temperature"] = 0
            if self._named.reasoning_effort:
                options["reasoning_effort"] = self._named.reasoning_effort
            try:
                answer = self._client.chat.completions.create(
                    model=self._named.model, messages=messages_of(conversation.turns), **options
                )
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                complaint = error.message.lower()
                if error.code in REFUSAL_CODES:
                    return Dropped.REFUSED
                if "max_tokens" in options and "max_tokens" in complaint and "support" in complaint:
                    self._limit_name, self._is_reasoner = "max_completion_tokens", True
                    room = self._named.reasoning_tokens
                elif "temperature" in options and "temperature" in complaint:
                    self._takes_temperature = False
                elif room and ("tokens" in complaint or "context" in complaint):
                    room = room // 2 if room > LINE_TOKENS else 0
                elif "context" in complaint:
                    return Dropped.TOO_LONG
                else:
                    raise
            else:
                if _has_reasoned(answer):
                    self._is_reasoner = True
                return _reply_in(answer)


def _has_reasoned(answer: ChatCompletion) -> bool:
    message = answer.choices[0].message
    details = answer.usage and answer.usage.completion_tokens_details
    return bool(
        (details and details.reasoning_tokens)
        or any(getattr(message, name, None) for name in ("reasoning", "reasoning_content"))
        or shows_thought(message.content or "")
    )


def _reply_in(answer: ChatCompletion) -> Reply:
    choice = answer.choices[0]
    if choice.message.refusal or choice.finish_reason == "content_filter":
        return Dropped.REFUSED
    # Servers have several words for a natural end, and some give none.
    if choice.finish_reason in ("length", "model_length", "abort", "error"):
        return Dropped.CUT_OFF
    return after_thought(choice.message.content or "")
