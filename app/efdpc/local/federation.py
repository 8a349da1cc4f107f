"""Starting a server, shufflers and one client for each site, watching them, and stopping them all.

The members are the same services that run across machines, each in a process of its own, and they
talk over TLS on loopback ports. The calling process is the analyst. `local_federation` does by
itself what people would do with `efdpc init` and `efdpc federate`:

1. It makes fresh keys for every member, and reserves a port for the server and for each shuffler.
2. It writes the federation file, and a home for each member, into a temporary folder.
3. It has the fork server make a process for each member (see `fork_server.py`).
4. It sends the server and the shufflers their orders, waits until they listen, and then does the
   same for the clients (see `member.py`).
5. When the caller's block ends, it stops every member and removes the folder.

The caller holds every site's rows, so no job waits for approval.

Meanwhile one task for each member reads that member's events, and passes them to the caller's
listener. If a member dies, or a client finds a mistake in its table, the job itself might go on
waiting until its deadline. So the first such error is kept, and callers wrap what they wait for in
`LocalFederation.guard`, which raises that error at once.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from efdpc.analyst import Analyst
from efdpc.local.fork_server import MEMBER, ForkServer
from efdpc.local.messages import FEDERATION_FILE, POLICY_FILE, READY, Orders, decode_object
from efdpc.local.ports import reserve_address
from efdpc_client.privacy.policy import Policy
from efdpc_common.errors import Failure, InputError
from efdpc_common.limits import MAX_LOCAL_SITES
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Keys, Role, make_keys
from efdpc_common.protocol.membership import KEYS_FILE, Membership
from efdpc_common.reasons import Reason
from efdpc_common.rpc.waiting import Changes, cancel, first_of

#: Takes a member's name and one of its events. `messages.py` lists the kinds of event.
Listener = Callable[[str, dict[str, Any]], None]
#: Takes the federation before it starts, and returns the address at which each caller should dial
#: each callee, as `addresses[caller][callee]`. The lab puts its proxies between members this way.
Detours = Callable[[Federation], Awaitable[Mapping[str, Mapping[str, str]]]]

#: Seconds that the members may take to start, and seconds added for each of them. A member that
#: dies is noticed at once, so these limit only a hang. Less could fail a start on a busy machine.
_START_WAIT = 120.0
_START_WAIT_PER_MEMBER = 2
#: The longest line that can be read from a member. It is far above asyncio's default of 64 KiB,
#: because a site's own trainer may print anything.
_MAX_LINE_BYTES = 2**24


def client_names(count: int) -> list[str]:
    """Name the clients by number, so that the server and the shufflers never see a file's name."""
    return _numbered("site", count)


def _numbered(prefix: str, count: int) -> list[str]:
    """Make `count` names, with leading zeros so that they sort in the order of their numbers."""
    digits = len(str(count))
    return [f"{prefix}-{number:0{digits}}" for number in range(1, count + 1)]


class LocalFederation:
    """The running members, and an analyst to give them jobs. `local_federation` makes one."""

    def __init__(self, folder: Path, analyst: Membership, listener: Listener) -> None:
        #: The temporary folder. It holds each member's home under the member's name.
        self.folder = folder
        self.federation = analyst.federation
        self.analyst = Analyst(analyst, patience=_START_WAIT)
        #: Each member's standard input, by its name. Closing it ends the member.
        self.processes: dict[str, asyncio.StreamWriter] = {}
        #: The names of the members whose processes have ended.
        self.ended: set[str] = set()
        self._listener = listener
        self._readers: list[asyncio.Task[None]] = []
        self._ready: set[str] = set()
        #: The first error that a member has reported, or the first member's exit.
        self.first_error: Exception | None = None
        self._changes = Changes()

    async def guard[T](self, work: Awaitable[T]) -> T:
        """Wait for `work`, but raise at once if a member dies or finds a mistake in its table."""
        return await first_of(self._raise_first_error(), work)

    async def until(self, ready: Callable[[], object], within: float, what: str) -> None:
        """Wait up to `within` seconds for `ready` to be true. It is asked again after each event.

        `what` names the thing awaited, for the error if the time runs out.
        """
        try:
            async with asyncio.timeout(within):
                await self.guard(self._changes.until(ready))
        except TimeoutError:
            raise Failure(Reason.DEADLINE, f"Waited {within:.0f} s in vain for {what}.") from None

    async def end_of(self, name: str) -> NoReturn:
        """Raise when the process of this one member has ended."""
        await self._changes.until(lambda: name in self.ended)
        raise Failure(Reason.UNREACHABLE, f"The process of {name} stopped.")

    async def raise_on_exit(self) -> NoReturn:
        """Raise the first error once the process of any member has ended."""
        await self._changes.until(lambda: self.ended)
        await self._raise_first_error()

    async def start(self, orders: dict[str, Orders], fork_server: ForkServer) -> None:
        """Start the members that `orders` names, and return when all of them are ready."""
        roles = {name: self.federation.by_name[name].role for name in orders}
        for name, role in roles.items():
            stream = fork_server.fork(role, self.folder)
            reader, writer = await asyncio.open_unix_connection(sock=stream, limit=_MAX_LINE_BYTES)
            self.processes[name] = writer
            self._readers.append(asyncio.create_task(self._watch(name, reader)))

        # A member does nothing until it has its orders. The clients get theirs last, because one
        # that dials too early would pause before it tries again.
        services = {name: orders[name] for name, role in roles.items() if role.listens}
        clients = {name: orders[name] for name, role in roles.items() if not role.listens}
        within = _START_WAIT + _START_WAIT_PER_MEMBER * len(orders)
        await self._send_orders_and_wait(services, within)
        await self._send_orders_and_wait(clients, within)

    async def aclose(self) -> None:
        """Tell every member to end. Closing the fork server makes sure that they have."""
        await cancel(self._readers)
        for standard_input in self.processes.values():
            standard_input.close()
        await self.analyst.aclose()

    async def _send_orders_and_wait(self, orders: Mapping[str, Orders], within: float) -> None:
        for name, its_orders in orders.items():
            self.processes[name].write(its_orders.pack() + b"\n")
        await self.until(lambda: self._ready.issuperset(orders), within, "the processes to start")

    async def _watch(self, name: str, output: asyncio.StreamReader) -> None:
        """Read one member's output until the member ends, and then record that as an error."""
        exit_code = 1  # It stays so if the fork server dies before it can tell us.
        reason = "it gave no reason"
        with suppress(ConnectionError):
            async for line in output:
                event = _parse_event(line)
                if event is None:
                    # If this is a traceback, its last line says best why the member stopped.
                    reason = line.decode(errors="replace").strip() or reason
                    continue
                if event["event"] == "exited":
                    exit_code = event["code"]
                    break
                if event["event"] == "crashed":
                    reason = event["reason"]
                self._handle_event(name, event)

        how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"stopped: {reason}"
        self.ended.add(name)
        self._keep_if_first(Failure(Reason.UNREACHABLE, f"The process of {name} {how}"))
        self._changes.notify()

    def _handle_event(self, name: str, event: dict[str, Any]) -> None:
        if event["event"] in READY:
            self._ready.add(name)
        elif event["event"] == "mistake":
            self._keep_if_first(decode_object(event["error"]))
        try:
            self._listener(name, event)
        except Exception as error:
            # Nobody awaits the task that calls this, so an error raised here would be lost.
            self._keep_if_first(error)
        self._changes.notify()

    def _keep_if_first(self, error: Exception) -> None:
        """Keep the first error only, since later ones tend to be its consequences."""
        if self.first_error is None:
            self.first_error = error

    async def _raise_first_error(self) -> NoReturn:
        await self._changes.until(lambda: self.first_error)
        assert self.first_error
        raise self.first_error


