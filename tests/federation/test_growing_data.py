"""A job of many rounds, with real processes and the default policy, over a drifting stream."""

import json

import numpy as np
import pytest

from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.clustering.model import Model
from support.commands import efdpc_here
from support.consortium import consortium
from support.tables import blobs, read_csv, write_csv

STAYS, ALSO_STAYS, FADES, APPEARS = CENTRES = np.array([[0, 0], [14, 0], [0, 14], [14, 14.0]])
ROWS = 120


def ledger_of(federation, site):
    lines = efdpc_here("ledger", "--json", "--home", federation.folder / site).splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture
def federation(tmp_path):
    with consortium(tmp_path, policy="") as made:
        made.revive()
        yield made


def test_clusters_appear_fade_and_keep_their_ids_and_every_row_is_reported_once(federation):
    job = federation.job(clusters="auto", rounds=1000, interval=0.3, forget=0.7, peaks=24)
    written = dict.fromkeys(federation.sites, 150)

    def model_after(released):
        federation.wait("server", "round released", times=released + 1)  # and the scaling round
        job_id = federation.wait("server", "job submitted")["job"]
        result = federation.ask(lambda analyst: analyst.result(job_id)).result()
        return Broadcast.parse(result.broadcast, "").model

    def grow(step):
        for number, site in enumerate(federation.sites):
            rows = blobs(ROWS, 100 * step + number, CENTRES[[0, 1, 3]])[0]
            if number:  # moved in whole, so that no round can see half of it
                write_csv(federation.folder / "new", rows).rename(
                    federation.data(site) / f"{step}.csv"
                )
            else:
                write_csv(federation.data(site) / "rows.csv", rows, append=True)
            written[site] += ROWS

    for number, site in enumerate(federation.sites):
        write_csv(federation.data(site) / "rows.csv", blobs(150, number, CENTRES[:3])[0])
    running = federation.begin(job)
    first = model_after(1)
    ids = first.assign(CENTRES[:3]).cluster.tolist()
    assert sorted(ids) == first.clusters.tolist()

    # With nothing new the sites abstain, and the job goes on.
    federation.wait("server", "round aborted")
    federation.wait("site-1", "round declined", reason="it has fewer than min_rows = 5 new rows")
    for step in range(2, 8):
        if step == 3:
            federation.kill("site-1")
        grow(step)
        federation.revive()
        model = model_after(step)
        assert model.assign(CENTRES[:2]).cluster.tolist() == ids[:2]
        if step == 2:
            new_id = int(model.assign(CENTRES[3:]).cluster[0])
            assert new_id not in ids and ids[2] in model.clusters
    assert sorted(model.clusters) == sorted([*ids[:2], new_id])

    federation.efdpc("cancel", job.name)
    status, clustering = running.result()
    assert len(clustering.pool.peaks) < 7 * 3 * job.peaks / 2
    for site in federation.sites:
        federation.wait(site, "job ended", job=status.id)
        released = [e for e in ledger_of(federation, site) if e["outcome"] == "released"]
        assert sum(entry["rows"] for entry in released if entry["kind"] == "peaks") == written[site]
    assert len(read_csv(federation.labels("site-1", job))) == written["site-1"]

    # The analyst can cut the evolved pool again, faded masses and all.
    (out := federation.folder / "out").mkdir()
    clustering.write(out)
    for clusters, found in ("2", 2), ("auto", 3):
        efdpc_here("recluster", out, "--clusters", clusters)
        again = Model.load(out / "model.json").assign(CENTRES[[0, 1, 3]])
        assert len(set(again.cluster)) == found

    # The default policy lets no other job have those rows.
    status, _ = federation.run(federation.job())
    assert "its rows were released in job" in status.reason and "release_again" in status.reason
