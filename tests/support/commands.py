"""Running `efdpc` as its users do."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import psutil

from efdpc.cli import main
from support.diagnostics import record_diagnostics

EFDPC = [sys.executable, "-m", "efdpc"]


def start(*arguments, scratch, **options):
    """Its temporary files go to `scratch`, which also marks its processes as this test's."""
    scratch.mkdir(exist_ok=True)
    return subprocess.Popen(
        [*EFDPC, *map(str, arguments)],
        env=os.environ | {"TMPDIR": str(scratch)} | options.pop("env", {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def efdpc(*arguments, scratch, expect=0, **options):
    """Runs to its end, and checks that it leaves no process, no key and no traceback."""
    process = start(*arguments, scratch=scratch, **options)
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == expect, out + err
    assert "Traceback" not in err
    assert not processes_of(scratch)
    assert not list(scratch.iterdir())
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)


def processes_of(scratch):
    return [
        process
        for process in psutil.process_iter(["environ", "status"])
        if (process.info["environ"] or {}).get("TMPDIR") == str(scratch)
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def efdpc_here(*arguments, expect=0):
    """In this process, which is quicker. Returns all that it printed."""
    printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with (
        mock.patch.object(sys, "argv", ["efdpc", *map(str, arguments)]),
        redirect_stdout(printed),
        redirect_stderr(printed),
    ):
        try:
            main()
        except SystemExit as exit:
            code = exit.code or 0
    text = printed.buffer.getvalue().decode()
    assert code == expect, text
    return text


def run_failing_command(*arguments):
    """Run a command in this process, expect exit code 2, and return its error's diagnostic."""
    with record_diagnostics() as diagnostics:
        efdpc_here(*arguments, expect=2)
    return diagnostics[-1]
