"""The writer that is a language model (appendix C).

A whole reply is stored for all runs, and paid for once. Of any other, its run keeps the reason
alone: a resume then has the same prompts and the same count of calls, and a new run asks again.
"""

from collections import Counter
from collections.abc import Sequence

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.hashing import json_hash
from knowlab.core.basics.settings import Settings, WriterSettings
from knowlab.core.jobs.reporter import Replies, Reporter, read_json, stage_json, stop_if_asked
from knowlab.core.science.asking.matching import Matcher
from knowlab.core.science.attribution.prompts.writers.conversations import (
    LINE_TOKENS,
    ChatModel,
    Conversation,
    Dropped,
    Reply,
    judged,
)
from knowlab.core.science.attribution.prompts.writers.local_model import LocalModel
from knowlab.core.science.attribution.prompts.writers.rules import (
    MOST_ENTITIES,
    Request,
    RuleWriter,
    Task,
    Writer,
    before,
)
from knowlab.core.science.attribution.settings import Passages
from knowlab.core.science.attribution.states.encoders import Entity
from knowlab.core.science.models.hub import Models
from knowlab.core.specs.base import ModelSource

CONVERSATIONS_AT_ONCE = 256
DROPPED_FOLDER = "cache/dropped-replies"
TRIAL = Conversation(("Name the capital of Scotland. Reply with one word.",))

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


class PromptedWriter:
    def __init__(
        self,
        named: WriterSettings,
        model: ChatModel,
        replies: Replies,
        budget: int,
        reporter: Reporter,
    ) -> None:
        self.name = f"the model {named.model}"
        self._model, self._room = model, named.reasoning_tokens
        self._replies, self._budget, self._reporter = replies, budget, reporter
        self.dropped: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}
        for path in reporter.saved.paths(DROPPED_FOLDER):
            self._reasons |= read_json(reporter.saved, path)

    def check(self) -> None:
        if not self._model.check() or self._calls_left <= 0:
            return
        if not self._replies.find([key := self._key(TRIAL)]):
            ((_, reply),) = self._model.complete([TRIAL])
            if isinstance(reply := judged(reply), Dropped):
                raise JobFailed(
                    "writer_failed",
                    f"The writer's reply to a trial question was of no use: {reply.value}. If it "
                    "reasons at length, the operator raises its reasoning_tokens",
                )
            self._replies.add(key, reply)

    def close(self) -> None:
        self._model.close()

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
        return [_finished(request, reply) for request, reply in zip(requests, replies, strict=True)]

    @property
    def _calls_left(self) -> int:
        return self._budget - self._replies.paid_for() - len(self._reasons)

    def _key(self, conversation: Conversation) -> str:
        # Replies under keys without "whole" may be cut off, and their text doesn't tell.
        return json_hash(["whole", self._model.identity, conversation])

    def _drop_key(self, key: str) -> str:
        """With more room, a reply that was cut off deserves another try."""
        return f"{key} {self._room}"

    def _ask(self, stage: str, conversations: Sequence[Conversation]) -> list[str]:
        """Each conversation's reply, which is empty if it was dropped."""
        keys = list(map(self._key, conversations))
        found: dict[str, Reply] = {}
        for start in range(0, len(keys), 1000):
            found |= self._replies.find(keys[start : start + 1000])
        for key in keys:
            if reason := self._reasons.get(self._drop_key(key)):
                found[key] = Dropped[reason]
        missing = [
            item
            for item in dict(zip(keys, conversations, strict=True)).items()
            if item[0] not in found
        ]
        missing.sort(key=lambda item: item[1].reply_tokens)  # A local model batches like with like.
        if missing and len(missing) > (left := self._calls_left):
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
            replies = self._model.complete([conversation for _, conversation in chunk])
            reasons = {}
            try:
                for done, (index, given) in enumerate(replies, start + 1):
                    key = chunk[index][0]
                    reply = found[key] = judged(given)
                    if isinstance(reply, Dropped):
                        reasons[self._drop_key(key)] = reply.name
                    else:
                        self._replies.add(key, reply)
                    self._reporter.progress(stage, done, len(missing))
            finally:
                self._keep(reasons)
        self.dropped.update(reply.value for reply in found.values() if isinstance(reply, Dropped))
        return [reply if isinstance(reply := found[key], str) else "" for key in keys]

    def _keep(self, reasons: dict[str, str]) -> None:
        if reasons:
            path = f"{DROPPED_FOLDER}/{len(self._reasons):08}.json"
            self._reporter.commit(stage_json(self._reporter, path, reasons))
            self._reasons |= reasons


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


def open_writer(
    spec: Passages, settings: Settings, models: Models, replies: Replies, reporter: Reporter
) -> Writer:
    """The one that the operator has named: an endpoint, or a local model."""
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
