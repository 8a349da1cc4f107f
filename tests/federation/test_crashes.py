"""kill -9 and a restart, of each role in each phase. The job ends as if nothing had happened.

Pausing another member holds the round in the phase until the victim is back.
"""

import json

import numpy as np
import pytest

from efdpc import FederatedDPC
from support.commands import efdpc_here
from support.rogue import Rogue
from support.tables import blobs, clusters_in

pytestmark = pytest.mark.slow


def submissions_in(federation, since, clients=3):
    for shuffler in federation.members.shufflers:
        federation.wait(shuffler, "submission stored", since, times=clients)


def while_submitting(federation, job, since):
    federation.pause("site-3")
    running = federation.begin(job, approve_for=["site-3"])
    submissions_in(federation, since, clients=2)
    return running


def with_a_half_sent_submission(federation, job, since):
    federation.pause("shuffler-3")
    running = federation.begin(job)
    for shuffler in ("shuffler-1", "shuffler-2"):
        federation.wait(shuffler, "submission stored", since, times=3)
    return running


def while_freezing(federation, job, since):
    running = while_submitting(federation, job, since)
    federation.pause("server")
    federation.resume("site-3")
    submissions_in(federation, since)
    federation.wait("site-3", "submitted", since)
    Rogue(federation.members).check_health("shuffler-3")  # by now it has told the server too
    federation.pause("shuffler-3")
    federation.resume("server")
    federation.wait("shuffler-1", "round frozen", since)
    return running


def while_mixing(federation, job, since):
    running = federation.begin(job)
    federation.wait("shuffler-2", "lane mixed", since)
    return running


def while_clustering(federation, job, since):
    running = federation.begin(job)
    federation.wait("server", "round delivered", since)
    return running


def while_broadcasting(federation, job, since):
    running = while_submitting(federation, job, since)
    federation.pause("site-1")
    federation.resume("site-3")
    federation.wait("server", "round released", since)
    return running


PHASES = {
    "scaling": (while_submitting, "standard"),
    "scaling frozen": (while_freezing, "standard"),
    "submitting": (with_a_half_sent_submission, "none"),
    "frozen": (while_freezing, "none"),
    "mixing": (while_mixing, "none"),
    "clustering": (while_clustering, "none"),
    "broadcasting": (while_broadcasting, "none"),
}


@pytest.mark.parametrize("victim", ["server", "shuffler-1", "site-1"])
@pytest.mark.parametrize("phase", PHASES)
def test_the_round_finishes_with_the_same_model(federation, phase, victim):
    hold, scale = PHASES[phase]
    job, since = federation.job(scale=scale, peaks=64), len(federation.log)
    running = hold(federation, job, since)
    federation.kill(victim)
    federation.revive()
    status, clustering = running.result()
    assert (status.state, status.reason) == ("finished", "")
    assert clustering.figures.clients == tuple(federation.sites)
    assert clustering.figures.dropped == 0

    rows = np.concatenate([blobs(150, seed)[0] for seed in range(3)])
    undisturbed = FederatedDPC(3, n_peaks=64, scale=scale).fit(rows, sites=np.arange(450) // 150)
    assert np.array_equal(clustering.model.global_peaks, undisturbed.cluster_centers_)
    for site in federation.sites:
        federation.wait(site, "job ended", since, job=status.id)
    labels = clusters_in(*(federation.labels(site, job) for site in federation.sites))
    assert np.array_equal(labels, undisturbed.labels_)

    ledger = efdpc_here("ledger", "--json", "--home", federation.folder / "site-1").splitlines()
    sent = [entry for entry in map(json.loads, ledger) if entry["job_id"] == status.id]
    expected = ["nothing sent", *["released"] * (2 if scale == "standard" else 1)]
    assert [entry["outcome"] for entry in sent] == expected
