"""A round can end at any moment, such as when another site is the first to decline it."""

import asyncio
from datetime import UTC, datetime
from unittest.mock import AsyncMock

from efdpc_client.privacy.policy import Policy
from efdpc_client.rounds import calls
from efdpc_client.rounds.follower import Follower
from efdpc_client.site import Site
from efdpc_common.protocol.rounds import JobState
from efdpc_common.reasons import Reason
from efdpc_common.storage.store import MemoryStore
from support.notices import context_of, notice_of, outbox_on
from support.refusals import refused

#: The default policy wants three clients, so the site declines this round.
OPEN = notice_of(min_clients=2)
ENDED = OPEN.but(state=JobState.FAILED, round=None)


def test_a_site_declines_for_its_true_reason_or_not_at_all(monkeypatch, tmp_path):
    async def reasons_if_the_job_ends_after(turns):
        monkeypatch.setattr(calls, "decline", decline := AsyncMock())
        monkeypatch.setattr(calls, "finish", finish := AsyncMock())
        context = context_of(Site(tmp_path, None, Policy()))
        follower = Follower(context, OPEN, older=[])
        follower.update(OPEN, b"")
        following = asyncio.create_task(follower.run())
        for _ in range(turns):
            await asyncio.sleep(0)
        follower.update(ENDED, b"")
        await asyncio.wait_for(following, 60)
        finish.assert_awaited_once()
        return tuple(call.args[2].code for call in decline.await_args_list)

    reasons = {asyncio.run(reasons_if_the_job_ends_after(turns)) for turns in range(8)}
    assert reasons == {(), (Reason.POLICY,)}


def test_a_round_of_an_ended_job_is_not_said_to_have_been_answered():
    outbox = outbox_on(MemoryStore())
    job = outbox.accept(OPEN, datetime.now(UTC))
    outbox.settle(ENDED)
    with refused(Reason.OUT_OF_TURN, "the job has ended"):
        outbox.query_of(OPEN, job)
