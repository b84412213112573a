import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knowlab.core.science.asking.matching import Matcher, matches, words_of
from tests.support import shared_file

# For each name, texts that have it and texts that don't.
WHOLE_WORDS = [
    ("Paris", ["Paris ", "it is paris.", "PARIS", "**Paris**", "_Paris_", "Paris™"], ["Parisian"]),
    ("Paris", ["Paris's", "Paris\u2019s", "Paris 's", "Paris-based", "Paris¹", "Pa\xadris"], []),
    ("Rome", ["'Rome'", "Rome.The", "Paris\u2013Rome", "Paris/Rome"], ["Romeo", "Rome2"]),
    ("Niger", [], ["Nigeria"]),
    ("Mexico City", ["Mexico\nCity"], ["Mexico", "in Mexico. City life", "Mexico\n\nCity"]),
    ("St Louis", ["St. Louis"], []),
    ("Guinea", ["Guinea - Conakry"], ["Guinea-Bissau"]),
    ("Bissau", [], ["Guinea-Bissau"]),
    ("Guinea-Bissau", ["Guinea Bissau", "guinea\u2011bissau"], ["Guinea"]),
    ("St. John's", ["St John\u2019s", "St. Johns", "St. John 's"], ["St. John"]),
    ("Hawaii", ["Hawai\u02bbi", "Hawai'i"], []),
    ("N'Djamena", ["Ndjamena"], ["Djamena"]),
    ("Don", ["Don's"], ["don't"]),
    ("S", ["the letter 'S'"], ["it's"]),
    ("Italia", ["l'Italia", "dell'Italia"], []),
    ("Ankara", ["Ankara'da"], []),
    ("Trinidad and Tobago", ["Trinidad & Tobago"], []),
]
NUMBERS = [
    ("3", ["3.", "(3)", "3.0", "3km", "3%", "$3", "٣"], ["3.14", "0.3", ".3", "13", "3,14"]),
    ("3", ["a 3-year term"], ["3D", "3rd", "3:30", "1/3", "3½", "3 1/2", "3²", "10^3", "3e8"]),
    ("500", ["in 1990 500 people"], ["2,500", "2 500", "2\u202f500", "500,000", "500k"]),
    ("5", ["4-5", "4 - 5", "+5", "- 5"], ["-5", "\u22125", "3.5 million", "5 million", "5万"]),
    ("-5", ["\u22125 °C", "(\u20135)"], ["5", "4-5"]),
    ("1000", ["about 1,000 people", "1 000", "1 thousand", "1,000.00"], ["1,000,000", "1.000"]),
    ("1", [], ["1.000", "1.2.1"]),
    ("100,000", ["100000", "1,00,000"], ["100"]),
    ("0.5", [".5", "0.50"], ["5", "0.05"]),
    ("3.5 million", ["3,500,000", "$3.5 Million"], ["3.5", "3.5 billion"]),
    ("1990", ["1990-1995", "mid-1990", "May 5,1990", "5/5/1990"], ["1990s", "1990's"]),
    ("1995", ["1990-1995", "1990\u20131995", "1990 -1995"], []),
    ("1990-1995", ["1990 \u2013 1995"], ["1990"]),
    ("May 5", ["May 5th"], ["May 15"]),
    ("5th", ["the 5TH"], ["5", "25th"]),
    ("5%", ["5 %", "5 percent", "5 per cent"], ["5", "2.5%", "5 percentage points"]),
    ("$5", ["US$5", "$ 5.00"], ["€5", "5", "$5.50"]),
    ("5 km²", ["5km2"], ["5 km"]),
    ("2", [], ["CO2", "H₂O", "GPT-2"]),
    ("two", ["Two", "two-year"], ["twenty-two", "two hundred"]),
    ("twenty", [], ["twenty one", "twenty-first"]),
    ("四川", ["2008四川地震"], []),
    ("三", ["有三个"], ["三十", "十三"]),
]
ACRONYMS = [
    ("IT", ["works in IT", "I.T."], ["It is a ruin", "is it"]),
    ("US", ["the U.S. army", "the u.s.", "U. S."], ["let us see", "Us", "U.S.S.R."]),
    ("IN", ["Gary, IN"], ["In which country"]),
    ("U.S.", ["the US.", "U.S ."], ["let us see"]),
    ("the WHO", ["WHO says"], ["the Who", "who"]),
    ("AIDS", ["HIV/AIDS"], ["hearing aids"]),
    ("SEA", [], ["the sea"]),
    ("NATO", ["Nato", "nato", "N.A.T.O."], []),
    ("USA", ["the usa"], []),
    ("ROME", ["Rome"], []),
    ("US Army", ["the us army"], []),
    ("us", ["the US"], []),
    ("It", ["King's It"], ["read it", "IT"]),
    ("May", ["in May"], ["it may be"]),
    ("No", ["no", "NO"], []),
    ("Washington, D.C.", ["Washington D. C", "Washington DC"], []),
    ("J. K. Rowling", ["J.K. Rowling", "JK Rowling"], []),
    ("Washington D. C", ["Washington D. C is a city", "Washington DC"], []),
    ("PhD", ["a Ph.D. in"], []),
    ("vitamin C", ["Vitamin c. A lack of it"], []),
]
ARTICLES = [
    ("The Beatles", ["by Beatles", "the beatles"], ["the"]),
    ("a dog", ["the dog"], []),
    ("A Clockwork Orange", ["Clockwork Orange"], []),
    ("A minor", ["in A minor"], ["in B minor"]),
    ("The Who", ["by the Who", "the who"], ["Who is it?", "the WHO"]),
    ("the", ["The end"], ["end"]),
    ("A", ["Answer: A"], ["a city"]),
]
SYMBOLS = [
    ("C", ["C, then", "c)"], ["C++", "C#", "C++11", "C♯"]),
    ("C++", ["c++", "**C++**", "C++11"], ["C", "C#"]),
    ("B", ["B - good"], ["B-", "B+", "B\u2212", "B♭", "B-52"]),
    ("B-", ["a B- grade", "B\u2212"], ["B", "B+"]),
    ("B-52", ["B52"], []),
    ("T", [], ["AT&T"]),
    ("...", ["and ... so"], ["anything", "and so..."]),
    ("∞", ["It is ∞."], []),
    ("", [], ["", " a "]),
]
SCRIPTS = [
    ("Bogotá", ["Bogota", "Bogota\u0301!"], []),
    ("Łódź", ["Lodz"], []),
    ("Tromsø", ["Tromso"], []),
    ("Da Nang", ["Đà Nẵng"], []),
    ("Gießen", ["GIESSEN"], []),
    ("Ærø", ["Aero"], []),
    ("Diyarbak\u0131r", ["DİYARBAKIR"], []),
    ("C++ 3.14", ["\uff23\uff0b\uff0b\u3000\uff13\uff0e\uff11\uff14"], []),
    ("Αθήνα", ["ΑΘΗΝΑ"], []),
    ("Москва", ["Москва\u0301", "москва"], ["Moskva"]),
    ("Орёл", ["Орел"], []),
    ("мой", [], ["мои"]),
    ("مصر", ["مِصْر"], []),
    ("माली", ["यह माली है।"], ["मूल", "माल", "सोमालीलैंड"]),
    ("ลาว", ["ประเทศลาวอยู่ในเอเชีย"], ["ปลาวาฬ", "ล้าว"]),
    ("ไก่", [], ["ไก"]),
    ("北京", ["首都是北京。"], []),
    ("Paris", ["首都是Paris。", "Paris입니다"], []),
    ("200", ["有100\uff0c200个"], []),
    ("パリ", ["首都はパリです", "ﾊﾟﾘ"], ["バリ", "ハリ"]),
    ("インド", [], ["インドネシア"]),
    ("서울", ["수도는 서울입니다", "서울에서는", "서울이다"], ["서울대학교"]),
    ("인도", ["인도의 수도"], ["인도네시아", "무인도"]),
]
CASES = [
    (name, text, is_found)
    for name, found, not_found in (*WHOLE_WORDS, *NUMBERS, *ACRONYMS, *ARTICLES, *SYMBOLS, *SCRIPTS)
    for texts, is_found in ((found, True), (not_found, False))
    for text in texts
]
PIECES = sorted({piece for name, text, _ in CASES for piece in (name, text, *text)})
TEXTS = st.text() | st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
seeded = settings(derandomize=True, deadline=None, max_examples=300)


