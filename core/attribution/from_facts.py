"""Prompts from facts. Whatever its class, each has two answered questions and then its own.

After bare statements a small model copies one of their objects even for a fact that it knows, and
few parametric prompts would be left.
"""

from core.attribution.prompts import Drops, Prompt
from core.attribution.target import Query, Target
from core.facts import Fact, Relation
from core.randomness import shuffled, stream


def prompts_from_facts(relation: Relation, target: Target, seed: int, drops: Drops) -> list[Prompt]:
    """Three for each fact: with the answer in the context, without it, and with a decoy."""
    facts = [fact for fact in relation.facts if not relation.gives_itself_away(fact)]
    drops.add("facts", "the question gives the answer away", len(relation.facts) - len(facts))
    prompts = []
    random = stream(seed, "contexts")
    for fact, is_known in zip(
        facts, target.knows([_tests(relation, fact) for fact in facts]), strict=True
    ):
        filler, other = (relation.unrelated(fact, random) for _ in range(2))
        told = {"present": fact, "absent": other, "decoy": other._replace(answers=fact.answers)}
        for context in ("present", "absent", "decoy"):
            earlier = shuffled([told[context], filler], random)
            answered = "".join(_answered(relation, each) for each in earlier)
            text = answered + _question(relation, fact)
            prompts.append(Prompt(text, fact.answers, fact.subject, is_known, context))
    return prompts


def _question(relation: Relation, fact: Fact) -> str:
    return f"Question: {relation.question(fact)}\nAnswer: {relation.cue(fact)}"


def _answered(relation: Relation, fact: Fact) -> str:
    return f"Question: {relation.question(fact)}\nAnswer: {relation.statement(fact)}\n\n"


def _tests(relation: Relation, fact: Fact) -> list[Query]:
    """The paper's three forms: a question, a dialogue, and a text that breaks off."""
    dialogue = (
        f"Alice: It has slipped my mind. {relation.question(fact)}\nBob: I know that one. "
        f"{relation.cue(fact)}"
    )
    return [
        (text, fact.answers) for text in (_question(relation, fact), dialogue, relation.cue(fact))
    ]
