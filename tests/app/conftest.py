import tempfile

import pytest

from efdpc.local.fork_server import ForkServer
from support.commands import efdpc_here, processes_of


@pytest.fixture
def efdpc_locally(tmp_path, monkeypatch, capfd):
    """Runs a local command in this process, and returns all that it printed.

    The members are real processes, as ever. Only the command's own imports are saved, which are
    much of the cost of a small job. Like `support.commands.efdpc`, this checks that no process, key
    or traceback is left. Use that one where the command's own process matters.
    """
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))  # It marks the members as this test's.
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def run(*arguments, expect=0):
        printed = efdpc_here(*arguments, expect=expect)
        assert "Traceback" not in printed + capfd.readouterr().err
        assert not processes_of(scratch)
        assert not list(scratch.iterdir())
        return printed

    return run


@pytest.fixture
def no_members(monkeypatch):
    """Fails the test if a command gets as far as starting a member."""
    monkeypatch.setattr(ForkServer, "fork", lambda *_: pytest.fail("A member was started."))
