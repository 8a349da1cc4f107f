"""Makes the pool of a noisy clustering that has too many columns for a grid, or has categories.

This is k-means on noisy totals, with a growing number of centres. A *cell* is all the rows that
are nearest to one centre, and a row's *offset* is the vector from that centre to the row. The
server starts with a single cell. In each round:

1. The server splits the cells that have most rows, until there are as many as the round wants.
2. The sites count each cell's rows and sum their offsets. They also count all offsets by length.
3. The server drops the cells that seem empty, and moves each other centre towards its rows' mean.

The last round's cells become the pool's peaks. A cell's *mass* is its noisy count of rows.

The noise in a sum grows with the most that one row can add to it. That is why the sites sum
offsets, which are far shorter than rows, and shorten any that is longer than the round's `radius`.
All cells share that radius. The counts by length tell the server how to set the next one.
"""

from math import sqrt

import numpy as np

from efdpc_common.geometry.density import nearest_neighbours, squared_distances
from efdpc_common.geometry.merging import group_sums
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.noisy.parts import Counts, Lengths, Sums
from efdpc_common.tasks.noisy.question import Nearest, Question
from efdpc_common.tasks.noisy.record import PeakNoise
from efdpc_server.clustering.condensing import nearest_centres
from efdpc_server.clustering.global_peaks import one_thread
from efdpc_server.noisy.clustering.axes import Axes
from efdpc_server.noisy.clustering.survey import Survey
from efdpc_server.noisy.script import Ask, Noise, Noisy, Rounds

#: The number of cells is chosen so that an average one has this many times as many rows as the
#: noise in a count, if that count spent all the remaining budget. With fewer rows, a cell's mean is
#: mostly noise. With more, a cell mixes rows of several clusters.
ROWS_IN_A_CELL = 20
#: There are at least this many cells for each cluster asked for. A job that asks for fewer than
#: three clusters gets the cells for three.
CELLS_IN_A_CLUSTER = 2
#: Beyond this many, cells take more time than they are worth.
MOST_CELLS = 320
#: Each pair is the number of rounds in which cells are split, and the number in which they then
#: only move. A job that can afford no more than `FEW_CELLS` cells takes the second pair, because
#: each further round leaves less of the budget for the others.
ROUNDS, ROUNDS_IF_FEW = (3, 3), (2, 1)
FEW_CELLS = 24
#: A job with so many rows that noise hardly matters takes these rounds and cells, to save time.
ROUNDS_IF_AMPLE, CELLS_IF_AMPLE = (2, 1), 128
#: The radius is set to this quantile of the offsets' lengths. A lower one means less noise, but
#: centres then move more slowly.
CLIPPED_AT = 0.4
#: Shortened offsets move a centre too little, so each step but the last is multiplied by this.
OVERSHOOT = 1.3
#: A centre's step is halved if its noise is this many radii long, and shrinks further with more.
TRUSTED_NOISE = 1.0
#: A cell is dropped unless its count is this many times its noise. Its mean could lie anywhere.
LEAST_COUNT = 1.5
#: A cell is split along the directions to this many of its nearest neighbours, because its rows
#: mostly spread in those directions.
NEIGHBOURS = 6

#: The parts of a split cell start this many radii from its centre. Only their directions matter.
_NUDGE = 0.1
#: The sites count the offsets' lengths in bins, whose edges are these multiples of the radius.
_LENGTH_EDGES = 2.0 ** np.arange(-5, 2.1, 0.5)
#: Those counts have this weight in a round's budget, beside the cells' counts and sums.
_WEIGHT_OF_LENGTHS = 0.04
#: A bin of lengths is taken as empty unless its count is this many times its noise. A far bin that
#: held only noise would make the radius far too large or too small.
_CLEAR_BIN = 3.5
#: No radius is below this. The unit is that of the survey's frame, where the rows' variance is 1.
_LEAST_RADIUS = 1e-6


def split_cells(
    survey: Survey, axes: Axes, noise: Noise, clusters: int, seed: int
) -> Rounds[tuple[Peaks, PeakNoise]]:
    """Spend the rest of the budget on cells. Return them as peaks, and the noise in those.

    There are at least `clusters` peaks, in the survey's frame. Each `yield` is one round, which
    gives back the noisy totals that it asked for (see `noisy/script.py`).
    """
    random = np.random.default_rng(seed)
    cells_by_round = _cells_by_round(survey, noise, clusters)
    budget_weights = np.sqrt(cells_by_round)  # Smaller cells need more of the budget.
    # At first one cell holds all the rows. Centres are in coordinates along the axes.
    centres, masses = axes.middle[None], np.array([survey.row_count])
    radius = sqrt(axes.variances.sum())
    for number, wanted in enumerate(cells_by_round):
        is_last = number == len(cells_by_round) - 1
        # Splitting also replaces cells that were dropped. The last round splits none, because no
        # later round could move the new centres into place.
        cells = len(masses) if is_last else wanted
        asked_centres = _split(centres, _parts_of(masses, cells), axes.variances, radius, random)
        share = float(noise.left * budget_weights[number] / budget_weights[number:].sum())
        counts, sums, lengths = yield Ask(share, _question(survey, axes, asked_centres, radius))

        # Drop the cells whose counts may be mere noise, but keep one for each cluster asked for.
        least_count = min(LEAST_COUNT * counts.sd, np.sort(counts.value)[-min(clusters, cells)])
        kept = counts.value >= least_count
        masses = np.maximum(counts.value[kept], counts.sd)
        # A cell's mean offset is the step that would take its centre to the mean of its rows.
        steps = sums.value[kept] / masses[:, None]
        # A centre that noise throws far out would lose all its rows, so a noisy step is shortened.
        noise_in_steps = sums.sd * sqrt(steps.shape[1]) / masses / radius
        steps /= 1 + (noise_in_steps[:, None] / TRUSTED_NOISE) ** 2
        centres = asked_centres[kept] + steps * (1 if is_last else OVERSHOOT)
        mean_squared_step = float(np.average(np.vecdot(steps, steps), weights=masses))
        radius = _next_radius(lengths, radius, mean_squared_step)

    # The rows of a dropped cell will take the label of a cell nearby, so they count towards that.
    with one_thread():
        nearest_kept, _ = nearest_centres(asked_centres[~kept], centres)
    inherited = np.bincount(nearest_kept, counts.value[~kept], len(masses))
    masses = np.maximum(masses + inherited, counts.sd)

    d = len(survey.variances)
    radii = np.full(len(masses), radius)
    peaks = Peaks(masses=masses, means=axes.in_columns(centres, d), radii=radii)
    # The sums have noise along each axis. Its variance is shared out among all d columns.
    sum_sd = sums.sd * sqrt(len(axes.variances) / d)
    # A mass has the noise of its own count, and of the dropped counts that it inherited.
    mass_sd = counts.sd * sqrt(len(asked_centres) / len(masses))
    return peaks, PeakNoise(mass=mass_sd, sum=sum_sd, blur=sqrt(axes.unseen / d))


