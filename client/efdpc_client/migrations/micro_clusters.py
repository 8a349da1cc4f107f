"""Converts the pickled state of a `MicroClusters` of release 0.1 or 0.2."""

from typing import Any

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.migrations.pickles import migrate_document


def migrate_micro_clusters_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of the versioned state, given the instance's pickled attributes."""
    peaks = attributes["_held"]
    return {
        "capacity": attributes["capacity"],
        "micro_clusters": None if peaks is None else migrate_document(Peaks, peaks),
        "tolerance": attributes["_tolerance"],
        "random_state": attributes["_random"].bit_generator.state,
    }
