"""What a job of any task states. A job file has the same names."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import Field

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_CLIENTS, MAX_DEADLINE, MAX_SHUFFLERS
from efdpc_common.protocol.identity import Name
from efdpc_common.protocol.rounds import Cohort, Form
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Versioned, digest
from efdpc_common.tasks.evaluation.holdout import Holdout
from efdpc_common.tasks.queries import Query

#: A local federation starts this many shufflers, unless its job says otherwise.
_USUAL_SHUFFLERS = 3


class Job(Versioned):
    """What a job of any task states."""

    task: str
    #: It also names the folder in which each site keeps its results.
    name: Name = "job"
    #: If none are listed, all of the federation's clients are invited.
    clients: tuple[Name, ...] = Field(default=(), max_length=MAX_CLIENTS)
    #: If this is not set, a round needs all of the job's clients.
    min_clients: int | None = Field(default=None, ge=1)
    #: If this is set, the federation must have so many shufflers.
    shufflers: int | None = Field(default=None, ge=2, le=MAX_SHUFFLERS)
    #: The seconds that clients have to submit in a round.
    deadline: float = Field(default=600.0, gt=0, le=MAX_DEADLINE)

    @property
    @abstractmethod
    def queries(self) -> tuple[Query, ...]:
        """Every query that the job may ask, each under a name of its own."""

    @property
    def family(self) -> str:
        """The task whose results the job makes or replaces. A site's policy must allow that one."""
        return self.task

    @property
    def budget(self) -> tuple[float, float] | None:
        """A noisy job's epsilon and delta."""
        return None

    @property
    def is_noisy(self) -> bool:
        return self.budget is not None

    @property
    def split(self) -> Holdout | None:
        """How the job keeps rows out of training, if it does."""
        return None

    @property
    def packed_model(self) -> bytes:
        """The model that is submitted beside the job, if it has one (`model_jobs.py`)."""
        return b""

    def with_files_from(self, folder: Path) -> Self:
        """Return the job with any files that it names, whose paths start from `folder`."""
        return self

    def with_packed_model(self, packed: bytes) -> Self:
        """Return the job with the model that was submitted beside it, after checking that."""
        if packed:
            raise InputError(
                "task_takes_no_model", t'A job whose task is "{self.task}" takes no model.'
            )
        return self

    def after_model(self, broadcast: bytes) -> bytes:
        """Return a broadcast without the job's model, with which it begins if there is one."""
        return broadcast

    def find_query(self, name: str, form: Form) -> Query:
        """Return the query of a round, from the name that came with the round and its form."""
        for query in self.queries:
            if query.name == name and query.travels_as(form):
                return query
        raise Refusal(Reason.WRONG_ROUND, "the round is not one that the job calls for")

    def get_round_limit(self, query: Query) -> int:
        """Return the most rounds in which one run of an exact job asks `query`."""
        return query.MAX_ROUNDS

    def is_repeated_on_resume(self, query: Query) -> bool:
        """Return whether `query` is the one that further rounds of a resumed job ask."""
        return False

    def get_min_cohort_size(self, client_count: int) -> int:
        """Return the fewest clients whose total the job may show, with `client_count` invited."""
        return self.min_clients or client_count

    def digest_with(self, query: Query) -> str:
        """Return a round's `job_digest`, through which its hash covers the job and the query."""
        return digest(f"{self.settings_digest}{query.checksum()}".encode())

    @cached_property
    def settings_digest(self) -> str:
        """The job's checksum, which every round needs."""
        return self.checksum()

    @property
    def shufflers_to_start(self) -> int:
        """How many shufflers a local federation starts for this job."""
        return self.shufflers or _USUAL_SHUFFLERS

    def as_json(self) -> str:
        """Return the settings that differ from their defaults, as a job file would state them."""
        return self.model_dump_json(exclude_defaults=True)

    def invited(self, federation_clients: Cohort) -> Cohort:
        """Return the job's clients, in a federation that has these."""
        return tuple(sorted(set(self.clients))) or federation_clients

    def check_clients(self, clients: Cohort) -> None:
        """Raise an `InputError` if the job cannot run at all with these clients."""
        if (self.min_clients or 0) > len(clients):
            raise InputError(
                "min_clients_too_high",
                t"min_clients is {self.min_clients}, but the job has {len(clients)}.",
            )
