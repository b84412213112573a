"""What applying a probe gives."""

from knowlab.core.jobs.outputs import Metric, Table
from knowlab.core.science.attribution.rows import VerdictRow

PARAMETRIC_FRACTION = Metric("parametric_fraction", "Parametric", is_headline=True)
VERDICTS = Table(
    "verdicts",
    VerdictRow,
    "Verdicts",
    "Each answer with its probability of being parametric, and the held-out macro-F1 of the "
    "probe and of its control on shuffled labels. A probe that is no better than its control "
    "gives no verdict. The examples have all rows.",
)
