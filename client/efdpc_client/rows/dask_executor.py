"""Runs a site's tasks on its own Dask cluster, one file to a task. Dask is imported on first use.

The cluster is inside the site: its workers read the rows, and we unpickle what they return.
Tasks and results travel as bytes, so the scheduler needs no efdpc. Errors travel as results,
because Dask would log them, and a message may quote a cell.
"""

import io
import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from threading import Event
from traceback import extract_tb
from typing import Any, NamedTuple
from uuid import uuid4

from efdpc_client.rows.executor import Executor, Progress, Task, Writing, size_of
from efdpc_client.site import Abstention
from efdpc_client.tables import APPENDABLE
from efdpc_common.errors import InputError
from efdpc_common.logs import warn
from efdpc_common.protocol.identity import check_address
from efdpc_common.reasons import Reason
from efdpc_common.storage.files import replacing

#: The seconds that the scheduler gets to answer.
CONNECT_WAIT = 10.0
#: The seconds that a worker gets to load efdpc, when the client starts.
_CHECK_WAIT = 60.0
#: The seconds between two reports of progress.
_TICK = 0.25
#: So many tasks are sent ahead for each of the workers' threads, and at least so many in all. More
#: keep the workers busy while one file is slow, and let more results pile up in their memory.
_UNDER_WAY_PER_THREAD = 4
_LEAST_UNDER_WAY = 64


class ClusterError(InputError):
    """Something is wrong with the cluster, and not with a table."""


class _Sent(NamedTuple):
    """A task that has been sent to the cluster."""

    future: Any
    reads: Sequence[Path]
    #: The bytes in those files.
    size: int


class DaskExecutor(Executor):
    """Connects anew for each pass, so the scheduler may restart between them."""

    def __init__(self, address: str, patience: float) -> None:
        """A pass fails once no file has been finished for `patience` seconds."""
        self._address = address
        self._patience = patience

    def split(self, paths: Sequence[Path]) -> list[Sequence[Path]]:
        return [[path] for path in paths]

    def run[T](self, tasks: Sequence[Task[T]], progress: Progress) -> Generator[T]:
        if not tasks:
            return
        try:
            with _connected(self._address) as client:
                yield from self._results(client, tasks, progress)
        except ClusterError as error:
            raise Abstention(
                Reason.DASK_FAILED, "its Dask cluster failed; its own log says why", error
            ) from None

    def write[T](self, writings: Sequence[Writing[T]], progress: Progress) -> Iterator[T]:
        """The files are written here, so the workers need only read."""
        tasks = [Task([one.source], partial(_in_memory, one)) for one in writings]
        with closing(self.run(tasks, progress)) as results:
            for (result, contents), writing in zip(results, writings, strict=True):
                with replacing(writing.target) as file:
                    file.write(contents)
                yield result

    def _results[T](self, client: Any, tasks: Sequence[Task[T]], progress: Progress) -> Iterator[T]:
        """Keep a bounded number of tasks under way, and yield their results in order."""
        threads = sum(_threads(client).values())
        most_under_way = max(_LEAST_UNDER_WAY, _UNDER_WAY_PER_THREAD * threads)
        total_bytes = sum(size_of(task.reads) for task in tasks)
        remote = _remote()
        unsent = enumerate(tasks)
        under_way: deque[_Sent] = deque()
        one_has_finished = Event()
        bytes_yielded = 0
        bytes_done = 0
        last_progress_at = time.monotonic()
        while True:
            for number, task in islice(unsent, most_under_way - len(under_way)):
                key = f"efdpc-{uuid4().hex}"
                future = client.submit(remote, _pack(task), key=key, priority=-number)
                future.add_done_callback(lambda _: one_has_finished.set())
                under_way.append(_Sent(future, task.reads, size_of(task.reads)))
            if not under_way:
                return
            oldest = under_way[0]
            if not oldest.future.done():
                one_has_finished.wait(_TICK)
                one_has_finished.clear()

            # A later file that finishes counts as progress too, although its result must wait.
            done_now = bytes_yielded + sum(one.size for one in under_way if one.future.done())
            if done_now > bytes_done:
                bytes_done = done_now
                last_progress_at = time.monotonic()
            progress(min(bytes_done / total_bytes, 1))

            if oldest.future.done():
                under_way.popleft()
                bytes_yielded += oldest.size
                yield _unpack(self._reply_to(oldest))
                last_progress_at = time.monotonic()
            elif time.monotonic() - last_progress_at >= self._patience:
                raise self._stalled()

    def _reply_to(self, finished: _Sent) -> Any:
        from distributed import KilledWorker

        try:
            return finished.future.result(timeout=self._patience)
        except KilledWorker:
            raise ClusterError(
                "dask_worker_died",
                t"Every Dask worker that took on {finished.reads[0]} died.\n"
                t"Give the workers more memory, or split the file. Their logs may say more.",
            ) from None
        except TimeoutError:
            raise self._stalled() from None

    def _stalled(self) -> ClusterError:
        return ClusterError(
            "dask_timeout",
            t"The Dask cluster at {self._address} has finished no file for "
            t"{self._patience:g} s, the job's deadline.\n"
            t"See that it has free workers, or use smaller files or a longer deadline.",
        )


