"""A text as words that can be compared, and the places where a name may begin and end.

Unicode's default word boundaries don't serve: they keep "Paris's", "_Paris_" and a Korean word
with its particle whole, and cut "-5" and "C++". So the rules here build on its character
properties instead. They read the text once it is plain: see `_plain`.
"""

import unicodedata
from bisect import bisect_left, bisect_right
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex
from anyascii import anyascii

from knowlab.core.science.asking.english import MONTHS, SCALES

Words = tuple[str, ...]


class Span(NamedTuple):
    start: int
    end: int


def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERSION1 | regex.VERBOSE)


# The marks are bounded since normalizing takes quadratic time in them.
_CHARACTER = _compiled(r"(?s) . [\p{M}\p{GCB=Extend}\p{GCB=V}\p{GCB=T}]{0,30}")
_INVISIBLE = _compiled(r"[\p{Default_Ignorable_Code_Point}\N{ARABIC TATWEEL}]")
_MARK = _compiled(r"\p{M}")
_HAS_OPTIONAL_MARKS = _compiled(r"[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}\p{Common}Ёё]")
_HAS_ASCII_FORM = _compiled(r"[\p{Latin}\p{Nd}]")
_STAND_INS = {
    **dict.fromkeys("\u2018\u2019\u02bb\u02bc\u02be\u02bf\u00b4`", "'"),
    **dict.fromkeys("\u2010\u2011\u2212", "-"),  # Hyphens and the minus sign.
    "\u200b": " ",  # The zero-width space parts words.
    "\uff0c": "、",  # The full-width comma parts numbers, and doesn't group digits.
    "\u066b": ".",  # Arabic's decimal and thousands separators.
    "\u066c": ",",
    "♯": "#",
}

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=Complex_Context}ー"
_LETTER = rf"[\p{{L}}--[{_UNSPACED}]]"
_PART = rf"[{_LETTER}\p{{M}}]"
_SCALE = "|".join(SCALES)
_WORD = _compiled(rf"""
    (?P<number>
        (?P<minus> (?<! [{_PART}\d\p{{Pd}}%°.)\]] | \d[ ] ) [-\u2013] )?
        (?P<digits>
            (?: \d{{1,3}} (?: [ ]\d{{3}} (?!\d) )+ | \d+ | (?<! [\w.)\]] ) (?= \.\d ) )
            (?: \.\d+ | ,\d{{1,3}} (?!\d) )*
        )
        (?i: (?P<ending> st | nd | rd | th | (?<=0) '?s ) (?!{_PART})
           | [ -]? (?P<scale> {_SCALE} ) (?!{_PART}) )?
    )
  | (?P<initials>
        (?: {_LETTER}{{1,2}} (?: \.{_LETTER} (?!{_PART}) )+ | {_LETTER} (?= \.[ ]{_LETTER}\b ) )
        # After a space, a letter may instead open a sentence: "vitamin C. A lack of it".
        (?: \.[ ]? {_LETTER} (?= [.,;:)*] | \s*$ ) )*
    )
  | (?P<percent> (?i: per[ ]?cent ) (?!{_PART}) )
  | (?i: (?: [a-fo] | [abc]{{2,3}} ) - (?![\w-]) )    # A grade or a blood group
  | (?i: 's (?![{_PART}']) | [ld] (?='{_LETTER}{{2}}) )    # Paris's, l'Italie
  | {_LETTER} {_PART}*
        # O'Brien and Hawai'i are one word; dell'Italia and Ankara'da are two.
        (?: (?! '[sS] (?!{_PART}) | (?<= {_PART}{{4}} ) '{_PART}{{2}} ) '{_PART}+ )*
        (?: \+\+ | [+\#♭] (?!{_LETTER}|\d) )?    # C++, C#
  | \p{{Katakana}} [\p{{Katakana}}\p{{M}}ー]*
    # Without spaces, the unit is a character with its marks and the vowels written beside it.
  | \p{{Logical_Order_Exception}}? [\p{{L}}\p{{Nl}}] [\p{{M}}ะาๅະາ]*
  | [\p{{Sc}}%+\#&]
""")
_GROUPED = _compiled(r"\d{1,3} (?: [, ]\d{2,3} )* [, ]\d{3} (?: \.\d+ )?")
_DECIMAL = _compiled(r"(\d*) (?: \.(\d+) )?")

# The patterns below are tried where a word ends, and say how it is bound to the next.
_UNITS = "one|two|three|four|five|six|seven|eight|nine"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_ORDINALS = "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth"
_HAN_SCALES = "十百千万萬亿億"
_NUMERALS = f"\u3007一二三四五六七八九{_HAN_SCALES}"
_INSEPARABLE = _compiled(rf"""
    (?<= \p{{Lu}}\p{{Ll}}+ ) - \p{{Lu}}\p{{Ll}}    # Guinea-Bissau, unlike Paris-based
  | (?<= {_PART} ) \d | (?<= \b\p{{Lu}} ) -\d    # CO2, B-52
  | (?<= \d ) (?: {_LETTER} | bn | mn ) (?!{_PART})    # 3D and 5k, unlike 5km
  | (?<= \d ) (?: [:^]-?\d | [ ]\d/\d | [eE]-?\d )    # 3:30, 10^6, 6 1/2
  | (?<= \b\d{{1,3}} ) /\d{{1,3}} (?!\d)    # 1/2, unlike 5/1990
  | (?<= \p{{Lu}} ) &\p{{Lu}} | (?<= \p{{Lu}}& ) \p{{Lu}}    # AT&T
  | (?i: (?<= {_TENS} ) [ -] (?: {_UNITS} | {_ORDINALS} ) \b )
  | (?i: (?<= \b (?: {_UNITS} | ten | eleven | twelve | \w+teen | {_TENS} | {_SCALE} ) )
        [ -] (?: {_SCALE} ) \b )
  | (?<= [{_NUMERALS}] ) [{_NUMERALS}] | (?<= \d ) [{_HAN_SCALES}천만억]
""")
_OWNS_NEXT = _compiled(r"(?<= \p{Lu} ) -\d | (?<= \p{Hangul} ) \p{Hangul}")  # COVID-19
_KOREAN_PARTICLES = """
    은 는 이 가 을 를 의 에 에서 에게 께서 한테 와 과 로 으로 도 만 나 랑 부터 까지 보다 처럼 마다
    라는 라고 란 며 고 다 야 요 죠 인 인데 입니다 입니까 예요 였다 였고 였습니다 었다 었고 었습니다
"""
_GOES_ON = _compiled(rf"""
    (?<= \p{{Hangul}} ) (?= \p{{Hangul}} )
    (?! (?: {"|".join(_KOREAN_PARTICLES.split())} ){{1,3}} (?!\p{{Hangul}}) )
""")
# A short word before a full stop may be an abbreviation, as in "St. Louis".
_SENTENCE_END = _compiled(r"(?<= \w{4} ) [ ]?\.\s | \W{0,3} \n\r?\n")


