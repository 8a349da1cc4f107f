"""Jobs that share a name share a folder at each site, and `efdpc fetch` must choose among them."""

import asyncio
import json
from contextlib import closing

from efdpc_client.rounds.result_folders import ResultFolders
from efdpc_common.protocol.rounds import JobState
from efdpc_common.storage.write_alarm import WriteAlarm
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.publishing import PublishJob
from efdpc_server.rounds.coordinator import Coordinator
from support.commands import efdpc_here
from support.growing import clustering
from support.members import FillableStore, Members
from support.tables import clusters_in


def publish(federation, job):
    async def submit_and_follow(analyst):
        job_id, _ = await analyst.submit(job)
        return (await analyst.follow(job_id, lambda _: asyncio.sleep(0))).id

    return federation.ask(submit_and_follow).result()


def has_clusters(federation, site, job):
    """The number of clusters in the site's model, and in its labels."""
    labels = federation.labels(site, job)
    model = Model.load(labels.parents[1] / "model.json")
    return len(model.clusters), len(set(clusters_in(labels)))


def test_fetch_passes_over_a_later_job_that_was_declined(federation, tmp_path):
    first, _ = federation.run(job := federation.job())
    declined, _ = federation.run(job.but(route="direct"))
    said = efdpc_here("fetch", job.name, "--out", tmp_path, *federation.options("analyst"))
    assert json.loads((tmp_path / "run.json").read_text())["job"] == first.id
    assert f"note: the later job {declined.id[:8]} of that name ended with no result" in said


def test_a_site_that_was_away_ends_with_the_newest_model_and_its_labels(federation):
    job = federation.job()
    _, older = federation.run(job)
    _, newer = federation.run(job.but(clusters=2))
    federation.kill("site-1")
    publishing = PublishJob(task="publish", name=job.name, clients=federation.sites)
    # Publishing needs no answers, so these two finish while the site is away.
    ended = [publish(federation, publishing.with_model(one.model)) for one in (newer, older)]
    since = len(federation.log)
    federation.revive()
    for job_id in ended:
        federation.wait("site-1", "job ended", since, job=job_id)
    assert has_clusters(federation, "site-1", job) == (3, 3)


def test_a_job_that_is_announced_again_does_not_replace_a_newer_result(tmp_path):
    """That happens if the site could not write at first, or if the server has been restored."""
    server = Coordinator(Members().federation, store := FillableStore())
    for job_id, now in (("a" * 32, 100), ("b" * 32, 50)):  # The clock has been set back.
        server.submit(job_id, clustering(), now)
    older, newer = (
        server.notice(one, "site-1").but(state=JobState.FINISHED) for one in server.jobs
    )
    with closing(WriteAlarm(tmp_path, "results")) as alarm:
        ResultFolders(store, alarm).note_written("job", newer.but(state=JobState.FAILED))
        assert not ResultFolders(store, alarm).holds_a_newer_result("job", older)
        ResultFolders(store, alarm).note_written("job", newer)
        assert ResultFolders(store, alarm).holds_a_newer_result("job", older)
        assert not ResultFolders(store, alarm).holds_a_newer_result("job", newer)
