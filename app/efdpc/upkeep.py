"""What a member's operator does to its home over the years: back it up, check it, and prune it."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from efdpc_client.migrations.journal import migrate_journal as migrate_client_journal
from efdpc_client.privacy.budget import Charges
from efdpc_client.privacy.history import History
from efdpc_client.privacy.policy import POLICY_FILE
from efdpc_client.rounds.forgotten import Forgotten, ForgottenRounds
from efdpc_client.rounds.journal_check import check_journal as check_clients_journal
from efdpc_client.rounds.journal_check import named_jobs
from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.membership import JOURNAL_FOLDER, KEYS_FILE, load_keys
from efdpc_common.protocol.rounds import AskedCost
from efdpc_common.reasons import Reason
from efdpc_common.storage.files import replacing
from efdpc_common.storage.journal import Journal, in_use
from efdpc_common.storage.journal_copy import copy_journal
from efdpc_common.storage.store import MemoryStore, Store
from efdpc_server.migrations.journal import migrate_journal as migrate_server_journal
from efdpc_server.rounds.job_records import check_journal as check_servers_journal
from efdpc_server.studies.records import check_studies

#: Where a client keeps its results, unless it was given `--out`.
RESULTS_FOLDER = "results"
#: A running member may remove a file that a check is about to read. Real damage stays, so a check
#: that fails this many times in a row has found some.
_CHECKS_WHILE_RUNNING = 3


@dataclass(frozen=True)
class Checked:
    """What a journal without damage holds."""

    role: Role
    #: The server's jobs, the lines of a client's ledger, or a shuffler's records.
    size: int
    #: The jobs for which a client has learnt that it lacks submissions, and so sends nothing.
    forgotten: tuple[Forgotten, ...] = ()
    #: What accepting that loss would charge to its privacy budget, for each job.
    uncharged: tuple[AskedCost, ...] = ()


def back_up(home: Path, out: Path) -> list[str]:
    """Make `out` a home that the member could start on. Return the names of what it holds.

    It appears whole and checked, or not at all. A shuffler's journal is left out: it holds shares,
    which must not outlive their round.
    """
    role = load_keys(home).card.role
    if out.exists():
        raise InputError(
            "backup_exists",
            t"{out} exists already. Give a new folder as --out, so that none is lost.",
        )
    if out.resolve().is_relative_to(home.resolve()):
        raise InputError(
            "backup_inside_home",
            t"{out} lies inside the home, and would be lost with it. Give another.",
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=out.parent) as stage:
        copy = Path(stage, "home")
        copy.mkdir(mode=0o700)
        for name in (KEYS_FILE, POLICY_FILE):
            if (home / name).exists():
                with replacing(copy / name, 0o600) as file:
                    file.write((home / name).read_bytes())
        if role in (Role.SERVER, Role.CLIENT):
            copy_journal(home / JOURNAL_FOLDER, copy / JOURNAL_FOLDER)
            _check_once(copy / JOURNAL_FOLDER, role, shown_as=home / JOURNAL_FOLDER)
        # Results come after the journal, so that they are at least as new as it says.
        if role is Role.CLIENT and (home / RESULTS_FOLDER).is_dir():
            unfinished = shutil.ignore_patterns(".partial-*", ".*.partial")
            shutil.copytree(home / RESULTS_FOLDER, copy / RESULTS_FOLDER, ignore=unfinished)
        copy.rename(out)
    return sorted(path.name for path in out.iterdir())


def check(home: Path) -> Checked:
    """Read all of a member's journal, and raise an error if it is damaged. This changes nothing."""
    role = load_keys(home).card.role
    if role is Role.ANALYST:
        raise InputError("analyst_has_no_journal", "An analyst has no journal to check.")
    folder = home / JOURNAL_FOLDER
    for _ in range(_CHECKS_WHILE_RUNNING - 1 if in_use(folder) else 0):
        try:
            return _check_once(folder, role, shown_as=folder)
        except Failure:
            continue
    return _check_once(folder, role, shown_as=folder)


def _check_once(folder: Path, role: Role, *, shown_as: Path) -> Checked:
    try:
        with closing(Journal(folder, read_only=True)) as journal, journal.at_one_moment():
            values = journal.check()
            if role is Role.SERVER:
                store: Store = MemoryStore(base=journal)
                migrate_server_journal(store)
                check_studies(store)
                return Checked(role, len(check_servers_journal(store)))
            if role is Role.CLIENT:
                store = _upgraded(journal)
                lines = check_clients_journal(store)
                forgotten = ForgottenRounds(store)
                uncharged = tuple(forgotten.uncharged(Charges(store)))
                return Checked(role, lines, tuple(forgotten.undecided), uncharged)
            return Checked(role, values)
    except (Failure, InputError) as error:
        cause = str(error).rstrip(".").replace(str(folder), str(shown_as))
    except ValueError, KeyError:  # These come from values that are not documents.
        cause = "the journal is damaged: one of its values cannot be read"
    advice = "If it is damaged, put the latest backup in its place, and keep this one."
    raise Failure(Reason.STORAGE, f"{shown_as}: {cause}.\n{advice}")


def accept_loss(home: Path) -> None:
    """Let a client answer again, although it has learnt that its journal lacks submissions."""
    load_keys(home, Role.CLIENT)
    if in_use(home / JOURNAL_FOLDER):
        raise InputError(
            "client_running", "The client is running. Stop it, accept the loss, and start it again."
        )
    with closing(Journal(home / JOURNAL_FOLDER)) as journal:
        migrate_client_journal(journal)
        ForgottenRounds(journal).accept_loss(History(journal), Charges(journal), datetime.now(UTC))


def site_result(home: Path, results: Path | None, wanted: str) -> Path:
    """Return the folder with a client's result of a job that has ended, by its name or its id."""
    with _reading(home) as store:
        jobs = named_jobs(store)
    names = {job.name for job in jobs if wanted in (job.name, job.id, job.id[:8])}
    if not names:
        raise InputError(
            "unknown_job", t'No job here goes by "{wanted}". `efdpc ledger` lists them.'
        )
    name = wanted if wanted in names else min(names)
    if any(job.running for job in jobs if job.name == name):
        raise InputError(
            "job_running", t'The job "{name}" is still running, and would write its result again.'
        )
    folder = (results or home / RESULTS_FOLDER) / name
    if not folder.is_dir():
        raise InputError(
            "missing_results_directory",
            t"There is no {folder}. If the client has --out, give the same here.",
        )
    return folder


@contextmanager
def _reading(home: Path) -> Iterator[Store]:
    folder = home / JOURNAL_FOLDER
    with closing(Journal(folder, read_only=True)) as journal, journal.at_one_moment():
        yield _upgraded(journal)


def _upgraded(journal: Journal) -> Store:
    """Reading changes nothing, so a client's journal of an older format is upgraded in memory."""
    store = MemoryStore(base=journal)
    migrate_client_journal(store)
    return store