@pytest.mark.parametrize(("name", "text", "is_found"), CASES)
def test_a_name_is_found_however_it_is_written_and_nowhere_else(name, text, is_found):
    for form in ("NFC", "NFD"):
        assert matches(unicodedata.normalize(form, text), [name]) is is_found


def test_a_single_string_is_one_answer():
    assert matches("in Rome", "Rome")
    assert not matches("plan R", "Rome")


def test_the_span_is_the_first_and_longest_mention_in_the_original_text():
    text = "½ of Gießen, ﬁne: the Ło\u0301dz\u0301 Ghetto, and Rome"
    span = Matcher().find(text, ["Rome", "Lodz", "The Lodz Ghetto"])
    assert text[slice(*span)] == "the Ło\u0301dz\u0301 Ghetto"


def test_a_value_inside_a_longer_known_one_is_no_match():
    matcher = Matcher(["Business", "Business Analytics", "Sudan", "South Sudan"])
    assert matcher.find(" Business Analytics.", ["Business"]) is None
    assert matcher.find("South Sudan, not Sudan", ["Sudan"]) == (17, 22)
    assert matcher.find("It lies south. Sudan is next", ["Sudan"])


def test_the_value_that_hid_a_name_is_given_as_the_text_spells_it():
    matcher = Matcher(["New York", "New York City", "The Beatles"])
    assert matcher.hidden_by("in NEW YORK city.", ["New York"]) == "NEW YORK city"
    assert matcher.hidden_by("New York City, New York", ["New York"]) is None
    assert matcher.hidden_by("Boston", ["New York"]) is None
    assert Matcher().hidden_by("New York City", ["New York"]) is None


