"""The part of question 1 that needs no coalition: what the broadcast and the sizes give away.

Every site receives the model, whose prototypes can lie at or near the peaks of the other sites.
Every shuffler sees how large each submission is, so sizes that differed would tell the sites apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.protocol.records import from_records
from efdpc_common.protocol.rounds import PeakForm, Round
from efdpc_common.storage.documents import digest
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_lab.audit.findings import Case, Experiment, Figures, Measure
from efdpc_lab.audit.neighbours import nearest
from efdpc_lab.audit.recordings import Recording

#: A peak counts as unmoved if the model has a point this close to it, as a fraction of the peak's
#: distance from the origin. That allows for the rounding in scaling a point and scaling it back.
_ROUNDING = 1e-9


class SiteView(NamedTuple):
    """What the first site learnt from one job, and what sizes the shufflers saw."""

    broadcast_digest: str
    figures: Figures


def observe(recording: Recording) -> SiteView:
    """Compare the model that the first client received with the peaks that the others sent."""
    round = recording.rounds[-1]
    broadcast = recording.views[round.clients[0]].saw("broadcast")[-1].data[0]
    model = Broadcast.parse(broadcast, "the recording").model
    assert model
    prototypes = model.global_peaks if model.prototypes is None else model.prototypes
    shown = model.scaling.apply(prototypes)

    own_peaks, *other_peaks = (_peaks_sent(recording, client, round) for client in round.clients)
    others = Peaks.join(other_peaks).means
    _, distances = nearest(others, np.vstack([shown, model.seeds()]), 1)
    unmoved = distances[:, 0] <= _ROUNDING * np.linalg.norm(others, axis=1)
    figures = {
        "positions": min(len(shown) / (len(own_peaks) + len(others)), 1),
        "exact": float(np.mean(unmoved)),
        "sizes": _count_sizes(recording, round),
    }
    return SiteView(digest(broadcast), figures)


def _peaks_sent(recording: Recording, client: str, round: Round) -> Peaks:
    assert isinstance(round.form, PeakForm)
    records = list(recording.sent(client, round).values())
    # These limits let a peak of any mass through.
    peaks, _ = from_records(records, round.form, min_rows=1, max_rows=2**53)
    return peaks


def _count_sizes(recording: Recording, round: Round) -> int:
    """Return the most sizes of submission that any one shuffler saw. It should be 1."""
    counts = []
    for shuffler in recording.federation.shufflers:
        submissions = recording.views[shuffler.name].saw("submitted", round)
        counts.append(len({len(sight.data[0]) for sight in submissions}))
    return max(counts)


def experiment(views: Sequence[SiteView]) -> Experiment:
    """Summarise the views from the repeats of one job, as an experiment with one case."""
    first_digest = views[0].broadcast_digest
    repeats = [{**view.figures, "same": view.broadcast_digest == first_digest} for view in views]
    return Experiment(
        title="Sizes, and what a site learns from the broadcast",
        method="A prototype is a cluster's middle, or a peak's position, as it is or drawn toward "
        "that middle, which a site can undo. "
        "A broadcast that is the same in every repeat holds no trace of "
        "who sent what or when. Sizes are counted at each shuffler, over the sites.",
        source="processes",
        measures={
            "positions": Measure(heading="Peaks with a prototype"),
            "exact": Measure(heading="Others' peaks shown unmoved"),
            "same": Measure(heading="Same broadcast"),
            "sizes": Measure(heading="Submission sizes", unit="count"),
        },
        cases=(Case.of("one site", repeats),),
    )
