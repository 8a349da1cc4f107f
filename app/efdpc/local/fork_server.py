"""A process that loads the members' code once, and forks each member of a local federation.

Every member needs NumPy, gRPC and pydantic, and importing those costs far more than a fork. So one
process imports them, and the members are copies of it. A command starts that process before its own
imports, and the two load side by side.

    command ── control socket ──► fork server
       │                               │ forks
       └──── one socket each ─────► members

1. `ForkServer()` starts this module as a program, with the control socket as its standard input.
2. For each member, the command sends a role and one end of a new socket pair. The fork server
   says that it has them, and forks. The child takes that socket as its standard input, output and
   error.
3. When a member ends, the fork server writes an "exited" event to the member's socket. The command
   is not the member's parent, so it has no other way to learn the exit code.
4. When the control socket closes, the fork server kills the members, removes the federation's
   folder with its keys, and ends together with any process that a member has started. The system
   closes that socket if the command dies, so this happens even after a SIGKILL.

On macOS the system's own libraries may crash in a forked child, and NumPy and setproctitle use
them. So anywhere but on Linux, each child starts Python afresh.

gRPC does not survive a fork once it has been used, so the fork server imports it but never uses it.
Nor does it ever hear of a site's files, or every member would inherit their names. A member reads
its orders from its own socket.

The standard library's `multiprocessing` has a "forkserver" too, but it does not serve here:

- It has no step 4. If the command is killed, the keys stay on disk, and a member that is stopped or
  stuck stays too.
- It copies the command's `sys.argv` into every child, so the server and the shufflers would hold
  the names of the sites' files. Each child also runs the command's main script again.
- There is one for the whole process, and it takes its environment from `os.environ`. Federations
  that follow each other, as the lab's do, could not differ in their thread limits.
"""

import gc
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from efdpc_common.errors import InputError

#: The module whose `main` an ordinary member runs. The audit has one of its own.
MEMBER = "efdpc.local.member"
#: What the members would otherwise each import for themselves, after the fork.
_PRELOADED_MODULES = (
    "efdpc_server.service",
    "efdpc_shuffler.service",
    "efdpc.local.client",
    "efdpc_client.tables.reader",
)
#: What the server needs to cluster a pool. It would load these while every other member waits.
CLUSTERING_MODULES = ("scipy.cluster.hierarchy", "scipy.linalg", "scipy.sparse.csgraph")
#: Every request is padded to this size, so that one read takes exactly one request from the control
#: socket. It must hold a role and the path of a temporary folder.
_REQUEST_BYTES = 4096
#: Seconds that the fork server may take to accept a request, or to end. It does neither before it
#: has loaded, so a short wait would fail on a slow machine. A long one delays giving up on a hang.
_WAIT = 120.0
#: Whether a forked child can go on with the code that was loaded before the fork.
_SHARES_CODE = sys.platform == "linux"
#: What a child runs otherwise, with the launcher and the role as its arguments.
_RUN_LAUNCHER = (
    "import importlib, sys; del sys.argv[0]; importlib.import_module(sys.argv[0]).main()"
)


