import csv
import gzip
import io
import json
import tracemalloc
import zipfile
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knowlab.core.basics.errors import Invalid, TooLarge
from knowlab.core.basics.hashing import json_hash, json_list_hash
from knowlab.core.datasets import limits, read_dataset, read_file, read_upload
from tests.support import shared_file

FACTS = [
    {"subject": "Côte d'Ivoire", "object": "NA"},
    {"subject": "Bond, J.", "object": "007", "aliases": ["No", "x"]},
]
FACT_CELLS = [
    ["subject", "object", "aliases"],
    ["Côte d'Ivoire", "NA"],
    ["Bond, J.", "007", "No|x"],
]


def table(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode()


def json_lines(*records):
    return "\n".join(map(json.dumps, records)).encode()


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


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
    assert read_upload(
        content, "facts", "csv", "cp1252", {"subject": "country", "object": "Capital"}
    ).rows == [{"subject": "Perú", "object": "Lima"}]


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
        ("json", b"", "is empty"),
        ("json", b"// Facts\n[]", "Line 1, column 1, .* near '// Facts"),
        (
            "json",
            b'[{"Country": "a", "is": {"in": 1}}]',
            "columns are 'Country', 'is.in'.*--column",
        ),
        ("json", b'[{"subject": "a", "object": ["b", "c"]}]', "as its object, 2 values"),
        ("json", b'[{"subject": "a", "object": {"en": "b"}}]', "--column object:object.en"),
        ("json", b'{"train": [{"a": 1}], "test": [{"a": 1}]}', "several lists.*'train', 'test'"),
        ("csv", b"Capitals\nCountry;City\nPeru;Lima", "the file has 'Country', 'City'"),
        ("csv", b"subject;object;aliases\na;b;['c', 'd", "Line 2 .* a list with no end"),
        ("csv", b"subject;object;aliases\na;b;['c' ... 'd']", "Line 2 .* a broken list"),
        ("tsv", b'subject\tobject\n"a ""b"""\tc\n"d\te', "Line 3 has a stray"),
        ("csv", gzip.compress(b"subject,object\na,b")[:-9], "gzip file is damaged"),
        ("csv", b"\xd0\xcf\x11\xe0\xa1", "an .xls workbook"),
        ("parquet", b"subject,object\na,b", "not Parquet"),
        ("xlsx", b"subject,object\na,b", "not an .xlsx"),
        ("xlsx", workbook(a=FACT_CELLS, b=FACT_CELLS), "The sheets 'a', 'b' all have"),
        ("xlsx", workbook(a=[*FACT_CELLS, [], ["Peru"]]), "Row 5 has no object"),
        (None, b"subject,object\na,b", "Give the format"),
        ("json", b'[{"subject": "a", "object": true}]', "Record 1 has, as its object, True"),
        ("json", b"[" * 100_000, "nested too deeply"),
        ("jsonl", b'{"subject": "a", "object": "b"}\n\n{"subject"', "Line 3"),
    ],
    ids=lambda value: "file" if isinstance(value, bytes) else value,
)
def test_what_is_ambiguous_is_refused_with_its_line_and_cause(format, content, cause):
    with pytest.raises(Invalid, match=cause):
        read_dataset(content, "facts", format)


def test_rows_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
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
    assert len(read_file(shared_file(name), kind)) == rows


@pytest.mark.parametrize(
    ("name", "question", "answers", "count"),
    [
        ("competition.json.gz", "base_prompt", "target_true", 1),
        ("conflictqa.json", "question", "ground_truth", 1),
        ("fakepedia.json", "query", "fact_parent.object", 1),
        ("memotrap.csv", "prompt", "classes", 2),
    ],
)
def test_other_published_layouts_need_only_their_column_names(name, question, answers, count):
    content = shared_file(f"conflicts/{name}").read_bytes()
    columns = {"question": question, "answers": answers}
    rows = read_upload(content, "qa", name.split(".")[1], columns=columns).rows
    assert len(rows) >= 300 and {len(row["answers"]) for row in rows} == {count}


