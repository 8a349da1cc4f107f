"""The client of one site in a local federation.

It is the ordinary client service with one difference. What a client would show the operator at its
terminal goes, as events, to the command that started it, where `site_events.py` collects them.
"""

from pathlib import Path

from efdpc.local.messages import OUT_FOLDER, POLICY_FILE, Orders, emit, encode_object
from efdpc_client.privacy.ledger import Entry
from efdpc_client.privacy.policy import Policy
from efdpc_client.service import serve
from efdpc_client.site import Labelled, Observer, Site
from efdpc_client.training.own import find_trainer
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError
from efdpc_common.protocol.membership import Membership

#: Progress is reported once for each such fraction of a phase. A smaller step gives a smoother bar,
#: and more events for the command to read from every site.
_PROGRESS_STEP = 0.01


class _EventSender(Observer):
    """Turns what the client tells its operator into events."""

    def __init__(self) -> None:
        #: The phase, and the step within it, that were reported last.
        self._reported: tuple[str, int] | None = None

    def progress(self, phase: str, fraction: float) -> None:
        position = (phase, int(fraction / _PROGRESS_STEP))
        if position != self._reported:
            self._reported = position
            emit("progress", phase=phase, fraction=fraction)

    def problem(self, error: InputError) -> None:
        emit("mistake", error=encode_object(error))

    def note(self, table: Path, note: Diagnostic) -> None:
        emit("note", note=encode_object(note))

    def sent(self, entry: Entry) -> None:
        emit("sent", entry=entry.pack().decode())

    def labelled(self, result: Labelled) -> None:
        emit("labelled", result=result.pack().decode())


async def serve_site(me: Membership, orders: Orders) -> None:
    """Run the client for the file that `orders` names."""
    assert orders.data, "a client's orders name its file"
    own_trainer = find_trainer(orders.trainer) if orders.trainer else None
    site = Site(
        data=orders.data,
        out=orders.home / OUT_FOLDER,
        policy=Policy.load(orders.home / POLICY_FILE),
        observer=_EventSender(),
        trainer=own_trainer,
        keeps_label_totals=True,
        keeps_rows_in=orders.home,
        requires_approval=False,
    )
    await serve(me, orders.home, site)
