"""Starts `efdpc` commands as real processes, forked from one that has loaded the code.

Loading takes most of a second of each process's time, and the tests start hundreds of them.
"""

import multiprocessing
import os
import signal
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "efdpc.cli",
        "efdpc_client.service",
        "efdpc_client.tables.reader",
        "efdpc_server.service",
        "efdpc_shuffler.service",
        "scipy.linalg",
        "scipy.sparse.csgraph",
    ]
)
# `efdpc` sets these before it loads gRPC, and the fork server loads gRPC first.
os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
# It also loads pyarrow, which must start no jemalloc thread before a fork.
os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"


class Forked:
    """As much of `subprocess.Popen` as the tests use. Both streams go to `stdout`."""

    def __init__(self, arguments, environment):
        ours, theirs = _context.Pipe(duplex=False)
        self._process = _context.Process(target=_run, args=(arguments, environment, theirs))
        with ours, theirs:
            self._process.start()
            self.stdout = os.fdopen(os.dup(ours.fileno()))
        self.pid = self._process.pid

    def send_signal(self, number):
        if self._process.exitcode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def wait(self, timeout):
        self._process.join(timeout)
        assert self._process.exitcode is not None, "the process did not end"
        return self._process.exitcode


def _run(arguments, environment, output):
    from efdpc.cli import main

    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    os.environ.update(environment)
    sys.argv = ["efdpc", *arguments]
    main()