def test_no_name_is_hidden_by_its_own_alias_or_article():
    matcher = Matcher(["York", "New York City", "The Beatles"])
    assert matcher.find("in New York City", ["York", "New York City"]) == (3, 16)
    assert matcher.find("The Beatles", ["Beatles"]) == (4, 11)


def test_the_identity_follows_the_known_names_and_not_their_order():
    assert Matcher(["US", "Peru"]).identity == Matcher(["Peru", "US"]).identity
    assert Matcher(["US", "Peru"]).identity != Matcher(["us", "Peru"]).identity


@seeded
@given(TEXTS.filter(str.strip))
def test_any_name_between_spaces_is_found(name):
    assert matches(f"word {name} word", [name])


@seeded
@given(TEXTS, TEXTS, TEXTS)
def test_a_span_lies_in_the_text(before, name, after):
    text = before + name + after
    span = Matcher([text[1:]]).find(text, [name])
    assert span is None or 0 <= span.start < span.end <= len(text)


@seeded
@given(TEXTS)
def test_composed_and_decomposed_texts_have_the_same_words(text):
    composed, decomposed = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    assert words_of(composed) == words_of(decomposed)


def test_xquads_answers_are_found_in_their_paragraphs_unless_cut_inside_a_number():
    articles = json.loads(shared_file("squad/xquad.en.json").read_bytes())["data"]
    missed = [
        answer["text"]
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
        for answer in question["answers"]
        if not matches(paragraph["context"], [answer["text"]])
    ]
    assert missed == ["7,000,000 square kilometres (2,70"]  # The paragraph has 2,700,000.
