"""Adding the total of a `HistogramsQuery` to a description: bins, quartiles and correlations."""

import numpy as np

from efdpc_common.errors import Failure
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.description.findings import (
    ColumnFigures,
    Correlations,
    Description,
    Figures,
)
from efdpc_common.tasks.description.grid import USUAL_CODES
from efdpc_common.tasks.description.quartiles import quartiles
from efdpc_common.tasks.description.queries import HistogramsQuery, Overall

#: A standardised column varies among some rows only if its variance there is over this. What is
#: under it is the rounding of the sums.
_LEAST_VARIANCE = 1e-9


def add_histograms(
    description: Description, overall: Overall, query: HistogramsQuery, total: bytes
) -> Description:
    fields = query.layout.decode(total)
    if (fields["bins"] < 0).any() or (fields["codes"] < 0).any():
        raise Failure(Reason.INVALID_ANSWERS, "The sites' total is not a sum of histograms.")
    columns = list(description.columns)
    starts = query.columns.starts
    for number, feature in enumerate(query.columns.numeric):
        if columns[feature].overall.count:
            column = columns[feature].but(
                edges=tuple(overall.grid_of(starts[feature]).edges.tolist()),
                other_bins=bool(fields["other_bins"][number]),
                is_whole=not fields["fractional"][number],
            )
            bins, codes = fields["bins"][:, number], fields["codes"][:, number]
            columns[feature] = _with_histograms(column, bins, codes)

    correlations = None
    if query.correlates:
        correlations = Correlations(
            columns=tuple(query.columns.features[feature] for feature in query.columns.numeric),
            matrix=_correlations(fields["pairs"]),
            approximate=bool(fields["rounded"]),
        )
    return description.but(columns=tuple(columns), correlations=correlations)


def _with_histograms(column: ColumnFigures, bins: Ints, codes: Ints) -> ColumnFigures:
    """`bins` and `codes` have a line for each group."""

    def with_histogram(figures: Figures, counts: Ints, code_counts: Ints) -> Figures:
        figures = figures.but(histogram=tuple(counts.tolist()))
        code_count = dict(zip(USUAL_CODES, code_counts.tolist(), strict=True))
        return figures.but(quartiles=quartiles(column, figures, code_count))

    all_codes = codes.sum(axis=0)
    return column.but(
        overall=with_histogram(column.overall, bins.sum(axis=0), all_codes),
        by_cluster=tuple(map(with_histogram, column.by_cluster, bins, codes, strict=False)),
        codes={code: int(n) for code, n in zip(USUAL_CODES, all_codes, strict=True) if n},
    )


def _correlations(pairs: Floats) -> tuple[tuple[float | None, ...], ...]:
    rows, sums, squares, products = pairs
    with np.errstate(all="ignore"):  # A pair that no row has gives NaN, and so counts as constant.
        means = sums / rows
        variances = squares / rows - means**2
        covariances = products / rows - means * means.T
        matrix = np.clip(covariances / np.sqrt(variances * variances.T), -1, 1)
        varies = (variances > _LEAST_VARIANCE) & (variances.T > _LEAST_VARIANCE)
    known = matrix.astype(object)
    known[~varies] = None
    return tuple(map(tuple, known.tolist()))
