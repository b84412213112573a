"""Facts, real and invented, and the sentences that a spec makes of them."""

import csv
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.randomness import Stream, sample, stream
from knowlab.core.jobs.reporter import Datasets, Row
from knowlab.core.science.asking.matching import Matcher, matches
from knowlab.core.science.asking.settings import Facts, fill

ONSETS = "b br d dr f g gr k kr l m n p r s t tr v z"
VOWELS = "aeiou"
ENDINGS = "bek dor lin mar nash rok tesh vak zin"


class Fact(NamedTuple):
    subject: str
    answers: tuple[str, ...]
    """The object, then its aliases."""
    is_in_paper: bool = False


@dataclass(frozen=True)
class Relation:
    templates: Facts
    facts: list[Fact]
    matcher: Matcher

    def question(self, fact: Fact) -> str:
        return fill(self.templates.question, subject=fact.subject)

    def statement(self, fact: Fact) -> str:
        return fill(self.templates.statement, subject=fact.subject, object=fact.answers[0])

    def cue(self, fact: Fact) -> str:
        """The statement up to its object. It ends in no space, which belongs to the next token."""
        opening, _, _ = self.templates.statement.partition("{object}")
        return fill(opening, subject=fact.subject).rstrip()

    def gives_itself_away(self, fact: Fact) -> bool:
        """As with Singapore or Mexico City, where echoing the question goes most of the way."""
        asked = f"{self.question(fact)} {self.cue(fact)}"
        return matches(asked, fact.answers) or matches(fact.answers[0], [fact.subject])

    def unrelated(self, fact: Fact, random: Stream) -> Fact:
        """Another fact, whose words don't hold this one's answer, nor the reverse."""
        start = random.randint(len(self.facts))
        # Random tries first. The scan after them ends even if nearly all objects are the same.
        tries = (random.randint(len(self.facts)) for _ in range(50))
        own_words = f"{self.question(fact)} {self.statement(fact)} {' | '.join(fact.answers)}"
        for index in chain(tries, range(start - len(self.facts), start)):
            other = self.facts[index]
            others_words = f"{self.statement(other)} {' | '.join(other.answers)}"
            if not matches(others_words, fact.answers) and not matches(own_words, other.answers):
                return other
        raise JobFailed(
            "too_few_examples",
            f"No fact has an object other than {fact.answers[0]!r}, "
            "or the statement itself says it; add facts with other objects",
        )


def load_relation(templates: Facts, datasets: Datasets, seed: int) -> Relation:
    """Rows with one subject become one fact, for which each of their objects is right."""
    rows = datasets[templates.dataset] if templates.dataset else _capitals()
    by_subject: dict[str, Fact] = {}
    for row in rows:
        # Accents and punctuation tell subjects apart: B is not B-, nor Cote Côte.
        key = " ".join(row["subject"].casefold().split())
        first = by_subject.get(key, Fact(row["subject"], (), row.get("is_in_paper", False)))
        answers = dict.fromkeys([*first.answers, row["object"], *row.get("aliases", [])])
        by_subject[key] = first._replace(answers=tuple(answers))
    facts = list(by_subject.values())
    matcher = Matcher(answer for fact in facts for answer in fact.answers)
    return Relation(templates, sample(facts, templates.limit, stream(seed, "facts")), matcher)


def invented_facts(count: int, seed: int) -> list[Fact]:
    """Pairs of made-up words of three syllables, all different."""
    random, onsets, endings = stream(seed, "invented facts"), ONSETS.split(), ENDINGS.split()
    names: dict[str, None] = {}
    while len(names) < 2 * count:
        parts = (
            choices[random.randint(len(choices))]
            for choices in (onsets, VOWELS, onsets, VOWELS, endings)
        )
        names["".join(parts).capitalize()] = None
    ordered = list(names)
    return [
        Fact(subject, (answer,))
        for subject, answer in zip(ordered[::2], ordered[1::2], strict=True)
    ]


def _capitals() -> list[Row]:
    lines = (
        (files("knowlab.core.science.asking") / "data" / "capitals.csv")
        .read_text("utf-8")
        .splitlines()
    )
    return [
        row
        | {
            "aliases": list(filter(None, row["aliases"].split("|"))),
            "is_in_paper": row["in_paper"] == "yes",
        }
        for row in csv.DictReader(lines)
    ]
