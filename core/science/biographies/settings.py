"""What a spec says of the world, its documents and its questions."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from knowlab.core.specs.base import Fraction, Section, Seed

Attribute = Literal["birth_date", "birth_city", "university", "major"]
ATTRIBUTES: tuple[Attribute, ...] = get_args(Attribute)
Attributes = Annotated[list[Attribute], Field(min_length=1, max_length=4)]
SampleSize = Annotated[int, Field(ge=1, le=1_000_000)] | Literal["all"]


class Pools(Section):
    """How many different names and values the world has."""

    first_names: int = Field(400, ge=1, le=400)
    """First names."""
    middle_names: int = Field(400, ge=1, le=400)
    """Middle names."""
    last_names: int = Field(1000, ge=1, le=1000)
    """Last names."""
    years: int = Field(200, ge=1, le=200)
    """Years of birth, from 1900."""
    cities: int = Field(200, ge=2, le=200)
    """Cities of birth."""
    universities: int = Field(200, ge=2, le=200)
    """Universities."""
    majors: int = Field(100, ge=2, le=100)
    """Majors."""
    templates: int = Field(20, ge=7, le=20)
    """Sentence templates for each attribute, of which an entity gets seven."""


class Corpus(Section):
    """The world, and how documents are drawn from it."""

    variant: Literal["single", "repeated"] = "repeated"
    """Whether a document has one paragraph about each of its entities, or two."""
    entities: int = Field(50_000, ge=10, le=1_000_000)
    """Entities that are trained on."""
    unknown_entities: int = Field(50_000, ge=10, le=1_000_000)
    """Entities that only evaluation sees."""
    entities_per_document: int = Field(3, ge=1, le=32)
    """Different entities in a document. Left out, it is 1 for the `single` variant."""
    noise: Fraction = 0
    """The chance, for each noisy attribute, that an entity's first paragraph has a wrong value."""
    noisy_attributes: Attributes = list(ATTRIBUTES)
    """The attributes that noise changes."""
    zipf_alpha: float = Field(0, ge=0, le=4)
    """The exponent of the entities' Zipf distribution; 0 is uniform."""
    world_seed: Seed = 0
    """Fixes the profiles and the evaluated entities. Left out, it is the run's seed."""
    pools: Pools = Pools()
    """How many different names and values the world has."""
    vocabulary: Literal["gpt2_used", "gpt2", "pieces"] = "gpt2_used"
    """GPT-2's tokens that the corpus needs; all of them; or a token a name, template and value."""

    @property
    def mentions(self) -> int:
        return 2 if self.variant == "repeated" else 1


class Batching(Section):
    """How many documents a step takes."""

    batch_size: int = Field(65_536, ge=1, le=4_194_304)
    """The size of a step, in `batch_unit`."""
    batch_unit: Literal["tokens", "documents"] = "tokens"
    """`tokens` takes as many whole documents as fit."""


class Scenarios(Section):
    """The three scenarios."""

    k: SampleSize = 200
    """Entities for each scenario and each frequency tenth; all of them where there are fewer."""
    distractors: int = Field(2, ge=0, le=31)
    """Other entities' paragraphs in the in-context test."""
    conflict_attributes: Attributes = ["birth_date", "university"]
    """The attributes that a conflicting context changes."""