def usable_cores() -> int:
    """Count the cores that this process may run on, which can be fewer than the machine has."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class ForkServer:
    """The command's handle on a fork server, which starts loading as soon as this is made.

    `sites` is how many clients will share the cores. `launcher` is the module whose `main` each
    member runs. It also loads the modules in `also_load` and, given a noisy job's `epsilon` and
    `delta`, what that job will need. One fork server serves one federation, and must be closed.
    """

    def __init__(
        self,
        sites: int,
        launcher: str = MEMBER,
        *,
        also_load: tuple[str, ...] = (),
        epsilon: float | None = None,
        delta: float | None = None,
    ) -> None:
        if os.name != "posix":
            raise InputError(
                "unsupported_platform",
                "A federation on one machine needs Linux or macOS. On Windows, run this in WSL.\n"
                "The client, the analyst's commands and `efdpc.FederatedDPC` need neither.",
            )
        self._control, their_end = socket.socketpair()
        self._control.settimeout(_WAIT)
        self._has_members = False
        with their_end:
            how = "share" if _SHARES_CODE else "load"
            what_to_load = json.dumps([also_load, epsilon, delta])
            # -P keeps the user's working folder off the import path.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, launcher, how, what_to_load],
                stdin=their_end.fileno(),
                stdout=subprocess.DEVNULL,
                env=_members_environment(sites),
                # Ctrl-C then reaches only the command, which stops the members in good order.
                start_new_session=True,
            )

    def fork(self, role: str, folder: Path) -> socket.socket:
        """Start a member, and return the socket that is its standard input, output and error.

        The last line to come from it is an "exited" event. `folder` is removed when the fork server
        ends, even if the command was killed.
        """
        our_end, their_end = socket.socketpair()
        request = json.dumps([role, str(folder)]).encode().ljust(_REQUEST_BYTES)
        self._has_members = True
        # If the fork server has died, the caller finds that the member's output ends at once.
        with their_end, suppress(ConnectionError):
            sent = socket.send_fds(self._control, [request], [their_end.fileno()])
            self._control.sendall(request[sent:])
            # macOS can lose a descriptor that its sender closes before it has been received.
            self._control.recv(1)
        return our_end

    def close(self) -> None:
        """Stop the fork server, if it still runs, and return when every member has ended."""
        already_closed = self._control.fileno() < 0
        if already_closed:
            return
        self._control.close()
        # Without members it has nothing to clean up, so there is no need to let it finish loading.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_WAIT if self._has_members else 0)
        # If it still runs, or has crashed, any members that are left are in its process group.
        # macOS refuses the signal if all that are left have ended already.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _members_environment(sites: int) -> dict[str, str]:
    """Return our environment, with the settings that libraries read as they are imported."""
    # The clients all compute at once, so each gets its part of the cores.
    threads = str(max(1, usable_cores() // max(sites, 1)))
    return os.environ | {
        "OMP_NUM_THREADS": threads,
        "OPENBLAS_NUM_THREADS": threads,
        "MKL_NUM_THREADS": threads,
        "GRPC_VERBOSITY": "NONE",
        # Otherwise importing pyarrow starts a jemalloc thread, and forking with it can deadlock.
        "JE_ARROW_MALLOC_CONF": "background_thread:false",
        # Without this, setting a process's title overwrites its environment as others see it.
        "SPT_NOENV": "1",
    }


# Everything below runs in the fork server's own process.


class _Forker:
    """Forks a member for each request on the control socket, and cleans up when that closes."""

    def __init__(self, launcher: str, *, shares_code: bool) -> None:
        self._launcher = launcher
        self._shares_code = shares_code
        self._control = socket.socket(fileno=os.dup(0))
        #: The file descriptor of each living member's socket, by the member's process id.
        self._streams: dict[int, int] = {}
        #: The federation's folder, once a request has named it.
        self._folder: str | None = None

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, self._report_exits)
        while True:
            request, descriptors = self._receive()
            # `_report_exits` must not meet a member that is not yet in `_streams`, nor change
            # `_streams` during the cleaning up. So the signal is held back until we wait again.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            if not request:
                break
            role, self._folder = json.loads(request)
            self._fork_member(role, descriptors[0])
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self._clean_up()

    def _receive(self) -> tuple[bytes, list[int]]:
        """Wait for a request, and say that it has come. It is empty if the command has gone."""
        with suppress(ConnectionError):
            request, descriptors, _, _ = socket.recv_fds(self._control, _REQUEST_BYTES, 1)
            while request and len(request) < _REQUEST_BYTES:
                rest = self._control.recv(_REQUEST_BYTES - len(request))
                request = request + rest if rest else b""
            if request:
                with suppress(ConnectionError):  # The request still names the folder to remove.
                    self._control.sendall(b"\n")
                return request, descriptors
        return b"", []

    def _fork_member(self, role: str, stream: int) -> None:
        pid = os.fork()
        if pid == 0:
            self._become_member(role, stream)
        self._streams[pid] = stream

    def _become_member(self, role: str, stream: int) -> NoReturn:
        """In the child: drop what belongs to the fork server, and run the launcher's `main`."""
        try:
            for standard_stream in (0, 1, 2):
                os.dup2(stream, standard_stream)
            os.close(stream)
            os.close(self._control.fileno())
            for other_members_stream in self._streams.values():
                os.close(other_members_stream)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            if not self._shares_code:
                python = [sys.executable, "-P", "-c", _RUN_LAUNCHER]
                os.execv(sys.executable, [*python, self._launcher, role])
            sys.argv = [self._launcher, role]
            import_module(self._launcher).main()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)  # The child must never return into the fork server's loop.

    def _report_exits(self, *_: object) -> None:
        """Write an "exited" event for each member that has ended. One signal can mean several."""
        while self._streams:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            event = {"event": "exited", "code": os.waitstatus_to_exitcode(status)}
            with suppress(OSError), os.fdopen(self._streams.pop(pid), "w") as stream:
                # The first newline ends any line that the member left unfinished.
                stream.write(f"\n{json.dumps(event)}\n")

    def _clean_up(self) -> None:
        # The members' journals are removed with the folder, so they have nothing to finish.
        for pid in self._streams:
            os.kill(pid, signal.SIGKILL)
        for pid in self._streams:
            os.waitpid(pid, 0)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _preload(
    launcher: str, also_load: list[str], epsilon: float | None, delta: float | None
) -> None:
    """Import the members' code in such a way that they go on sharing its memory after the fork.

    The garbage collector writes to every object that it visits, which would make each member copy
    the page that holds it. Frozen objects are never visited.
    """
    gc.disable()
    for module in (launcher, *_PRELOADED_MODULES, *also_load):
        import_module(module)
    if epsilon is not None:
        _preload_noise(epsilon, delta)
    gc.freeze()
    gc.enable()


def _preload_noise(epsilon: float, delta: float | None) -> None:
    """Load OpenDP and work the job's cost out, once for all members.

    No noise may ever be drawn here, or the shufflers could inherit the same random state.
    """
    from pydantic import TypeAdapter

    from efdpc_common.protocol.noise import largest_cost
    from efdpc_common.tasks.noisy.job import DEFAULT_DELTA, Delta, Epsilon

    import_module("efdpc_client.noisy.rows")
    import_module("efdpc_client.tables.singly_text")
    budget = epsilon, DEFAULT_DELTA if delta is None else delta
    # It is for the command to report a budget that is out of range, or that OpenDP is missing.
    with suppress(ValueError, InputError):
        largest_cost(*TypeAdapter(tuple[Epsilon, Delta]).validate_python(budget))


def _main() -> None:
    launcher, how, what_to_load = sys.argv[1:]
    shares_code = how == "share"
    if shares_code:
        _preload(launcher, *json.loads(what_to_load))
    _Forker(launcher, shares_code=shares_code).serve()
    # This ends our own process group, and with it any workers of a site's trainer.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _main()
