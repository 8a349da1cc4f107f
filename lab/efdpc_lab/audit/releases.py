"""What a clustering job would release. The job runs in this process, on the services' own code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from efdpc.in_process import InProcessFederation, sites_in_memory, with_whoever_answers
from efdpc_client.queries.catalogue import ANSWERS
from efdpc_client.queries.moments import answer_moments
from efdpc_client.queries.peaks import answer_peaks
from efdpc_client.queries.request import Answer, Contribution, JobMemory, Request
from efdpc_client.rows.in_memory import RowsInMemory
from efdpc_common.errors import InputError
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.protocol.records import from_records
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.query import PeaksQuery
from efdpc_common.tasks.moments import read_totals
from efdpc_common.tasks.queries import MomentsQuery, Query
from efdpc_common.tasks.scaling import Scaling


class Totals(NamedTuple):
    """What the scaling round tells the server of each column, in the users' units."""

    rows: int
    mean: Floats
    variance: Floats


class Release(NamedTuple):
    scaling: Scaling
    #: There are none if the job has no scaling round.
    totals: Totals | None
    pool: Peaks
    #: The number of each peak's site. It serves to score an attack, and never to make one.
    senders: Ints

    @property
    def sum(self) -> Floats:
        """The sum of the rows in the pool, in the users' units."""
        return np.asarray(self.pool.masses @ self.scaling.undo(self.pool.means))


def release(sites: Sequence[Floats], job: ClusteringJob, *, guarded: bool = True) -> Release:
    """Run a job up to its pool, at sites that hold these rows.

    Unless `guarded`, the sites take no care over what the scaling totals add to the pool.
    """
    job = _fitted_to(job, len(sites))
    clients = sites_in_memory([RowsInMemory(rows) for rows in sites])
    answers = ANSWERS if guarded else _CARELESS_ANSWERS
    federation = InProcessFederation(clients, answers=answers, steer=with_whoever_answers)
    job_id = federation.submit(job)
    no_peaks = InputError(
        "empty_pool",
        t"With some rows held out, no site has a peak of min_rows = {job.min_rows} rows. "
        t"Audit more rows, or lower --min-rows.",
    )

    totals = None
    if job.public_scaling() is None:
        delivery = federation.run_round(job_id)
        if delivery is None:
            raise no_peaks
        columns = read_totals(delivery.items[0], len(job.columns.names))
        totals = Totals(int(columns.cells[0]), columns.mean, columns.sd**2)
    scaling = Broadcast.parse(federation.results(job_id).broadcast, "the broadcast").scaling
    assert scaling

    # The round is not ended, because the attacks need no clusters.
    peaks = []
    senders = []
    for number, client in enumerate(clients):
        if contribution := federation.ask(job_id, client):
            own, _ = from_records(
                contribution.items, job.peak_form, min_rows=job.min_rows, max_rows=job.max_rows
            )
            peaks.append(own)
            senders += [number] * len(own)
    if not peaks:
        raise no_peaks
    return Release(scaling, totals, Peaks.join(peaks), np.array(senders))


def _fitted_to(job: ClusteringJob, sites: int) -> ClusteringJob:
    """The attacks vary the job's settings and its sites, and the job must stay a valid one."""
    job = job.but(preset=None, shufflers=None)
    if job.clusters == "auto":
        return job
    return job.but(clusters=min(job.clusters, job.peaks * sites))


def _moments_with_outliers(query: MomentsQuery, request: Request) -> Contribution:
    return answer_moments(query.but(min_rows=1), request)


def _peaks_without_padding(query: PeaksQuery, request: Request) -> Contribution:
    """A site that has forgotten its totals sees no reason to pad the rows that it withholds."""
    return answer_peaks(query, replace(request, memory=JobMemory()))


_CARELESS_ANSWERS: Mapping[type[Query], Answer] = {
    MomentsQuery: _moments_with_outliers,
    PeaksQuery: _peaks_without_padding,
}
