"""95% intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from core.randomness import stream

RESAMPLES = 2000


def bootstrap(
    units: NDArray[Any], statistic: Callable[[NDArray[Any]], NDArray[Any]]
) -> tuple[float, float]:
    """The percentile interval of a statistic of the column sums of `units`, resampling its rows.

    Units take few different values, so a resample is one multinomial draw over those, and the
    cost does not grow with their number.
    """
    kinds, counts = np.unique(units, axis=0, return_counts=True)
    drawn = stream(0, "bootstrap").multinomial(len(units), counts / len(units), RESAMPLES)
    low, high = np.quantile(statistic(drawn @ kinds), [0.025, 0.975])
    return float(low), float(high)


def mean_interval(means: NDArray[Any]) -> tuple[float, float]:
    return bootstrap(means, lambda sums: sums / len(means))