@lru_cache(maxsize=2**14)
def _plain(character: str) -> str:
    """A character and its marks, less what writers feel free to vary, but for its case.

    Accents go, as do the vowel points of Arabic and Hebrew. Marks that make another letter stay,
    as in Devanagari, Thai and Japanese.
    """
    if character[0] in _STAND_INS:
        return _STAND_INS[character[0]]
    if unicodedata.category(character[0]) == "So" and character not in "℃℉":
        return character[0]  # Or "™" would become two letters of the word before it.
    form = unicodedata.decomposition(character[0])
    plain = unicodedata.normalize("NFKC", _INVISIBLE.sub("", character))
    if _HAS_OPTIONAL_MARKS.match(plain):
        plain = _MARK.sub("", unicodedata.normalize("NFD", plain))
    plain = plain.replace("\u0301", "")  # Stress, as Russian marks it.
    if _HAS_ASCII_FORM.match(plain):
        plain = anyascii(plain) or plain
    # Neither 6½ nor 10² may become one run of digits.
    if form.startswith("<fraction>"):
        return " " + plain.replace("\N{FRACTION SLASH}", "/")
    return f"^{plain}" if form.startswith("<super>") and plain.isdigit() else plain


def _number(word: regex.Match[str]) -> str:
    """One spelling for each value: 1,500,000 and 1.5 million are both 1500000."""
    digits = word["digits"]
    if _GROUPED.fullmatch(digits):
        digits = digits.replace(",", "").replace(" ", "")
    power = SCALES[word["scale"].lower()] if word["scale"] else 0
    if decimal := _DECIMAL.fullmatch(digits):
        whole, fraction = decimal[1] or "0", (decimal[2] or "").ljust(power, "0")
        if power:
            whole, fraction = (whole + fraction[:power]).lstrip("0") or "0", fraction[power:]
        if len(fraction) != 3:  # In much of the world, 5.000 is five thousand.
            fraction = fraction.rstrip("0")
        digits = f"{whole}.{fraction}".rstrip(".")
    elif power:
        digits += f"e{power}"
    ending = (word["ending"] or "").lstrip("'").lower()
    return f"{'-' if word['minus'] else ''}{digits}{ending}"


def _spelling(word: regex.Match[str]) -> str:
    match word.lastgroup:
        case "number":
            return _number(word)
        case "initials":
            return word[0].replace(".", "").replace(" ", "").upper()
        case "percent":
            return "%"
    return "and" if word[0] == "&" else word[0][0] + word[0][1:].replace("'", "")


class Text:
    """Its methods take indexes of words."""

    def __init__(self, original: str) -> None:
        self.original = original
        self._characters = _CHARACTER.findall(original)
        self._plain = "".join(map(_plain, self._characters))
        self._found = list(_WORD.finditer(self._plain))
        self.spellings: Words = tuple(map(_spelling, self._found))
        """The words in their own case. Letters with dots between them count as capitals."""
        self.words: Words = tuple(map(self._folded, range(len(self._found))))

    def _folded(self, index: int) -> str:
        word = self.spellings[index].casefold()
        if self._found[index]["ending"] and not word.endswith("s"):
            beside = self.spellings[max(0, index - 1) : index + 2]
            if MONTHS.intersection(map(str.casefold, beside)):
                return word[:-2]  # May 5th is May 5.
        return word

    def can_begin(self, index: int) -> bool:
        return index == 0 or not (
            self._follows(index - 1, _INSEPARABLE) or self._follows(index - 1, _OWNS_NEXT)
        )

    def can_end(self, index: int) -> bool:
        return not (self._follows(index, _INSEPARABLE) or self._follows(index, _GOES_ON))

    def ends_sentence(self, index: int) -> bool:
        return self._follows(index, _SENTENCE_END)

    def _follows(self, index: int, pattern: regex.Pattern[str]) -> bool:
        return pattern.match(self._plain, self._found[index].end()) is not None

    def span(self, start: int, end: int) -> Span:
        """Where `words[start:end]` stand in the original."""
        plain, original = self._offsets
        return Span(
            original[bisect_right(plain, self._found[start].start()) - 1],
            original[bisect_left(plain, self._found[end - 1].end())],
        )

    @cached_property
    def _offsets(self) -> tuple[list[int], list[int]]:
        return (
            list(accumulate(map(len, map(_plain, self._characters)), initial=0)),
            list(accumulate(map(len, self._characters), initial=0)),
        )
