"""The analyst's copy of the pool, as `pool.json` holds it.

The pool is all the sites' peaks, with nothing to say who sent which. This file adds how the server
clustered them, which is enough to draw the report, to cluster them again with other settings, and
to carry them into the job's next round. Clients never get it.
"""

from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Floats, Indices, Ints, Vector
from efdpc_common.storage.documents import Document, Versioned, is_unset
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.noisy.record import SDS_IN_A_MARGIN, NoiseRecord
from efdpc_common.tasks.scaling import Scaling

#: Whether the pool has gaps or valleys that set clusters apart, or is one cloud with none.
Verdict = Literal["clusters", "one cloud"]


class Candidate(Document):
    """A number of clusters that `clusters = "auto"` considered. A higher score is better."""

    clusters: int = Field(ge=1)
    score: float


class Margins(NamedTuple):
    """How far noise may have moved the figures of each cluster, in the order of `Pool.clusters`."""

    #: Of the sum of its peaks' masses, in rows.
    sizes: Floats
    #: Of its peaks' weighted mean in each column, in scaled units.
    means: Floats


class Pool(Versioned):
    """The pooled peaks, and the cluster that each was put in."""

    #: Version 2 may have the last four fields, or a preparation in its scaling.
    NEWEST: ClassVar[int] = 2

    columns: Columns
    scaling: Scaling
    #: The settings with which the peaks were clustered.
    settings: Settings
    #: The peaks, in scaled units.
    peaks: Peaks
    #: The id of each peak's cluster.
    labels: Indices
    #: Each peak's density. With `delta`, it makes the report's decision graph.
    rho: Vector
    #: Each peak's squared distance to the nearest denser one.
    delta: Vector
    #: The position in `peaks` of each cluster's global peak, in rising order of the clusters' ids.
    centres: Indices
    #: A description of the space in which `rho` and `delta` were measured.
    geometry: str
    #: The numbers of clusters that "auto" considered, best first.
    candidates: tuple[Candidate, ...] = ()
    #: Warnings for whoever reads the result. Those about the scaling come from `Scaling.notes`.
    notes: tuple[str, ...] = ()
    #: Cluster ids below this were used in earlier rounds, so a new cluster may not take one.
    next_id: int = Field(default=0, ge=0, lt=2**62)
    #: After several rounds, the share of each peak's original mass that is not yet forgotten.
    remaining: Vector | None = None
    #: For each cluster, from 0 to 1, how well it survives resampling the pool. There is none for a
    #: single cluster. The published ways of labelling give neither this nor a verdict.
    stability: Vector | None = Field(default=None, exclude_if=is_unset)
    verdict: Verdict | None = Field(default=None, exclude_if=is_unset)
    #: The features that `recluster` left out. The model lacks them, and the pool keeps them.
    ignored: tuple[str, ...] = Field(default=(), exclude_if=is_unset)
    #: In a noisy job the peaks are cells of a public partition, with noisy masses and means.
    noise: NoiseRecord | None = Field(default=None, exclude_if=is_unset)

    @property
    def clusters(self) -> Ints:
        """The ids of the clusters, in rising order."""
        return self.labels[self.centres]

    def margins(self) -> Margins | None:
        """Return the clusters' margins from noise, or None for an exact pool."""
        if self.noise is None or self.noise.peaks is None:
            return None
        sd = self.noise.peaks
        sizes, means = [], []
        for cluster in self.clusters:
            own = self.peaks.take(self.labels == cluster)
            offsets = own.means - np.average(own.means, axis=0, weights=own.masses)
            # A peak's mass pulls the mean the more, the farther out the peak lies.
            in_sums = len(own) * sd.sum**2 + sd.mass**2 * np.square(offsets).sum(axis=0)
            # A grid's masses were scaled to add up to the noisy count, and so share its error.
            share = 0 if sd.modes is None else own.masses.sum() / self.peaks.masses.sum()
            from_count = share * self.noise.rows_margin / SDS_IN_A_MARGIN
            sizes.append(np.hypot(sd.mass * np.sqrt(len(own)), from_count))
            means.append(np.sqrt(in_sums / own.masses.sum() ** 2 + sd.blur**2))
        return Margins(SDS_IN_A_MARGIN * np.array(sizes), SDS_IN_A_MARGIN * np.array(means))

    def has_scaling_of(self, model: Model) -> bool:
        """Return whether `model` scales its columns as this pool does. It may lack some columns."""
        indices = {name: index for index, name in enumerate(self.columns.names)}
        if not set(model.columns.names) <= indices.keys():
            return False
        scaling = self.scaling.take([indices[name] for name in model.columns.names])
        return scaling.pack() == model.scaling.pack()

    def as_clustered(self) -> Pool:
        """Return the pool without the features that were ignored."""
        if not self.ignored:
            return self
        features = tuple(name for name in self.columns.features if name not in self.ignored)
        categories = self.columns.categories
        categories = {name: categories[name] for name in features if name in categories}
        columns = self.columns.but(features=features, categories=categories)
        positions = {name: position for position, name in enumerate(self.columns.names)}
        kept = [positions[name] for name in columns.names]
        # A radius does not say in which columns it lies, so each is taken to hold an equal share.
        radii = self.peaks.radii * np.sqrt(len(kept) / len(positions))
        peaks = self.peaks.but(means=self.peaks.means[:, kept], radii=radii)
        return self.but(columns=columns, scaling=self.scaling.take(kept), peaks=peaks, ignored=())

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Check that the fields fit each other. A pool may come from a file."""
        n, d = self.peaks.means.shape
        if not d == len(self.columns.names) == len(self.scaling.centre):
            raise ValueError("peaks, columns and scaling differ in their number of columns")
        if not n == len(self.labels) == len(self.rho) == len(self.delta):
            raise ValueError("peaks, labels, rho and delta differ in length")
        if self.remaining is not None and len(self.remaining) != n:
            raise ValueError("remaining must hold one share for each peak")
        if (self.peaks.masses <= 0).any() or (self.peaks.radii < 0).any():
            raise ValueError("masses must be above 0, and radii 0 or more")
        if not len(self.centres) or self.centres.min() < 0 or self.centres.max() >= n:
            raise ValueError("centres must be positions in the pool")
        if self.labels.min() < 0 or not np.array_equal(self.clusters, np.unique(self.labels)):
            raise ValueError("centres must hold one peak of each cluster, in the order of the ids")
        if self.stability is not None and len(self.stability) != len(self.centres):
            raise ValueError("stability must hold one figure for each cluster")
        if not set(self.ignored) < set(self.columns.features):
            raise ValueError("ignored must name some of the features, and not all")
        return self