FORMS = {
    "facts.csv": table(FACT_CELLS),
    "facts.TSV": table(FACT_CELLS, "\t"),
    "lines.json": json_lines(*FACTS),
    "list.jsonl": json.dumps(FACTS, indent=1).encode(),
    "facts.ndjson": json_lines(*FACTS),
    "lists_of_one.json": json.dumps([FACTS[0] | {"object": ["NA"]}, [FACTS[1]]]).encode(),
    "facts.parquet": parquet({key: [fact.get(key) for fact in FACTS] for key in FACTS[1]}),
    "facts.xlsx": workbook(notes=[["Read me"]], facts=[["Facts"], [], *FACT_CELLS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_file_gives_the_rows_of_a_clean_one_packed_or_not(name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name])
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(FORMS[name]))
    assert read_file(tmp_path / name, "facts") == FACTS
    assert read_file(tmp_path / f"{name}.gz", "facts") == FACTS


def test_typed_cells_are_read_as_a_csv_would_have_them():
    values, texts = [1990.0, 2.5, datetime(2020, 1, 2)], ["1990", "2.5", "2020-01-02"]
    book = workbook(a=[["question", "answers"], *(["Q", value] for value in [*values, True])])
    assert [row["answers"] for row in read_dataset(book, "qa", "xlsx")] == [
        [text] for text in [*texts, "TRUE"]
    ]
    columns = [*([value] for value in values), pa.array([1.1], pa.float32())]
    for column, text in zip(columns, [*texts, "1.1"], strict=True):
        file = parquet({"question": ["Q"], "answers": column, "title": [float("nan")]})
        assert read_dataset(file, "qa", "parquet") == [{"question": "Q", "answers": [text]}]


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ('["River Dell", "Dell"]', ["River Dell", "Dell"]),
        ("['River Dell', \"l'Eau\", None]", ["River Dell", "l'Eau"]),
        ("['River Dell'\n 'Dell']", ["River Dell", "Dell"]),
        ("[{'text': 'a|b', 'answer_start': 3}]", ["a|b"]),
        ("[1.50, 1990]", ["1.50", "1990"]),
        ("[]", None),
        ("[sic]|[1] Smith", ["[sic]", "[1] Smith"]),
    ],
)
def test_a_list_written_in_a_cell_gives_its_values(cell, answers):
    (row,) = read_dataset(table([["question", "answers"], ["[1]", cell]]), "qa", "csv")
    assert (row["question"], row.get("answers")) == ("[1]", answers)


words = (
    st.text(st.sampled_from("aé字,|\"'\\\n\u200b[] None"), min_size=1).map(str.strip).filter(bool)
)


@given(st.lists(words, min_size=1, unique=True), st.sampled_from([json.dumps, repr]))
def test_any_list_that_json_or_python_writes_is_read_back(answers, write):
    content = table([["question", "answers"], ["Q", write(answers)]], "\t")
    assert read_dataset(content, "qa", "tsv") == [{"question": "Q", "answers": answers}]


@pytest.mark.parametrize(
    "rows",
    [
        [['"Blue', "a"], ["Red", "b"], ['12"', "c"]],
        [["a", '"Blue'], ["b", "Red"], ["c", '12"']],
        [["a", '"Blue'], ['12"', "b"]],
        [['"Blue" Tales', "a"]],
        [['"Heroes"', 'A 12" single']],
        [["a", '"Never closed']],
    ],
)
def test_quotation_marks_in_a_tsv_are_kept_whether_or_not_its_writer_quotes(rows):
    lines = [["title", "text"], *rows]
    expected = [{"title": title, "text": text} for title, text in rows]
    for content in ("\n".join(map("\t".join, lines)).encode(), table(lines, "\t")):
        assert read_dataset(content, "passages", "tsv") == expected


def test_a_quoted_cell_of_a_tsv_may_have_line_breaks():
    content = table([["title", "text", "id"], ["T", "One.\n\nTwo.", "1"]], "\t")
    assert read_dataset(content, "passages", "tsv") == [{"title": "T", "text": "One.\n\nTwo."}]


TRIVIA = {"Question": "Q", "Answer": {"Value": "A", "Aliases": ["B", "A"], "Type": "Entity"}}
MRQA = {"context": "C", "qas": [{"qid": "1", "question": "Q", "answers": ["A", "B"]}]}
MRQA_FILE = json_lines({"header": {"dataset": "SQuAD"}}, MRQA, {"context": "D", "qas": []})
ROW = {"question": "Q", "answers": ["A", "B"]}
OWN = {"context": "C", "asked": [{"q": "Q", "gold": [{"en": "A"}, {"en": "B"}]}]}


@pytest.mark.parametrize(
    ("content", "columns", "row", "unused"),
    [
        (json_lines({"Data": [TRIVIA], "Version": 1}), {}, ROW, ["Answer.Type"]),
        (parquet(pa.Table.from_pylist([TRIVIA])), {}, ROW, ["Answer.Type"]),
        (
            json_lines([TRIVIA]),
            {"answers": "Answer.Value"},
            ROW | {"answers": ["A"]},
            ["Answer.Aliases", "Answer.Type"],
        ),
        (
            json_lines([TRIVIA]),
            {"answers": ["answer.value", "Answer.Aliases"]},
            ROW,
            ["Answer.Type"],
        ),
        (json_lines({"title": "My set", "rows": [ROW]}), {}, ROW, []),
        (json_lines(ROW), {}, ROW, []),
        (json_lines([{"header": {}}, MRQA]), {}, ROW | {"context": "C"}, ["qas.qid"]),
        (json_lines(MRQA), {}, ROW | {"context": "C"}, ["qas.qid"]),
        (MRQA_FILE, {}, ROW | {"context": "C"}, ["qas.qid"]),
        (
            MRQA_FILE,
            {"question": "qas.question", "answers": "qas.answers"},
            ROW | {"context": "C"},
            ["qas.qid"],
        ),
        (
            json_lines([OWN]),
            {"question": "asked.q", "answers": "gold.en"},
            ROW | {"context": "C"},
            [],
        ),
        (
            json_lines([{"edit": [{"prompt": "Q", "true": {"str": "A"}}], "id": 1}]),
            {"question": "edit.prompt", "answers": "edit.true.str"},
            ROW | {"answers": ["A"]},
            ["id"],
        ),
    ],
    ids=lambda value: "",
)
def test_nested_records_are_read_by_dotted_names(content, columns, row, unused):
    assert read_upload(content, "qa", "json", columns=columns) == ([row], unused)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("ours", ["object", "aliases"])
