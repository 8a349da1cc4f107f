"""The settings that decide which clusters are found.

They are the part of a clustering job that the method itself needs, both at the sites and at the
server. The rest of a job says which columns to read, who takes part, and when.
"""

from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from efdpc_common.limits import MAX_CLUSTERS, MAX_PEAKS
from efdpc_common.storage.documents import Document

#: How the server clusters the pool, and so how rows are labelled. "auto" is efdpc's own method.
#: The other two are the published ones: with "peaks" a row takes its nearest global peak, and with
#: "graph" labels spread from the global peaks over a graph of neighbouring peaks.
Labels = Literal["auto", "peaks", "graph"]


def _cluster_count(value: object) -> object:
    """Check `clusters` by hand, so that a mistake gets one message and not one for each type."""
    # `isinstance` would let True pass for 1.
    if value == "auto" or (type(value) is int and 1 <= value <= MAX_CLUSTERS):
        return value
    raise ValueError(f'must be "auto" or a whole number from 1 to {MAX_CLUSTERS:,}')


ClusterCount = Annotated[int | Literal["auto"], PlainValidator(_cluster_count)]


class Settings(Document):
    """The settings of the clustering method."""

    #: How many clusters to find, or "auto" to let the server choose.
    clusters: ClusterCount = "auto"
    #: The most peaks that a site releases in a round. More peaks show finer shapes.
    peaks: int = Field(default=128, ge=1, le=MAX_PEAKS)
    #: The fewest rows in a peak. A higher value hides single rows better, and blurs small sites.
    min_rows: int = Field(default=5, ge=1)
    labels: Labels = "auto"
    #: This seeds the clustering only. Shares, ids and keys always come from the operating system.
    seed: int = Field(default=0, ge=0, lt=2**32)
