"""After a noisy job, the server cannot tell whether a site was able to label its rows."""

import asyncio
import errno
from unittest.mock import Mock

import pytest

from efdpc_client.privacy.policy import Policy
from efdpc_client.rounds import calls, follower
from efdpc_client.rounds.courier import Courier
from efdpc_client.rounds.follower import Follower
from efdpc_client.rounds.participation import Participation
from efdpc_client.site import Observer, Site
from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import JobState, Notice
from efdpc_common.storage.documents import digest
from efdpc_common.tasks.clustering.job import ClusteringJob
from support.notices import context_of

BAD_CELL = InputError("not_a_number", "a cell is no number")
FULL_DISK = OSError(errno.ENOSPC, "No space left on device")


def ending(job, began):
    return Notice(
        job_id=f"{began:032x}",
        job=job.as_json(),
        state=JobState.FINISHED,
        reason="",
        round=None,
        counted=0,
        broadcast=digest(b"model"),
        began=began,
    )


@pytest.fixture
def seen_by_the_server(monkeypatch, tmp_path):
    """Ends a job whose labelling first meets some errors, and then an older job of its name.

    Gives what each of their calls to `Finish` said.
    """
    monkeypatch.setattr(follower, "_FIRST_RETRY_WAIT", 0.001)

    def run(epsilon, errors):
        told = []

        async def finish(server, job_id, problem):
            told.append(problem and problem.code)

        async def follow(notice):
            one = Follower(context, notice, older=[])
            one.update(notice, b"model")
            await asyncio.wait_for(one.run(), 60)

        keep_result = Mock(side_effect=[*errors, None])
        monkeypatch.setattr(calls, "finish", finish)
        monkeypatch.setattr(Participation, "keep_result", keep_result)
        context = context_of(Site(tmp_path, tmp_path, Policy(epsilon=10, exact=True)))
        asyncio.run(follow(ending(ClusteringJob(features=("x",), epsilon=epsilon), began=2)))
        # The older job would fail, and say so, if it were let into the folder.
        keep_result.side_effect = BAD_CELL
        asyncio.run(follow(ending(ClusteringJob(features=("x",)), began=1)))
        return told

    return run


@pytest.mark.parametrize("errors", [[BAD_CELL], [FULL_DISK, FULL_DISK]])
def test_a_failure_to_label_changes_nothing_that_the_server_sees(seen_by_the_server, errors):
    assert seen_by_the_server(1, errors) == seen_by_the_server(1, []) == [None, None]
    # The control is an exact job, in which the server does hear of it.
    assert seen_by_the_server(None, errors) != seen_by_the_server(None, [])


def test_streams_to_shufflers_end_before_the_labelling_begins(seen_by_the_server, monkeypatch):
    steps = []

    def full_disk(*arguments, **keywords):
        steps.append("labelling has failed")

    monkeypatch.setattr(Courier, "close", lambda courier: steps.append("closed"))
    monkeypatch.setattr(Observer, "problem", full_disk)
    seen_by_the_server(1, [FULL_DISK])
    assert steps.index("closed") < steps.index("labelling has failed")
