"""Reads the studies in a client's journal, and records the operator's decision on one."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from efdpc_client.approval.approvals import StudyStatus
from efdpc_client.approval.mailbox import DECISIONS_DIRECTORY, OperatorDecision, post_decision
from efdpc_client.approval.site_settings import SiteSettings, read_site_settings
from efdpc_client.privacy.policy import Policy
from efdpc_client.rounds.outbox import Outbox
from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.membership import JOURNAL_FOLDER, load_keys
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document
from efdpc_common.storage.journal import Journal, in_use
from efdpc_common.storage.store import MemoryStore, Store

#: The seconds that a running client gets to commit a decision, and those between two checks.
_COMMIT_TIMEOUT = 30.0
_POLL_INTERVAL = 0.05
_REVIEWED_FILE = "reviewed.json"
#: Stands in for the settings of a client that has never received a study.
_NO_SETTINGS = SiteSettings(
    data=Path(),
    out=None,
    policy=Policy(),
    id_column=None,
    trainer_name=None,
    dask=None,
    fingerprint="",
    clients=(),
    shuffler_names=(),
)


class _ReviewedStudies(Document):
    """The ids of the undecided studies that `efdpc review` has shown."""

    ids: tuple[str, ...] = ()


class SiteView:
    """A client's studies and history. Nothing that is committed to it reaches the journal."""

    def __init__(self, home: Path, journal: Store) -> None:
        self.home = home
        self.client = load_keys(home, Role.CLIENT).card.name
        self.store = MemoryStore(base=journal)
        self.settings = read_site_settings(self.store) or _NO_SETTINGS
        self.outbox = Outbox(self.settings, self.settings.policy, self.store)
        self.approvals = self.outbox.approvals
        self.now = datetime.now(UTC)

    def list_undecided(self) -> list[str]:
        """Return the ids of the studies that the operator can still admit, oldest first.

        Of several automatic rejections of the same request, only the latest is listed.
        """
        latest_ids = {}
        for study_id, status in self._sort_statuses():
            if status.is_awaiting(self.now):
                latest_ids[study_id] = study_id
            elif status.is_decided and self.now.timestamp() < status.expires_at:
                latest_ids[self.approvals.get_standing_key(study_id)] = study_id
        statuses = self.approvals.statuses
        return [
            study_id
            for study_id in latest_ids.values()
            if statuses[study_id].is_awaiting(self.now)
            or statuses[study_id].is_admissible(self.now)
        ]

    def find_study(self, key: str) -> str:
        """Return the id of the study that has `key` as its name, its id or its short id."""
        matches = self._match_key(key)
        if not matches:
            waiting = self._describe_studies(self.list_undecided()) or "none"
            message = t'No study here goes by "{key}". Studies that await a decision: {waiting}.'
            raise InputError("unknown_study", message)
        undecided = [study_id for study_id in self.list_undecided() if study_id in matches]
        awaiting = [one for one in undecided if self.approvals.statuses[one].is_awaiting(self.now)]
        if len(undecided) > 1 and len(awaiting) != 1:
            raise InputError(
                "ambiguous_study",
                t'{len(undecided)} studies go by "{key}". Give one of their ids: '
                t"{self._describe_studies(undecided)}.",
            )
        return (awaiting or undecided or matches)[-1]

    def check_not_replaced(self, key: str, study_id: str) -> None:
        """Refuse to approve by `key` a study that has replaced the one that the operator reviewed.

        Otherwise an analyst could swap a study between its review and its approval.
        """
        get_key = self.approvals.get_standing_key
        for reviewed_id in set(self._read_reviewed_ids()).intersection(self._match_key(key)):
            is_undecided = _is_undecided(self.approvals.statuses[reviewed_id])
            if is_undecided and get_key(reviewed_id) != get_key(study_id):
                raise InputError(
                    "study_replaced",
                    t'"{key}" may now be a different study from the one that you reviewed. Nothing '
                    t"was approved.\nRun `efdpc review` again, and give the id that it shows.",
                )

    def mark_reviewed(self, study_ids: Iterable[str]) -> None:
        """Record that these studies were shown. They replace the shown ones of the same names."""
        statuses = self.approvals.statuses
        study_ids = tuple(study_ids)
        names = {statuses[study_id].name for study_id in study_ids}
        earlier_ids = [
            study_id
            for study_id in self._read_reviewed_ids()
            if (status := statuses.get(study_id)) and _is_undecided(status)
            if status.is_awaiting(self.now) or status.name not in names
        ]
        reviewed = _ReviewedStudies(ids=tuple(dict.fromkeys([*earlier_ids, *study_ids])))
        with suppress(OSError):  # Whoever cannot write there cannot approve either.
            (self.home / DECISIONS_DIRECTORY).mkdir(mode=0o700, exist_ok=True)
            reviewed.save(self.home / DECISIONS_DIRECTORY / _REVIEWED_FILE)

    def _describe_studies(self, study_ids: Iterable[str]) -> str:
        statuses = ((study_id, self.approvals.statuses[study_id]) for study_id in study_ids)
        return "; ".join(
            f"{study_id} ({status.name}, received {status.received_at:%Y-%m-%d %H:%M} UTC)"
            for study_id, status in statuses
        )

    def _match_key(self, key: str) -> list[str]:
        """Return the studies with `key` as their id or short id, or else as their name."""
        statuses = self._sort_statuses()
        matches = [study_id for study_id, _ in statuses if key in (study_id, study_id[:8])]
        return matches or [study_id for study_id, status in statuses if status.name == key]

    def _read_reviewed_ids(self) -> tuple[str, ...]:
        path = self.home / DECISIONS_DIRECTORY / _REVIEWED_FILE
        return _ReviewedStudies.load(path).ids if path.exists() else ()

    def _sort_statuses(self) -> list[tuple[str, StudyStatus]]:
        return sorted(self.approvals.statuses.items(), key=lambda item: item[1].received_at)


@contextmanager
def open_site_view(home: Path) -> Iterator[SiteView]:
    with closing(Journal(home / JOURNAL_FOLDER, read_only=True)) as journal:
        yield SiteView(home, journal)


def commit_decision(home: Path, decision: OperatorDecision) -> StudyStatus:
    """Have a decision committed to the client's journal, and return the study's new status."""
    if in_use(home / JOURNAL_FOLDER):
        path = post_decision(home, decision)
        deadline = time.monotonic() + _COMMIT_TIMEOUT
        while path.exists():
            if time.monotonic() > deadline:
                raise Failure(
                    Reason.DEADLINE,
                    f"The client has not stored the decision within {_COMMIT_TIMEOUT:g} s. It will "
                    "when it can.\n`efdpc health` says what is wrong. "
                    f"To withdraw the decision, delete {path}.",
                )
            time.sleep(_POLL_INTERVAL)
        with open_site_view(home) as view:
            # If the client did not apply it, this raises the reason.
            view.approvals.apply_operator_decision(**dict(decision), now=view.now)
            return view.approvals.statuses[decision.study_id]
    with closing(Journal(home / JOURNAL_FOLDER)) as journal:
        settings = read_site_settings(journal) or _NO_SETTINGS
        approvals = Outbox(settings, settings.policy, journal).approvals
        approvals.apply_operator_decision(**dict(decision), now=datetime.now(UTC))
        return approvals.statuses[decision.study_id]


def _is_undecided(status: StudyStatus) -> bool:
    return not status.is_decided or status.verdict.code is Reason.UNUSUAL
