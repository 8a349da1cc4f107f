"""The queries that score a model, and the vectors that sites answer them with.

A classifier gets a `PredictionsQuery`, and then as many of `RanksQuery` as its AUC needs, which is
often none. A regression gets one `ErrorsQuery`. Each row adds to a vector by itself, whatever the
other rows are.
"""

from typing import ClassVar

from efdpc_common.protocol.sums import Count, Counts, SumLayout, WideIntegers
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.evaluation.bins import FIRST_BINS, MOST_RANGES, PARTS, TIE_BITS
from efdpc_common.tasks.evaluation.holdout import Holdout
from efdpc_common.tasks.moments import moments_layout
from efdpc_common.tasks.queries import Exposure, Target, TotalsQuery

#: Calibration is counted in so many equal bands of probability. Ten is the custom.
CALIBRATION_BANDS = 10
#: A probability is added up as a whole number of these steps in 1. More steps would add nothing to
#: a chart, and would show a row that is alone in its band more closely.
PROBABILITY_STEPS = 10_000
#: What a regression sums. An error is the prediction less the target.
ERROR_COLUMNS = ("target", "error")
_COUNT_BYTES = 8


class EvaluationQuery(TotalsQuery):
    """The base of these queries. The model is in the job's broadcast."""

    target: Target
    #: If this is set, only the rows that it holds out are scored.
    holdout: Holdout | None = None

    @property
    def exposure(self) -> Exposure:
        return Exposure.COUNTS

    @property
    def ranked_classes(self) -> range:
        """The classes that get an AUC of their own. Of two, that is the second."""
        classes = len(self.target.classes)
        return range(1, 2) if classes == 2 else range(classes)


class PredictionsQuery(EvaluationQuery):
    """Asks how a classifier's predictions and probabilities go with the true classes."""

    @property
    def layout(self) -> SumLayout:
        classes = len(self.target.classes)
        return SumLayout(
            # The rows that could not be scored, for missing cells.
            Count("left_out"),
            # The rows by their true class, and then by the predicted one.
            Counts("confusion", (classes, classes)),
            # For each band: its rows, how many came true, and the sum of their probabilities.
            Counts("calibration", (CALIBRATION_BANDS, 3)),
            # For each ranked class and each bin: the other classes' rows, and then its own.
            Counts("bins", (len(self.ranked_classes), FIRST_BINS, 2)),
        )


class RanksQuery(EvaluationQuery):
    """Asks for finer counts within the broadcast's ranges of probability. See `bins.py`."""

    #: Each round splits a range into at least 16 parts, so this many reduce the widest to one key.
    #: An AUC that is still undetermined after them is left blank.
    MAX_ROUNDS: ClassVar[int] = 16

    @property
    def layout(self) -> SumLayout:
        ranked = len(self.ranked_classes)
        return SumLayout(
            Counts("parts", (ranked, PARTS, 2)),
            Counts("tie_bits", (ranked, MOST_RANGES, TIE_BITS)),
        )


class ErrorsQuery(EvaluationQuery):
    """Asks for the moments of a regression's `ERROR_COLUMNS`, which are exact at any offset."""

    @property
    def layout(self) -> SumLayout:
        left_out = WideIntegers("left_out", 1, (_COUNT_BYTES,))
        return moments_layout(len(ERROR_COLUMNS)).followed_by(left_out)


def evaluation_queries(
    columns: Columns, target: Target, holdout: Holdout | None = None
) -> tuple[EvaluationQuery, ...]:
    """Return the queries that score a model. The first is asked first."""
    name = "holdout" if holdout else "evaluation"
    if not target.classes:
        return (ErrorsQuery(name=name, columns=columns, target=target, holdout=holdout),)
    return (
        PredictionsQuery(name=name, columns=columns, target=target, holdout=holdout),
        RanksQuery(name=f"{name} ranks", columns=columns, target=target, holdout=holdout),
    )
