"""`efdpc server`, `shuffler` and `client`, which each run one member until a signal stops it.

Each loads its member's keys, imports its own role's service and no other, and logs JSON lines to
standard error. `efdpc health` and `efdpc ledger` let the member's operator look in on it.
"""

import sys
from collections.abc import Coroutine
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from efdpc.cli.options import DEFAULT_FEDERATION, FederationFile, Home, IdColumn, OwnTrainer
from efdpc.cli.text import say
from efdpc_common.errors import Failure, InputError
from efdpc_common.reasons import Reason

if TYPE_CHECKING:
    from efdpc_common.protocol.membership import Membership

Listen = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="Listen here, such as [::]:7000, not on the card's address."),
]
PolicyFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="The site's limits.  [default: HOME/policy.toml, if there]"),
]
AsJson = Annotated[bool, Option("--json", help="Print all of it, every number, as JSON.")]


def server(
    home: Home, federation: FederationFile = DEFAULT_FEDERATION, listen: Listen = None
) -> None:
    """Run the server."""
    from efdpc_server.service import serve

    me = _load_member(home, federation, "server")
    _serve(me, serve(me, home, listen=_checked_listen(listen)))


def shuffler(
    home: Home,
    federation: FederationFile = DEFAULT_FEDERATION,
    listen: Listen = None,
    min_clients: Annotated[
        int, Option(min=1, metavar="N", help="Refuse rounds that would release a smaller cohort.")
    ] = 3,
) -> None:
    """Run a shuffler."""
    from efdpc_shuffler.service import serve

    me = _load_member(home, federation, "shuffler")
    _serve(me, serve(me, home, min_clients=min_clients, listen=_checked_listen(listen)))


def client(
    data: Annotated[Path, Argument(metavar="DATA", help="The site's table, or a folder of them.")],
    home: Home,
    federation: FederationFile = DEFAULT_FEDERATION,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="For each job's labels and model.  [default: HOME/results]"),
    ] = None,
    policy: PolicyFile = None,
    id_column: IdColumn = None,
    trainer: OwnTrainer = None,
    dask: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Read and label the rows on this Dask scheduler's workers."),
    ] = None,
    parse_again: Annotated[
        bool,
        Option("--parse-again", help="Parse the tables in every pass, and keep no copy on disk."),
    ] = False,
    preview: Annotated[
        Path | None,
        Option(metavar="FILE.toml", help="Show what this study or job would take. Send nothing."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a site's client, which answers the studies that its operator approves."""
    from efdpc.cli import disclosures
    from efdpc.cli.operator import Operator
    from efdpc.results import check_writable
    from efdpc_client.privacy.policy import Policy
    from efdpc_client.rows.dask_executor import check_cluster
    from efdpc_client.rows.site_files import list_tables
    from efdpc_client.service import serve
    from efdpc_client.site import Site
    from efdpc_client.training.own import find_trainer
    from efdpc_common.protocol.noise import require_opendp

    me = _load_member(home, federation, "client")
    # Find a mistake in DATA now, rather than when the first job arrives.
    if dask is not None:
        data = data.absolute()  # The workers have their own working folders.
        check_cluster(dask, list(list_tables(data).values()))
    elif not trainer or not data.exists():  # A site's own trainer may read files of any kind.
        list_tables(data)

    out = out or home / "results"
    own_trainer = find_trainer(trainer) if trainer else None
    site = Site(
        data=data,
        out=out,
        policy=Policy.of(home, policy),
        id_column=id_column,
        observer=Operator(previewing=bool(preview)),
        trainer=own_trainer,
        trainer_name=trainer,
        dask=dask,
        keeps_rows_in=None if parse_again else home,
    )
    if site.policy.epsilon is not None:
        require_opendp()
    if preview:
        disclosures.show_preview(me, home, site, preview, as_json=as_json)
        return
    if as_json:
        raise InputError(
            "json_without_preview", "--json goes with --preview. A running client always logs JSON."
        )
    check_writable(out)
    _serve(me, serve(me, home, site))


def ledger(home: Home, as_json: AsJson = False, policy: PolicyFile = None) -> None:
    """List what a site has sent, and what is left of its privacy budget."""
    from efdpc.cli.disclosures import show_ledger

    show_ledger(home, policy, as_json=as_json)


def health(
    home: Home,
    federation: FederationFile = DEFAULT_FEDERATION,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The --listen that the member was given.")
    ] = None,
) -> None:
    """Exit 0 if this member's process serves and can write. A client must reach the others."""
    import asyncio

    from efdpc_client.approval.mailbox import list_awaiting_studies
    from efdpc_client.rounds.halt import is_halted
    from efdpc_common.protocol.expiry import WHAT_TO_DO, cards_that_concern, expiries
    from efdpc_common.protocol.membership import Membership
    from efdpc_common.rpc.health import health_problem

    me = Membership.load(home, federation, must_be_valid=False)
    problem = asyncio.run(health_problem(me, home, _checked_listen(listen)))
    if not problem and is_halted(home):
        problem = "its journal lacks submissions, so it sends nothing; `efdpc check` says more"
    for expiry in expiries(cards_that_concern(me), datetime.now(UTC)):
        say(f"note: {expiry}. {WHAT_TO_DO}.")
    for study in list_awaiting_studies(home):
        say(f"note: the study {study.name} awaits approval. `efdpc review` shows it.")
    if problem:
        raise Failure(Reason.UNREACHABLE, f"{me.name} is not healthy: {problem}.")
    say(f"{me.name} is healthy.")


def _load_member(home: Path, federation: Path, role: str) -> Membership:
    """Load a member's keys and the federation file. The keys must be of `role`."""
    from efdpc_common.protocol.identity import Role
    from efdpc_common.protocol.membership import Membership

    return Membership.load(home, federation, Role(role))


def _checked_listen(listen: str | None) -> str | None:
    """Check the address given as `--listen`, if there is one."""
    from efdpc_common.protocol.identity import check_address

    if not listen:
        return listen
    try:
        return check_address(listen)
    except ValueError as error:
        raise InputError("invalid_listen_address", t"--listen {error}.") from None


def _serve(me: Membership, service: Coroutine[Any, Any, None]) -> None:
    """Run `service` until a signal stops it, with its log on standard error."""
    from efdpc.cli.signals import run_until_signal
    from efdpc_common.logs import log_to

    log_to(sys.stderr, me.name)
    run_until_signal(service, service=True)
