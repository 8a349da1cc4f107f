"""From a pool of peaks to a model. No sockets, clock or disk.

`global_peaks.py` is the way in, and `search.py` takes a pool through these steps:

    condensing.py   A large pool is made smaller.
    space.py        Skewed and coded columns are tamed (`columns.py`).
    contact.py      Peaks that touch are linked in a graph (`graphs.py`).
    counting.py     The graph gives a count, which `islands.py` can raise in a small pool.
    verdict.py      `clumping.py` and `valleys.py` tell clusters from one cloud.
                    `noisy_counting.py` overrules both where noise would mislead them.
    candidates.py   `mixture.py`, `contact.py` and `directions.py` each propose a cut at density
                    peaks (`cuts.py`), and one is chosen.
                    `noisy_specks.py` finds clusters of mere noise, which are then left out.
    stability.py    The pool is resampled and cut again.

`prototypes.py` then turns the cut into a rule that labels rows.

A constant in capitals with no leading underscore was tuned for the quality of the clusters.
`benchmarks/quality/ablations.py` measures what happens when each is moved.
"""

from efdpc_server.clustering.evolution import evolve
from efdpc_server.clustering.global_peaks import find_clusters
from efdpc_server.clustering.picture import layout
from efdpc_server.clustering.reclustering import recluster

__all__ = ["evolve", "find_clusters", "layout", "recluster"]
