"""What the result of a noisy job says of its own noise."""

from math import sqrt

from pydantic import Field

from efdpc_common.storage.documents import Document, is_unset

#: A margin is so many standard deviations of the noise, and so holds 19 times in 20. It covers
#: neither clipping nor the chance by which these rows differ from others.
SDS_IN_A_MARGIN = 1.96


def root_with_margin(square: float, margin: float) -> tuple[float, float]:
    """Return a square root, and the margin that follows from the square's."""
    root = sqrt(max(square, 0))
    return root, max(root - sqrt(max(square - margin, 0)), sqrt(max(square, 0) + margin) - root)


class PeakNoise(Document):
    """The standard deviations of the noise in each peak of a pool. `Pool.margins` adds them up."""

    #: In its mass.
    mass: float = Field(ge=0)
    #: In the sum of its rows' cells in a typical column. This and the next are in scaled units.
    sum: float = Field(ge=0)
    #: In a mean however heavy, since a grid has only so many cells, and a table only so many axes.
    blur: float = Field(ge=0)
    #: In a pool from a grid, how many modes of the density stand clear of that noise.
    modes: int | None = Field(default=None, ge=1)

    def times(self, unit: float) -> PeakNoise:
        """Return the noise in peaks whose means are multiplied by `unit`."""
        return self.but(sum=self.sum * unit, blur=self.blur * unit)


class NoiseRecord(Document):
    epsilon: float
    delta: float
    #: How many shufflers each added a dose of noise.
    doses: int
    #: The rows behind the result, which is itself a noisy count, and its margin.
    rows: float
    rows_margin: float
    #: By numeric column, the range to which its cells were clipped, in the table's own units.
    bounds: dict[str, tuple[float, float]] = Field(default_factory=dict)
    #: The columns whose bounds the job did not give, and the share of its cost that found them.
    found: tuple[str, ...] = ()
    spent_on_bounds: float = 0.0
    #: Whether there are too few rows for this epsilon to show anything.
    too_few_rows: bool = False
    #: Only a clustering has this.
    peaks: PeakNoise | None = Field(default=None, exclude_if=is_unset)
