"""The plan of every noisy job. It runs the task's script (`noisy/script.py`), one round at a time.

While the job runs, its broadcast is the next question, and its findings are the totals so far. At
the end both are what the task's exact plan would leave.
"""

from collections.abc import Callable
from fractions import Fraction
from math import nextafter
from typing import Any

import numpy as np

from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.noise import largest_cost, require_opendp
from efdpc_common.protocol.rounds import Cohort, NoisyForm
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Indices
from efdpc_common.storage.documents import Document, digest
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.noisy.question import QUESTION_MARK, SENSITIVITY
from efdpc_server.noisy.script import Ask, Noise, Rounds, read_total
from efdpc_server.plans.plan import Delivery, NextRound, Phases, Plan, Results, Step

Script = Callable[[Any, Noise], Rounds[Step]]


class _Total(Document):
    form: NoisyForm
    words: Indices
    #: The digest of the question that it answers.
    question: str


class _Transcript(Document):
    """All that the script has been told since its last checkpoint."""

    model_config = Document.model_config | {"ser_json_bytes": "base64", "val_json_bytes": "base64"}

    doses: int
    sites: int = 0
    checkpoint: bytes = b""
    #: The costs of the rounds before that checkpoint.
    earlier_costs: tuple[float, ...] = ()
    totals: tuple[_Total, ...] = ()


class NoisyPlan(Plan[Job]):
    def __init__(self, job: Job, clients: Cohort, script: Script) -> None:
        super().__init__(job, clients)
        self._script = script

    def start(self) -> Step:
        require_opendp("the server")
        return self._play(self.job, _Transcript(doses=self.job.shufflers_to_start), cohort=None)

    def released(self, results: Results, delivery: Delivery) -> Step:
        transcript = _Transcript.parse(results.findings, "the journal")
        question = self.job.after_model(results.broadcast)
        # The journal keeps a job's model only at the start of its broadcast.
        job = self.job.with_packed_model(results.broadcast.removesuffix(question))
        form = delivery.round.form
        assert isinstance(form, NoisyForm)
        total = _Total(
            form=form,
            words=np.frombuffer(delivery.items[0], "<i8"),
            question=digest(question),
        )
        transcript = transcript.but(
            doses=delivery.shufflers, sites=len(delivery.cohort), totals=(*transcript.totals, total)
        )
        return self._play(job, transcript, delivery.cohort)

    def resumed(self, results: Results) -> tuple[NextRound, int]:
        """To ask a question again would get a second draw of noise on the same answer."""
        raise InputError(
            "resume_with_epsilon",
            "A noisy job cannot be resumed, and what it has spent stays spent.\n"
            "Submit it again. That costs each site its epsilon once more.",
        )

    def for_analyst(self, results: Results) -> Results:
        """A job that stopped between two questions has nothing to show."""
        if self.job.after_model(results.broadcast).startswith(QUESTION_MARK):
            return Results()
        return results

    def _play(self, job: Job, transcript: _Transcript, cohort: Cohort | None) -> Step:
        """Run the script through the totals so far, up to its next question or its end."""
        assert job.budget
        cost = largest_cost(*job.budget)
        left = Fraction(cost) - sum(map(Fraction, transcript.earlier_costs))
        noise = Noise(cost, transcript.doses, transcript.sites, float(left) / cost)
        noise.checkpoint = transcript.checkpoint
        script = self._script(job, noise)
        try:
            ask = next(script)
            for total in transcript.totals:
                _check_same_question(ask, total)
                left -= Fraction(total.form.rho)
                noise.left = float(left) / cost
                ask = script.send(read_total(ask.question, total.form, noise.doses, total.words))
        except StopIteration as end:
            step: Step = end.value
            return step
        if ask.checkpoint:
            costs = (*transcript.earlier_costs, *(total.form.rho for total in transcript.totals))
            transcript = transcript.but(checkpoint=ask.checkpoint, earlier_costs=costs, totals=())
        # Rounding must not take the job over its cost, or the sites would decline its last round.
        rho = min(ask.share * cost, nextafter(float(left), 0))
        results = Results(job.packed_model + _packed(ask), transcript.pack())
        return Step(results, self._round_for(ask, rho, cohort))

    def _round_for(self, ask: Ask, rho: float, cohort: Cohort | None) -> NextRound:
        """Each round builds on the earlier totals, so it needs the sites that those had."""
        (query,) = self.job.queries
        clients = cohort or self.clients
        return NextRound(
            query=query.name,
            form=NoisyForm.checked(words=ask.question.words, sensitivity=SENSITIVITY, rho=rho),
            phases=Phases.all_named(ask.question.name),
            clients=clients,
            min_clients=len(cohort) if cohort else self.job.min_clients or len(clients),
        )


def _packed(ask: Ask) -> bytes:
    return QUESTION_MARK + ask.question.pack()


def _check_same_question(ask: Ask, total: _Total) -> None:
    if digest(_packed(ask)) != total.question:
        raise Failure(
            Reason.INTERNAL,
            "the server would now ask other questions than it did. Was it upgraded, or moved to "
            "another machine, during the job? Submit the job again.",
        )
