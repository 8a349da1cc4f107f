"""The command line: the list of commands, and how an error becomes a message and an exit code.

Each command is a function in one of this package's modules. Typer makes its flags from the
function's parameters, and its help text from the docstring, so both are part of the public surface.

Every command's module is imported on every start. So those modules import nothing heavy at the
top: a command imports what it needs when it runs.
"""

import os
import sys
from typing import Annotated, Any, NoReturn

import typer

import efdpc
from efdpc.cli import (
    analyst,
    approval,
    audit,
    describe,
    drift,
    evaluate,
    fedavg,
    local,
    members,
    netlab,
    services,
    stored,
    study,
    upkeep,
)
from efdpc.cli.options import flags_of
from efdpc.cli.text import printable
from efdpc_common.diagnostics import Frontend
from efdpc_common.errors import Failure, InputError, Refusal, explain_os_error

#: The exit code after a mistake that the user can mend, as after a wrong flag.
_EXIT_MISTAKE = 2
#: The exit code after any other failure.
_EXIT_FAILURE = 1
#: These commands get their settings from a job, so their advice names settings and not flags.
_TAKE_JOB_FILES = ("client", "study", "submit")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# `efdpc --help` lists the commands in this order.
for _command in (
    local.demo,
    describe.describe,
    local.run,
    describe.profile,
    fedavg.fedavg,
    evaluate.evaluate,
    stored.predict,
    stored.recluster,
    study.study,
    members.init,
    members.federate,
    members.fingerprint,
    services.server,
    services.shuffler,
    services.client,
    approval.review,
    approval.approve,
    approval.reject,
    services.health,
    services.ledger,
    analyst.submit,
    analyst.fetch,
    analyst.publish,
    analyst.status,
    analyst.cancel,
    upkeep.resume,
    upkeep.delete,
    upkeep.backup,
    upkeep.check,
    drift.drift,
    audit.audit,
    netlab.netlab,
):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"efdpc {efdpc.__version__}")
        raise typer.Exit


@app.callback()
def _efdpc(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find common clusters across sites that may not pool their rows."""


def main() -> None:
    """Run the command in `sys.argv`. An expected error ends in one message, with no traceback."""
    # gRPC reads these as it is imported. Our own logs say what went wrong, so it need not.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        app(prog_name="efdpc")
    except InputError as error:
        _fail(str(_for_this_command(error)), _EXIT_MISTAKE)
    except (Failure, Refusal) as error:
        _fail(str(error), _EXIT_FAILURE)
    except OSError as error:
        explained = explain_os_error(error)
        _fail(str(explained), _EXIT_MISTAKE if isinstance(explained, InputError) else _EXIT_FAILURE)


def _for_this_command(error: InputError) -> InputError:
    """Leave out the advice to give a flag that the running command does not have."""
    name = next(word for word in sys.argv[1:] if not word.startswith("-"))
    commands: Any = typer.main.get_command(app)
    frontend = Frontend(flags_of(commands.commands[name]), reads_job_file=name in _TAKE_JOB_FILES)
    return error.bind_frontend(frontend)


def _fail(message: str, code: int) -> NoReturn:
    """Print `message` with its later lines aligned under its first, and exit."""
    lines = (printable(line.strip()) for line in message.splitlines())
    print("error: " + "\n       ".join(lines), file=sys.stderr)
    sys.exit(code)