def _cells_by_round(survey: Survey, noise: Noise, clusters: int) -> list[int]:
    """Return how many cells each round has. They grow by a constant factor, and then stay."""
    affordable = survey.row_count / (ROWS_IN_A_CELL * noise.sd(noise.left))
    most, (growing, staying) = MOST_CELLS, ROUNDS if affordable > FEW_CELLS else ROUNDS_IF_FEW
    if survey.has_rows_to_spare(noise):
        most, (growing, staying) = CELLS_IF_AMPLE, ROUNDS_IF_AMPLE
    final = round(max(min(affordable, most), CELLS_IN_A_CLUSTER * max(clusters, 3)))
    sizes: list[int] = np.geomspace(sqrt(final), final, growing).round().astype(int).tolist()
    return sizes + [final] * staying


def _question(survey: Survey, axes: Axes, centres: Floats, radius: float) -> Question:
    """Ask for each cell's count and sum of offsets, and for a histogram of the offsets' lengths."""
    parts = (
        Counts(weight=1 / sqrt(centres.shape[1])),
        Sums(of="offsets", radius=radius),
        Lengths(of="offsets", edges=radius * _LENGTH_EDGES, weight=_WEIGHT_OF_LENGTHS),
    )
    return Question.checked(
        name="cells",
        frame=axes.frame,
        projection=axes.directions,
        grouping=Nearest(centres=centres),
        parts=parts,
        **survey.needs,
    )


def _parts_of(masses: Floats, size: int) -> Ints:
    """Return into how many parts each cell is split, so that there are `size` of similar mass."""
    parts = np.ones(len(masses), np.int64)
    # Each further part goes to the cell with most mass for each part, as seats go to parties in
    # Sainte-Laguë's method. The 0.5 rounds a cell's fair number of parts to the nearest.
    for _ in range(size - len(masses)):
        parts[(masses / (parts + 0.5)).argmax()] += 1
    return parts


def _split(
    centres: Floats, parts: Ints, variances: Floats, radius: float, random: np.random.Generator
) -> Floats:
    """Return the new centres: cell i gets `parts[i]` of them, at random around its old one.

    A cell of one part stays where it is.
    """
    # For each new centre, this is the cell that it comes from.
    parents = np.repeat(np.arange(len(centres)), parts)
    # While cells are few, they are split mostly along the axes on which all the rows vary most.
    nudges = random.normal(size=(len(parents), len(variances))) * variances**0.75
    if len(centres) > NEIGHBOURS:
        # With enough cells, each nudge is instead a random mix of the vectors to the neighbours.
        with one_thread():
            nearest = nearest_neighbours(squared_distances(centres), NEIGHBOURS)
        to_neighbours = (centres[nearest] - centres[:, None])[parents]
        nudges = np.einsum("pn,pna->pa", random.normal(size=to_neighbours.shape[:2]), to_neighbours)
    # Subtract each cell's mean nudge, so that its parts go different ways and a lone part stays.
    nudges -= (group_sums(nudges, parents, len(centres)) / parts[:, None])[parents]
    nudges /= np.linalg.norm(nudges, axis=1, keepdims=True) + 1e-300
    return np.asarray(centres[parents] + _NUDGE * radius * nudges)


def _next_radius(lengths: Noisy, radius: float, moved: float) -> float:
    """Return the next round's radius: the `CLIPPED_AT` quantile of the lengths expected then.

    `lengths` is the histogram of the offsets before the centres moved. `moved` is the mean square
    of the centres' steps.
    """
    counts = np.where(lengths.value > _CLEAR_BIN * lengths.sd, lengths.value, 0)
    if not counts.any():
        return radius
    edges = radius * np.concatenate([[0], _LENGTH_EDGES, [2 * _LENGTH_EDGES[-1]]])
    shares_below = np.concatenate([[0], counts.cumsum()]) / counts.sum()
    before_moving = float(np.interp(CLIPPED_AT, shares_below, edges))
    # Moving a centre to its rows' mean takes the step's square off their mean squared offset. But
    # some of a step is noise, which shortens nothing, so the length is at most halved.
    return max(sqrt(max(before_moving**2 - moved, 0)), before_moving / 2, _LEAST_RADIUS)
