"""Waits for a change without polling, and runs tasks that end together.

`all_of` and `first_of` leave no task running behind them. Unlike `asyncio.TaskGroup`, they raise an
error as it is and not inside an exception group, so a caller can catch a plain `Refusal`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable


class Changes:
    """Wakes the tasks that wait on some state, whenever its owner says that it has changed.

    The waits have no time limit. Put one in `asyncio.timeout` if it needs one.
    """

    def __init__(self) -> None:
        #: How many changes there have been.
        self.count = 0
        self._changed = asyncio.Event()

    def notify(self) -> None:
        """Say that the state has changed."""
        self.count += 1
        # This wakes all who are waiting now. Whoever waits next gets a fresh event.
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, ready: Callable[[], object]) -> None:
        """Return once `ready()` is true. It is tried at once, and again after each change."""
        while not ready():
            await self._changed.wait()

    async def after(self, count: int) -> None:
        """Return once there has been a change since `self.count` was `count`.

        Read `self.count` before looking at the state, and no change in between can be missed.
        """
        await self.until(lambda: self.count != count)


async def all_of[T](work: Iterable[Awaitable[T]]) -> list[T]:
    """Run all the work at once, and return the results in order. An error cancels the rest."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel(tasks)
        raise


async def first_of[T](*work: Awaitable[T]) -> T:
    """Return the result, or raise the error, of whichever ends first. The rest are cancelled."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        await cancel(tasks)


async def cancel[T](tasks: Iterable[asyncio.Future[T]]) -> None:
    """Cancel the tasks, and wait until they have ended. Their errors are dropped."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
