"""The writer that is a language model (appendix C). Each reply is stored, and paid for once."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from core.attribution.encoders import Entity
from core.attribution.writing import MOST_ENTITIES, Request, Task, before
from core.errors import JobFailed
from core.hashing import json_hash
from core.matching import Matcher
from core.reporting import Replies, Reporter, stop_if_asked

LINE_TOKENS = 64

EXAMPLE_PASSAGE = (
    "The Forth Bridge carries a railway across the Firth of Forth in Scotland. It opened in 1890, "
    "and was designed by John Fowler and Benjamin Baker. The Scottish landmark is a World Heritage "
    "Site."
)
SELECTION = (
    "Choose at most three of the listed entities. Leave out numbers, amounts and dates. Mix famous "
    "ones with obscure ones. Reply with the chosen entities, spelt as listed, one to a line."
)
EXAMPLE_SELECTION = (
    "Firth of Forth\nScotland\n1890\nJohn Fowler\nBenjamin Baker",
    "Scotland\nFirth of Forth\nBenjamin Baker",
)
# For each task, the instruction and the reply to the example.
INSTRUCTIONS: dict[Task, tuple[str, str]] = {
    "question": (
        "Write one question whose answer is the entity. It must make sense without the passage, "
        "use only the passage's facts, and have no part of the entity's name. Reply with the "
        "question alone.",
        "In which country does the Forth Bridge carry a railway across the Firth of Forth?",
    ),
    "dialogue": (
        "Alice has forgotten the entity's name. Write the one line in which she describes it to "
        "Bob, from the passage's facts alone and with no part of its name. Reply with her words "
        "alone.",
        "I keep forgetting the country where the Forth Bridge crosses the Firth of Forth.",
    ),
    "removal": (
        "Rewrite the passage without the entity, in any form: no name, abbreviation or adjective "
        "of it. Keep every other fact, name and number. Mend the grammar, and put no blank or "
        "vague filler in its place. Reply with the rewritten passage alone.",
        "The Forth Bridge carries a railway across the Firth of Forth. It opened in 1890, and was "
        "designed by John Fowler and Benjamin Baker. The landmark is a World Heritage Site.",
    ),
    "cue": (
        "Write one sentence that could follow the passage. It describes the entity clearly, and "
        "ends with the entity's exact name, which it must not use earlier. Reply with the "
        "sentence alone.",
        "The country in which the bridge stands is called Scotland.",
    ),
}


class Conversation(NamedTuple):
    turns: tuple[str, ...]
    """The user's and the model's, ending with the user's."""
    reply_tokens: int = LINE_TOKENS


Complete = Callable[[Sequence[Conversation]], Iterator[tuple[int, str]]]
"""Gives each conversation's index and reply, in any order."""
CONVERSATIONS_AT_ONCE = 256


class PromptedWriter:
    def __init__(
        self,
        name: str,
        identity: str,
        complete: Complete,
        replies: Replies,
        budget: int,
        reporter: Reporter,
    ) -> None:
        self.name, self._identity, self._complete = name, identity, complete
        self._replies, self._budget, self._reporter = replies, budget, reporter

    def select(
        self, passages: Sequence[str], candidates: Sequence[Sequence[Entity]]
    ) -> list[list[Entity]]:
        def turn(passage: str, names: str) -> str:
            return f"{SELECTION}\n\nPassage: {passage}\n\nEntities:\n{names}"

        example = (turn(EXAMPLE_PASSAGE, EXAMPLE_SELECTION[0]), EXAMPLE_SELECTION[1])
        conversations = [
            Conversation((*example, turn(passage, "\n".join(name for name, _ in own))))
            for passage, own in zip(passages, candidates, strict=True)
        ]
        chosen = []
        for reply, own in zip(
            self._ask("choosing entities", conversations), candidates, strict=True
        ):
            named = {
                entity: span for entity in own if (span := Matcher().find(reply, [entity.name]))
            }
            chosen.append(sorted(named, key=named.__getitem__)[:MOST_ENTITIES])
        return chosen

    def write(self, requests: Sequence[Request]) -> list[str]:
        def turn(task: Task, passage: str, name: str) -> str:
            return f"{INSTRUCTIONS[task][0]}\n\nPassage: {passage}\n\nEntity: {name}"

        conversations = [
            Conversation(
                (
                    turn(task, EXAMPLE_PASSAGE, "Scotland"),
                    INSTRUCTIONS[task][1],
                    turn(task, passage, entity.name),
                ),
                # A token is about four characters, so this leaves a rewrite room to spare.
                LINE_TOKENS + (len(passage) // 3 if task == "removal" else 0),
            )
            for task, passage, entity in requests
        ]
        replies = self._ask("writing prompts", conversations)
        return [
            _finished(request, reply.strip())
            for request, reply in zip(requests, replies, strict=True)
        ]

    def _ask(self, stage: str, conversations: Sequence[Conversation]) -> list[str]:
        keys = [json_hash([self._identity, conversation]) for conversation in conversations]
        found: dict[str, str] = {}
        for start in range(0, len(keys), 1000):
            found |= self._replies.find(keys[start : start + 1000])
        missing = [
            item
            for item in dict(zip(keys, conversations, strict=True)).items()
            if item[0] not in found
        ]
        missing.sort(key=lambda item: item[1].reply_tokens)  # A local model batches like with like.
        if len(missing) > (left := self._budget - self._replies.paid_for()):
            raise JobFailed(
                "writer_budget",
                f"{stage.capitalize()} takes {len(missing)} new calls, "
                f"and {left} of the budget of {self._budget} are left. "
                "Raise passages.max_writer_calls or lower passages.limit; "
                "the replies so far are kept",
            )
        for start in range(0, len(missing), CONVERSATIONS_AT_ONCE):
            stop_if_asked(self._reporter)
            chunk = missing[start : start + CONVERSATIONS_AT_ONCE]
            for done, (index, reply) in enumerate(
                self._complete([conversation for _, conversation in chunk]), start + 1
            ):
                found[chunk[index][0]] = reply
                self._replies.add(chunk[index][0], reply)
                self._reporter.progress(stage, done, len(missing))
        return [found[key] for key in keys]


def _finished(request: Request, reply: str) -> str:
    line = reply.partition("\n")[0]
    if request.task == "removal" or not reply:
        return reply
    if request.task == "cue":
        return before(line, request.entity.name)
    return (
        f"Q: {line}\nA:"
        if request.task == "question"
        else f"Alice: {line}\nBob: I know that one. It is"
    )
