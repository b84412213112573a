"""The kinds of dataset: their columns, and the names that published files give those.

A dotted name reaches into nested records. Where the name of a kind's first column passes through
a list, as `qas.question` does, each item of that list is a row. The other columns are looked for
in that item first, and then in the records around it.
"""

from dataclasses import dataclass

from knowlab.core.specs.base import DatasetKind

Source = tuple[str, ...]
"""The file's columns that fill one of ours. Only a list can take more than one."""


@dataclass(frozen=True)
class Column:
    name: str
    is_required: bool = False
    is_list: bool = False
    other_sources: tuple[Source, ...] = ()
    """Tried in order, where the file has no column of our name."""


COLUMNS: dict[DatasetKind, tuple[Column, ...]] = {
    "facts": (
        Column("subject", is_required=True),
        Column("object", is_required=True),
        Column("aliases", is_list=True, other_sources=(("alias",),)),
    ),
    "passages": (
        Column("title", is_required=True),
        Column("text", is_required=True, other_sources=(("passage",),)),
    ),
    "qa": (
        Column(
            "question",
            is_required=True,
            other_sources=(
                ("qText",),  # WebQuestions
                ("utterance",),  # Its first release
                ("qas.question",),  # MRQA
                ("paragraphs.qas.question",),  # SQuAD
            ),
        ),
        Column(
            "answers",
            is_list=True,
            other_sources=(
                ("answer",),
                ("Answer.Value", "Answer.Aliases"),  # TriviaQA
                ("targetValue",),  # WebQuestions' first release
            ),
        ),
        Column("context"),
        Column("title"),
    ),
}
