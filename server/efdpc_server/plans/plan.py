"""What a task is on the server: a plan that turns the results so far into the next query."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.rounds import Cohort, Form, Round
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.queries import Query


class Phases(Document):
    """The names by which people see the four stretches of time in a round."""

    #: From the round's opening until its cohort is frozen.
    submitting: str
    #: Then until the server holds the lanes or the totals.
    delivering: str
    #: Then until the broadcast is ready.
    concluding: str
    #: Then until the clients have used the broadcast.
    broadcasting: str

    @classmethod
    def all_named(cls, name: str) -> Self:
        return cls(submitting=name, delivering=name, concluding=name, broadcasting=name)


class NextRound(Document):
    """A round that a plan asks for."""

    #: The name of the query.
    query: str
    form: Form
    phases: Phases
    clients: Cohort
    min_clients: int
    #: The seconds to wait before the round opens.
    delay: float = 0.0

    @classmethod
    def asking(
        cls, query: Query, clients: Cohort, min_clients: int, phases: Phases | None = None
    ) -> Self:
        """Put a query to some clients. Without `phases`, people see the query's name throughout."""
        return cls(
            query=query.name,
            form=query.form,
            phases=phases or Phases.all_named(query.name),
            clients=clients,
            min_clients=min_clients,
        )


@dataclass(frozen=True)
class Results:
    """What a job has reached so far. Each part is a packed document, or empty."""

    #: Every client of the job gets this.
    broadcast: bytes = b""
    #: Only analysts get this.
    findings: bytes = b""


@dataclass(frozen=True)
class Delivery:
    """The answers to one round's query, as the server gets them."""

    round: Round
    query: Query
    cohort: Cohort
    #: A peak round's complete records, a sum round's one total, or each client's plain vector.
    items: list[bytes]
    #: How many shufflers the answers passed. In a noisy round, each added one dose of noise.
    shufflers: int = 0


@dataclass(frozen=True)
class Step:
    """A plan's verdict: the job's new results, and what to ask next."""

    results: Results
    #: If there is no next round, the job ends.
    next: NextRound | None = None
    #: How many of the round's records were incomplete or invalid.
    dropped: int = 0
    #: This ends the job without a usable result. The round itself still counts as released.
    error: InputError | Failure | None = None


class Plan[JobType: Job](ABC):
    """A task's logic on the server. It keeps no state of its own, so a restart loses nothing."""

    def __init__(self, job: JobType, clients: Cohort, last_round: int | None = None) -> None:
        self.job = job
        self.clients = clients
        #: If the job was resumed, the index of the round with which it ends.
        self.last_round = last_round

    @abstractmethod
    def start(self) -> Step:
        """Return the first broadcast and the first round."""

    @abstractmethod
    def released(self, results: Results, delivery: Delivery) -> Step:
        """Take in a round's answers. This may take long, since it runs off the event loop."""

    def aborted(self, results: Results, round: Round) -> NextRound | None:
        """Return the round to try after an aborted one. By default the job ends instead."""
        return None

    def resumed(self, results: Results) -> tuple[NextRound, int]:
        """Return the round with which an ended job goes on, and how many it usually gets."""
        raise InputError(
            "not_resumable", "Only a clustering job with `rounds` above 1 can be resumed."
        )

    def with_fewer_clients(self, results: Results, wanted: NextRound) -> NextRound:
        """Adapt a round to the clients that it has left. By default it needs as many as before."""
        return wanted

    def finished_despite_abort(self, results: Results) -> bool:
        """Return whether the job counts as finished if it ends with an aborted round."""
        return False

    def for_analyst(self, results: Results) -> Results:
        """Return the part of the results that an analyst may fetch."""
        return results

    def conclude(self, results: Results, delivery: Delivery) -> Step:
        """Call `released`, and turn its error into a step.

        The server has seen the answers by now, so the round counts as released whatever follows.
        """
        try:
            return self.released(results, delivery)
        except (InputError, Failure) as error:
            return Step(results, error=error)

    def ask(self, query: Query, phases: Phases | None = None) -> NextRound:
        """Put a query to all of the job's clients."""
        min_clients = self.job.min_clients or len(self.clients)
        return NextRound.asking(query, self.clients, min_clients, phases)
