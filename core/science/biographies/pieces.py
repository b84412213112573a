"""The pieces of text that every sentence is made of.

A sentence is always eight pieces: three names, a template, three for the value, and a full stop.
A value that is not a date fills its two spare places with the empty piece. So a batch of
documents is one integer array, and no string is touched in training.
"""

from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from knowlab.core.science.biographies.settings import ATTRIBUTES, Pools

Ids = NDArray[np.int64]

EMPTY, END_OF_TEXT, FULL_STOP = 0, 1, 2
END_OF_TEXT_TOKEN = "<|endoftext|>"
NAME, CUE, VALUE, ANSWER = slice(0, 3), slice(0, 4), slice(4, 7), slice(4, 8)
SENTENCE_PIECES = 8
FIRST_YEAR = 1900
# Not calendar.month_name, which follows the locale.
MONTHS = "January February March April May June July August September October November December"


@cache
def _lines(name: str) -> list[str]:
    return (
        (files("knowlab.core.science.biographies") / "data" / f"{name}.txt")
        .read_text("utf-8")
        .splitlines()
    )


class Pieces:
    """Numbers the pieces of one choice of pools."""

    def __init__(self, pools: Pools) -> None:
        self.texts = ["", END_OF_TEXT_TOKEN, "."]
        self.names = [
            self._add(_lines(pool)[: getattr(pools, pool)])
            for pool in ("first_names", "middle_names", "last_names")
        ]
        self.templates = np.stack(  # [attribute, template]
            [self._add(_lines(f"{name}_templates")[: pools.templates]) for name in ATTRIBUTES]
        )
        by_attribute = [
            self._dates(pools.years),
            self._plain_values("birth_city", pools.cities),
            self._plain_values("university", pools.universities),
            self._plain_values("major", pools.majors),
        ]
        self.values = np.concatenate(by_attribute)  # [value, 3]
        self.value_counts = np.array([len(values) for values in by_attribute])
        self.value_offsets = np.cumsum(self.value_counts) - self.value_counts

    def text(self, pieces: Ids) -> str:
        return "".join(self.texts[piece] for piece in pieces.ravel().tolist())

    def _add(self, texts: list[str]) -> Ids:
        # The leading space gives a name the same tokens wherever it stands.
        self.texts += [f" {text}" for text in texts]
        return np.arange(len(self.texts) - len(texts), len(self.texts))

    def _plain_values(self, name: str, count: int) -> Ids:
        return np.pad(self._add(_lines(name)[:count])[:, None], ((0, 0), (0, 2)))

    def _dates(self, years: int) -> Ids:
        month_pieces = self._add(MONTHS.split())
        day_pieces = self._add([f"{day}," for day in range(1, 32)])
        year_pieces = self._add([str(FIRST_YEAR + year) for year in range(years)])
        days = np.arange(f"{FIRST_YEAR}", f"{FIRST_YEAR + years}", dtype="datetime64[D]")
        months = days.astype("datetime64[M]")
        year, month = np.divmod((months - months[0]).astype(int), 12)
        day = (days - months).astype(int)
        return np.stack([month_pieces[month], day_pieces[day], year_pieces[year]], axis=1)
