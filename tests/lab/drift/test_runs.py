"""Which jobs the pages' requests lead to. The analyst is a stand-in whose jobs end when told."""

import asyncio
from types import SimpleNamespace

from efdpc_common.errors import Failure
from efdpc_common.protocol.rounds import JobState
from efdpc_common.reasons import Reason
from efdpc_lab.drift.runs import MAX_RUNNING, MAX_UNFINISHED, Runs
from efdpc_lab.drift.setting import Setting


class Analyst:
    def __init__(self):
        self.endings, self.cancelled = [], []
        self.answering = asyncio.Event()
        self.answering.set()

    async def submit(self, job, again):
        self.endings.append(asyncio.get_running_loop().create_future())
        job_id = len(self.endings) - 1
        await self.answering.wait()
        return job_id, True

    async def follow(self, job_id, seen):
        return await self.endings[job_id]

    async def cancel(self, job_id):
        self.cancelled.append(job_id)

    def finish(self, job_id):
        self.endings[job_id].set_result(SimpleNamespace(state=JobState.FINISHED))


def watch(runs, skew=1.0):
    async def last_event():
        return [event async for event in runs.events(Setting(skew=skew).job())][-1]

    return asyncio.create_task(last_event())


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


def with_runs(test):
    async def main():
        async with asyncio.timeout(30):
            await test(Runs(analyst := Analyst()), analyst)

    return lambda: asyncio.run(main())


@with_runs
async def test_pages_with_one_setting_share_a_job_that_outlives_the_first_to_leave(runs, analyst):
    first, second = watch(runs), watch(runs)
    await settle()
    first.cancel()
    await settle()
    analyst.finish(0)
    assert (await second)["end"] == (await watch(runs))["end"] == "finished"
    assert (len(analyst.endings), analyst.cancelled) == (1, [])


@with_runs
async def test_a_job_is_cancelled_when_its_page_leaves_even_during_its_submission(runs, analyst):
    analyst.answering.clear()
    page = watch(runs)
    await settle()
    page.cancel()
    await settle()
    analyst.answering.set()
    again = watch(runs)
    await settle()
    assert analyst.cancelled == [0]
    analyst.finish(1)
    assert (await again)["end"] == "finished"


@with_runs
async def test_a_crowd_waits_its_turn_up_to_a_limit_and_is_told_of_a_stop(runs, analyst):
    pages = [watch(runs, skew=n / 100) for n in range(MAX_UNFINISHED + 1)]
    assert "Too many pages" in (await pages.pop())["reason"]
    await settle()
    assert len(analyst.endings) == MAX_RUNNING
    pages.pop(0).cancel()
    await settle()
    assert len(analyst.endings) == MAX_RUNNING + 1
    await runs.aclose()
    assert {(await page)["reason"] for page in pages} == {"efdpc drift was stopped."}


@with_runs
async def test_a_failure_is_told_and_not_remembered(runs, analyst):
    page = watch(runs)
    await settle()
    analyst.endings[0].set_exception(Failure(Reason.UNREACHABLE, "The server is away."))
    assert await page == {"end": "failed", "reason": "The server is away."}
    page = watch(runs)
    await settle()
    analyst.finish(1)
    assert (await page)["end"] == "finished"
