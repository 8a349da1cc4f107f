"""What the reader of a result must be told of the server's step: all that it did unasked."""

import numpy as np

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import Scaling, list_columns
from efdpc_server.clustering.condensing import WORKING_PEAKS
from efdpc_server.clustering.search import Found
from efdpc_server.clustering.space import Space

#: Smearing a step of under this share of a typical column's spread changes too little to mention.
_NOTABLE_STEP = 0.25
#: A scaled column is crushed if the middle nine tenths of the peaks span less than this,
_CRUSHED = 0.1
#: which says little of a pool with fewer peaks than this.
_FEWEST_PEAKS = 10


def notes_on(
    peaks: Peaks,
    found: Found,
    columns: Columns,
    scaling: Scaling,
    *,
    is_noisy: bool,
) -> tuple[str, ...]:
    notes = []
    if len(peaks) > WORKING_PEAKS:
        condensed = len(found.working)
        notes.append(f"The pool's {len(peaks):,} peaks were condensed to {condensed:,} first.")
    if found.space:
        notes += _column_notes(found.space, columns)
    if is_noisy and found.verdict == "one cloud":
        notes.append(
            "Only gaps and valleys that stand clear of the noise were counted. "
            "A higher epsilon, or more rows, may show clusters."
        )
    if is_noisy:  # Its cells were clipped, and its peaks vary only along the axes that were found.
        return tuple(notes)
    seen = found.space.warped if found.space else found.working
    return (*notes, *_crushed_notes(seen, columns, scaling))


def _column_notes(space: Space, columns: Columns) -> list[str]:
    notes = []
    names = columns.names
    if space.warp and len(space.warp.bent):
        notes.append(
            "Skewed, so their long tails were drawn in before clustering, as a logarithm would: "
            f"{list_columns(space.warp.bent.tolist(), names)}. Results are in the original units."
        )
    if space.warp and space.warp.lightened:
        notes.append(
            "Two-valued, so given less weight, or they alone would split the rows: "
            f"{list_columns(space.warp.lightened, names)}."
        )
    typical_spread = np.sqrt(space.warped.means.var(axis=0).mean())
    wide = np.flatnonzero(space.steps > _NOTABLE_STEP * typical_spread).tolist()
    # The user has said that text columns hold categories, so only numbers are news.
    if coded := [column for column in wide if names[column] in columns.features]:
        notes.append(
            "Many rows share a few distinct values, such as 0 and 1, so the gaps between those "
            f"were not taken for gaps between clusters: {list_columns(coded, names)}."
        )
    return notes


def _crushed_notes(peaks: Peaks, columns: Columns, scaling: Scaling) -> list[str]:
    """Standard scaling gives a column a spread of 1, unless wild cells account for most of it."""
    if (scaling.spread == 1).all() or len(peaks) < _FEWEST_PEAKS:
        return []
    low, high = np.quantile(peaks.means, [0.05, 0.95], axis=0)
    crushed = high - low < _CRUSHED
    crushed[list(scaling.constant + scaling.rare)] = False
    for indicators in columns.indicators.values():
        crushed[indicators] = False
    if not crushed.any():
        return []
    listed = list_columns(np.flatnonzero(crushed).tolist(), columns.names)
    return [
        f"Most rows barely differ after scaling in {listed}, which therefore counted for "
        "little. A few extreme cells are the usual cause: correct them, or take logarithms."
    ]
