import pytest

from core.matching import Matcher, matches


@pytest.mark.parametrize(
    ("text", "name", "is_found"),
    [
        ("Paris ", "Paris", True),
        ("it is paris.", "Paris", True),
        ("Bogota", "Bogotá", True),
        ("Bogota\u0301!", "Bogotá", True),
        ("Washington D. C", "Washington, D.C.", True),
        ("首都是北京。", "北京", True),
        ("Romeo", "Rome", False),
        ("Nigeria", "Niger", False),
        ("Mexico", "Mexico City", False),
        ("C#", "C++", False),
        ("anything", "...", False),
    ],
)
def test_a_match_is_on_whole_words_whatever_the_case_and_accents(text, name, is_found):
    assert matches(text, [name]) is is_found


def test_a_value_inside_a_longer_known_one_is_no_match():
    matcher = Matcher(["Business", "Business Analytics", "Sudan", "South Sudan"])
    assert matcher.find(" Business Analytics.", ["Business"]) is None
    assert matcher.find("South Sudan, not Sudan", ["Sudan"]) == (17, 22)