def check_cluster(address: str, tables: Sequence[Path]) -> None:
    """Find out now, and not in a round, whether each present worker can do the site's work."""
    with _connected(address) as client:
        probe = _pack(Task(tables[:1], _do_nothing))
        if _threads(client):
            for reply in client.run(_remote(), probe, callback_timeout=_CHECK_WAIT).values():
                _unpack(reply)


def _do_nothing(progress: Progress) -> None:
    """A task that only makes a worker load efdpc and look at the task's file."""


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Yield a Dask client, and turn the loss of its cluster into a `ClusterError`."""
    try:
        check_address(address.rpartition("://")[2])
    except ValueError:
        raise ClusterError(
            "invalid_dask_address",
            t"--dask {address!r} is not a scheduler's address, such as tls://HOST:8786.",
        ) from None
    try:
        from distributed import Client
    except ImportError:
        raise ClusterError(
            "dask_not_installed", "--dask needs Dask.\nTo install it: pip install 'efdpc[dask]'"
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Our log is JSON lines.
    try:
        client = Client(address, timeout=CONNECT_WAIT, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            "dask_unreachable",
            t"Cannot connect to the Dask scheduler at {address}: {str(error).rstrip('.')}.\n"
            t"Check the address, that the scheduler is running, and Dask's TLS settings.",
        ) from None
    # Dask's own event loop would print its abandoned timeouts into our log of JSON lines.
    client.loop.asyncio_loop.set_exception_handler(lambda loop, context: None)
    try:
        yield client
    except Exception as error:
        link_broke = isinstance(error, OSError) and not error.filename
        cluster_gone = link_broke or isinstance(error, CancelledError) or client.status != "running"
        if not cluster_gone:
            raise
        raise ClusterError(
            "dask_disconnected",
            t"The Dask cluster at {address} stopped answering.\n"
            t"Once it is back, submit the job again.",
        ) from None
    finally:
        with suppress(OSError):
            client.close(timeout=CONNECT_WAIT)


def _threads(client: Any) -> dict[str, int]:
    """Return each worker's threads. A cluster that scales on demand may have no worker yet."""
    threads: dict[str, int] = client.nthreads(callback_timeout=CONNECT_WAIT)
    if not threads:
        warn("dask has no workers")
    return threads


def _remote() -> Callable[[bytes], bytes | str]:
    """Return what a worker runs. A nested function is pickled by value, so it needs no efdpc."""
    wanted = version("efdpc")

    def efdpc(task: bytes) -> bytes | str:
        from importlib.metadata import version
        from socket import gethostname

        try:
            from efdpc_client.rows.dask_executor import perform

            found = version("efdpc")
        except ImportError as error:
            problem = f"cannot import efdpc ({error})"
        else:
            if found == wanted:
                return perform(task)
            problem = f"has efdpc {found}"
        return (
            f"A Dask worker on {gethostname()} {problem}.\n"
            f"Install efdpc[dask] {wanted} on every worker, from the same source as here."
        )

    return efdpc


def _pack(task: Task[Any]) -> bytes:
    return pickle.dumps((task.call, {path: path.stat().st_size for path in task.reads}))


def perform(task: bytes) -> bytes:
    """Run a packed task on a worker, and return its pickled result or error."""
    try:
        call, sizes = pickle.loads(task)
        for path, size in sizes.items():
            _check_same(path, size)
        return pickle.dumps(call(lambda _: None))
    except (InputError, OSError) as error:
        return pickle.dumps(error)
    except Exception as error:
        where = " > ".join(f"{f.name}:{f.lineno}" for f in extract_tb(error.__traceback__))
        problem = f"A Dask worker met a {type(error).__name__}, at {where}."
        return pickle.dumps(ClusterError("dask_worker_failed", problem))


def _unpack(reply: bytes | str) -> Any:
    """Return a task's result, or raise its error. Text means that efdpc could not even start."""
    result = (
        ClusterError("dask_task_failed", reply) if isinstance(reply, str) else pickle.loads(reply)
    )
    if isinstance(result, Exception):
        raise result
    return result


def _check_same(path: Path, size: int) -> None:
    """Check that a worker sees the file that the client saw, or that file with rows appended."""
    fix = "Every worker must see the site's files, at the same path as the client."
    try:
        with path.open("rb") as file:
            found = file.seek(0, io.SEEK_END)
    except OSError as error:
        raise ClusterError(
            "dask_file_unreadable", t"A Dask worker cannot read {path}: {error.strerror}.\n{fix}"
        ) from None
    if found < size or (found > size and path.suffix.lower() not in APPENDABLE):
        raise ClusterError(
            "dask_file_mismatch",
            t"{path} has {size:,} bytes here and {found:,} at a Dask worker.\n"
            t"{fix} Add a file to the folder only when it is complete.",
        )


def _in_memory[T](writing: Writing[T], progress: Progress) -> tuple[T, bytes]:
    file = io.BytesIO()
    return writing.call(file, progress), file.getvalue()