def test_a_mapped_column_that_the_file_lacks_is_refused_with_the_files_columns(name, ours):
    format = name.split(".")[1].lower().replace("nd", "")
    with pytest.raises(Invalid, match=r"glod.*'subject', 'object'"):
        read_upload(FORMS[name], "facts", format, columns={ours: "glod"})


def test_a_mapped_column_takes_the_place_of_the_one_with_our_name():
    content = b",subject,object,label,notes\n0,Q419,Lima,Peru,\n"
    assert read_upload(content, "facts", "csv", columns={"subject": "label"}) == (
        [{"subject": "Peru", "object": "Lima"}],
        ["subject", "notes"],
    )


@pytest.mark.parametrize("encoding", ["punycode", "IDNA", "unicode_escape", "zlib", "nonesuch"])
def test_a_codec_that_is_not_for_text_files_is_refused(encoding):
    with pytest.raises(Invalid, match="not an encoding of text files"):
        read_upload(b"question\nWhy-", "qa", "csv", encoding)


def with_part(book, part):
    file = io.BytesIO(book)
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", part)
    return file.getvalue()


def repeated(count):
    return pa.DictionaryArray.from_arrays([0] * count, ["x" * 99_000])


MEBIBYTE = 2**20
BOMBS = {
    "shared_context.json": lambda: json_lines(
        {"data": [{"paragraphs": [{"context": "x" * 99_000, "qas": [{"question": "Q"}] * 2000}]}]}
    ),
    "objects.json": lambda: b"[" + b"{}," * MEBIBYTE + b"{}]",
    "lists.jsonl": lambda: b'{"question": [' + b"[]," * MEBIBYTE + b"[]]}",
    "lines.csv": lambda: b"question" + b"\n" * MEBIBYTE,
    "cells.csv": lambda: b"question\nQ" + b"," * 3 * MEBIBYTE,
    "answers.csv": lambda: b"question,answers\n" + (b"Q," + b"|" * 90_000 + b"\n") * 20,
    "zeros.csv.gz": lambda: gzip.compress(bytes(MEBIBYTE)) * 1000,
    "zeros.xlsx": lambda: with_part(FORMS["facts.xlsx"], bytes(9 * MEBIBYTE)),
    "elements.xlsx": lambda: with_part(FORMS["facts.xlsx"], b"<a/>" * MEBIBYTE),
    "rows.parquet": lambda: parquet({"question": pa.nulls(500_001, pa.string())}),
    "repeats.parquet": lambda: parquet({"question": repeated(100_000)}, store_schema=False),
    "one_row.parquet": lambda: parquet(
        {"question": ["Q"], "answers": pa.ListArray.from_arrays([0, 100_000], repeated(100_000))},
        store_schema=False,
    ),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_that_stands_for_a_huge_one_is_refused_in_little_memory(
    name, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_BYTES", 8 * MEBIBYTE)
    monkeypatch.setattr(limits, "MAX_VALUES", 600_000)
    monkeypatch.setattr(limits, "MAX_CELLS", 2_000_000)
    (tmp_path / name).write_bytes(BOMBS[name]())
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            read_file(tmp_path / name, "qa")
        assert tracemalloc.get_traced_memory()[1] < 40 * MEBIBYTE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_is_read_whole_in_each_encoding_of_text(encoding):
    rows = [{"question": f"Q{n}", "answers": [f"A{n}", "B"]} for n in range(5000)]
    options = {"use_dictionary": False, "column_encoding": encoding, "row_group_size": 3000}
    assert read_dataset(parquet(pa.Table.from_pylist(rows), **options), "qa", "parquet") == rows


@pytest.mark.parametrize("rows", [[], FACTS[:1], FACTS])
def test_rows_hashed_one_at_a_time_have_the_hash_of_their_list(rows):
    assert json_list_hash(rows) == json_hash(rows)


def test_a_parquet_file_that_arrow_cannot_make_sense_of_is_refused():
    optional, required = b"\x25\x02\x18\x07subject", b"\x25\x00\x18\x07subject"
    with pytest.raises(Invalid, match="damaged"):
        read_dataset(FORMS["facts.parquet"].replace(optional, required), "facts", "parquet")
