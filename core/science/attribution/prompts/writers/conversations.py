"""What a language model is asked as a writer, and what counts as its whole reply."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple, Protocol

LINE_TOKENS = 64
THOUGHT_START = re.compile(r"<(think|thinking|thought)>|\[THINK\]|<\|channel\|>")
THOUGHT_END = re.compile(
    r"</(?:think|thinking|thought)>|\[/THINK\]|<\|channel\|>final<\|message\|>"
)
# Not any "I can't": that is also how Alice says that she has forgotten a name.
REFUSAL = re.compile(
    r"((I.m|I am) (sorry|afraid)|sorry|I apologi[sz]e|unfortunately|as an AI[^,]*|but|[ ,.])*"
    r"I( can.?t| cannot| won.t| will not|(.m| am) (unable|not able) to) "
    r"(help(?! but| \w+ing)|assist|comply|fulfill?|provide|do (that|this)|(re)?write|generate)\b",
    re.IGNORECASE,
)


class Conversation(NamedTuple):
    turns: tuple[str, ...]
    """The user's and the model's, ending with the user's."""
    reply_tokens: int = LINE_TOKENS
    """For the reply itself. Reasoning gets its own room."""


class Dropped(Enum):
    CUT_OFF = "cut off at the limit of tokens"
    REFUSED = "refused"
    EMPTY = "empty"
    TOO_LONG = "the passage is too long for the writer"


Reply = str | Dropped


class ChatModel(Protocol):
    @property
    def identity(self) -> object:
        """All that a whole reply depends on, besides the conversation."""

    def check(self) -> bool:
        """Fail for what can be seen at no cost. True if only a call can tell that it works."""

    def complete(self, conversations: Sequence[Conversation]) -> Iterator[tuple[int, Reply]]:
        """Each conversation's index and reply, in any order."""

    def close(self) -> None: ...


def shows_thought(text: str) -> bool:
    return bool(THOUGHT_START.search(text) or THOUGHT_END.search(text))


def after_thought(text: str) -> Reply:
    """Only the end is looked for, because some chat templates write the start themselves."""
    text = THOUGHT_END.split(text)[-1]
    return Dropped.CUT_OFF if THOUGHT_START.search(text) else text


def judged(reply: Reply) -> Reply:
    """A reply that came to its end may still say nothing, or decline in words."""
    if isinstance(reply, Dropped):
        return reply
    if not (text := reply.strip()):
        return Dropped.EMPTY
    return Dropped.REFUSED if REFUSAL.match(text) else text