def _parse_event(line: bytes) -> dict[str, Any] | None:
    """Return None for a line that is no event, such as a traceback's or one a trainer printed."""
    try:
        event = json.loads(line)
    except ValueError:
        return None
    return event if isinstance(event, dict) and "event" in event else None


@asynccontextmanager
async def local_federation(
    tables: Sequence[Path],
    shufflers: int,
    policy: Policy,
    listener: Listener,
    *,
    trainer: str | None = None,
    launcher: str = MEMBER,
    fork_server: ForkServer | None = None,
    detours: Detours | None = None,
    quiet: bool = False,
) -> AsyncIterator[LocalFederation]:
    """Run a federation with one client for each of `tables`, for as long as the block lasts.

    The clients are named by `client_names`, in the order of `tables`. All have the same `policy`
    and `trainer`. `listener` gets every member's events, but if `quiet`, the members log only that
    they are ready.

    Each process runs the `main` of the module `launcher`, with its role as the argument. To save
    time, give a `fork_server` that was started earlier, with its own launcher. It is closed here.
    """
    if len(tables) > MAX_LOCAL_SITES:
        raise InputError(
            "too_many_local_sites",
            t"{len(tables):,} files would need a process each; the limit is {MAX_LOCAL_SITES}.",
        )
    table_of = dict(zip(client_names(len(tables)), tables, strict=True))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="efdpc-")))
        fork_server = fork_server or ForkServer(len(tables), launcher)
        stack.callback(fork_server.close)

        analyst = make_keys("analyst", Role.ANALYST)
        members = _make_members_keys(list(table_of), shufflers, stack)
        federation = Federation.checked(members=[keys.card for keys in (analyst, *members)])
        federation.save(folder / FEDERATION_FILE)
        addresses = await detours(federation) if detours else {}

        orders = {}
        for keys in members:
            name = keys.card.name
            orders[name] = Orders.checked(
                home=_make_home(folder, keys, policy),
                min_clients=policy.min_clients,
                data=table_of.get(name),
                trainer=trainer if name in table_of else None,
                quiet=quiet,
                detours=addresses.get(name, {}),
            )

        local = LocalFederation(folder, Membership(analyst, federation), listener)
        async with aclosing(local):
            await local.start(orders, fork_server)
            yield local


def _make_members_keys(clients: Sequence[str], shufflers: int, stack: ExitStack) -> list[Keys]:
    """Make keys for every member that gets a process. `stack` holds their ports until it closes."""
    members = [make_keys("server", Role.SERVER, reserve_address(stack))]
    for name in _numbered("shuffler", shufflers):
        members.append(make_keys(name, Role.SHUFFLER, reserve_address(stack)))
    for name in clients:
        members.append(make_keys(name, Role.CLIENT))
    return members


def _make_home(folder: Path, keys: Keys, policy: Policy) -> Path:
    """Make a member's home inside `folder`, with its keys and, for a client, its policy."""
    home = folder / keys.card.name
    home.mkdir()
    keys.save(home / KEYS_FILE, mode=0o600)
    if keys.card.role is Role.CLIENT:
        policy.save(home / POLICY_FILE)
    return home
