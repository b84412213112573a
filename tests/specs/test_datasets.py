import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core import datasets
from core.datasets import read_dataset
from core.errors import Invalid, TooLarge
from tests.support import shared_file

FACTS = [
    {"subject": "Côte d'Ivoire", "object": "NA"},
    {"subject": "Bond, J.", "object": "007", "aliases": ["No", "x"]},
]


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("csv", 'subject,object,aliases\nCôte d\'Ivoire,NA,\n"Bond, J.",007,No|x\n'),
        (
            "csv",
            "\ufeffSUBJECT ; Object;Aliases;Notes\r\nCôte d'Ivoire;NA;;a\r\n;;;\r\n\r\nBond, "
            "J.; 007 ;No | x;b\r\n",
        ),
        (
            "csv",
            "sep=,\nMy facts,,\n\n,object,subject,aliases\r0,NA,Co\u0302te "
            'd\'Ivoire\r,object,subject,aliases\r1,007, "Bond, J.",No|x',
        ),
        ("csv", "subject\tobject\taliases\nCôte d'Ivoire\tNA\nBond, J.\t007\tNo|x\t\t\n"),
        ("tsv", "subject\tobject\taliases\nCôte d'Ivoire\tNA\t\nBond, J.\t007\tNo|x\n"),
        ("json", json.dumps(FACTS)),
        ("json", json.dumps({"title": "Facts", "rows": FACTS})),
        (
            "json",
            json.dumps(
                {
                    "prompt_templates": [],
                    "samples": [FACTS[0] | {"subject": "C\\u00f4te d'Ivoire"}, FACTS[1]],
                }
            ),
        ),
        (
            "jsonl",
            '\ufeff{"Subject": "Côte d\'Ivoire", "OBJECT": "NA", "aliases": null}\r\n\r\n'
            + json.dumps(FACTS[1]),
        ),
    ],
)
def test_facts_read_the_same_however_they_were_saved(format, text):
    assert read_dataset(text.encode(), "facts", format) == FACTS


cells = st.text(st.sampled_from("aé字,;\t\"'\n|0 ="), min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(st.fixed_dictionaries({"title": cells, "text": cells}), min_size=1),
    st.sampled_from(",;\t"),
)
def test_what_a_spreadsheet_writes_is_read_back(rows, separator):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["title", "text"], delimiter=separator)
    writer.writeheader()
    writer.writerows(rows)
    assert read_dataset(text.getvalue().encode(), "passages", "csv") == rows


def test_a_number_in_json_keeps_its_spelling_and_other_headers_can_be_mapped():
    assert read_dataset(b'[{"subject": 1.50, "object": 1e3}]', "facts", "json") == [
        {"subject": "1.50", "object": "1e3"}
    ]
    content = "Country,Capital\nPerú,Lima".encode("cp1252")
    assert read_dataset(
        content, "facts", "csv", "cp1252", {"subject": "country", "object": "Capital"}
    ) == [{"subject": "Perú", "object": "Lima"}]


@pytest.mark.parametrize(
    ("format", "content", "cause"),
    [
        ("csv", b"country,capital\nPeru,Lima", "No line names the columns subject and object"),
        ("csv", b"subject,object\nPeru,Lima\nUSA,Washington, D.C.", "Line 3 has more cells"),
        ("csv", b'title\nsubject,object\n"a\nb",c\nPeru,', "Line 5 has no object"),
        (
            "csv",
            b'subject,object\n"Peru,Lima\nChile,Santiago',
            "Line 2 has a stray or unclosed quot",
        ),
        ("csv", b"subject,object,Object\na,b,c", "'object' twice"),
        ("csv", b"subject,object\nPer\xfa,Lima", "Line 2 is not utf-8"),
        ("csv", b"subject,object\n", "no rows"),
        ("json", b'{"subject": "a", "object": "b"}\n{}', "use the format jsonl"),
        ("json", b'[{"subject": "a", "object": true}]', "Record 1 has True"),
        ("json", b"[" * 100_000, "nested too deeply"),
        ("jsonl", b'{"subject": "a", "object": "b"}\n\n{"subject"', "Line 3"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_ambiguous_is_refused_with_its_line_and_cause(format, content, cause):
    with pytest.raises(Invalid, match=cause):
        read_dataset(content, "facts", format)


def test_rows_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(datasets, "MAX_ROWS", 2)
    with pytest.raises(TooLarge):
        read_dataset(b"subject,object\n" + b"a,b\n" * 3, "facts", "csv")


@pytest.mark.parametrize(
    "document",
    [
        {
            "data": [
                {
                    "title": "T",
                    "paragraphs": [
                        {
                            "context": "C",
                            "qas": [
                                {"question": "Q", "answers": [{"text": "A b"}, {"text": "A b"}]}
                            ],
                        }
                    ],
                }
            ]
        },
        [
            {
                "title": "T",
                "context": "C",
                "question": "Q",
                "answers": {"text": ["A b"], "answer_start": [0]},
            }
        ],
        [{"title": "T", "context": "C", "qText": "Q", "answers": ["A b"]}],
        [
            {
                "title": "T",
                "context": "C",
                "utterance": "Q",
                "targetValue": '(list (description "A b"))',
            }
        ],
    ],
)
def test_questions_are_read_in_their_published_layouts(document):
    assert read_dataset(json.dumps(document).encode(), "qa", "json") == [
        {"question": "Q", "answers": ["A b"], "context": "C", "title": "T"}
    ]


@pytest.mark.parametrize(
    ("name", "kind", "rows"),
    [
        ("relations/landmark_in_country.json", "facts", 836),
        ("squad/xquad.en.json", "qa", 1190),
        ("webquestions/test.json", "qa", 2032),
        ("wikipedia/passages.jsonl", "passages", 3000),
    ],
)
def test_the_public_files_are_read_whole(name, kind, rows):
    file = shared_file(name)
    assert len(read_dataset(file.read_bytes(), kind, file.suffix[1:])) == rows
