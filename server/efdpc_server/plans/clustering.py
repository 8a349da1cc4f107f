"""A clustering job's rounds: one for the scaling if the job needs it, and then peak rounds."""

from efdpc_common.errors import Failure, InputError
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.protocol.records import from_records
from efdpc_common.protocol.rounds import PeakForm, Round
from efdpc_common.reasons import Reason
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.queries import MomentsQuery
from efdpc_common.tasks.scaling import Scaling
from efdpc_server.clustering import evolve, find_clusters
from efdpc_server.plans.plan import Delivery, NextRound, Phases, Plan, Results, Step

PEAK_PHASES = Phases(
    submitting="local peaks",
    delivering="shuffle",
    concluding="global peaks",
    broadcasting="labelling",
)


class ClusteringPlan(Plan[ClusteringJob]):
    """The broadcast holds the scaling and the model. The findings hold the pool."""

    def start(self) -> Step:
        scaling = self.job.public_scaling()
        results = Results(Broadcast(scaling=scaling).pack())
        if scaling is None:
            return Step(results, self.ask(self.job.moments_query))
        return Step(results, self._ask_for_peaks())

    def start_from(self, model: Model) -> Step:
        """Return the step with which a growing job that has reached this model goes on."""
        broadcast = Broadcast(scaling=model.scaling, model=model)
        return Step(Results(broadcast.pack()), self._ask_for_peaks())

    def released(self, results: Results, delivery: Delivery) -> Step:
        if isinstance(delivery.query, MomentsQuery):
            return self._scale(delivery)
        return self._cluster(results, delivery)

    def aborted(self, results: Results, round: Round) -> NextRound | None:
        """A growing job tries a peak round again, with the same clients."""
        if not isinstance(round.form, PeakForm):
            return None
        again = self._ask_for_peaks().but(clients=round.clients, min_clients=round.min_clients)
        return self._if_rounds_remain(again, after=round)

    def resumed(self, results: Results) -> tuple[NextRound, int]:
        if not self.job.is_growing:
            return super().resumed(results)
        if not Broadcast.parse(results.broadcast, "the journal").model:
            raise InputError(
                "resume_without_model",
                "The job ended before it had a model. Submit it again instead.",
            )
        return self._ask_for_peaks(), self.job.rounds

    def with_fewer_clients(self, results: Results, wanted: NextRound) -> NextRound:
        """A growing job that needs all of its clients goes on with all that are left.

        Its first peaks cannot, for the reason given in `_scale`.
        """
        if self.job.min_clients or not results.findings:
            return wanted
        return wanted.but(min_clients=len(wanted.clients))

    def finished_despite_abort(self, results: Results) -> bool:
        return bool(results.findings)

    def _scale(self, delivery: Delivery) -> Step:
        scaling = self.job.scaling_from(delivery.items[0])
        # With any other cohort, the totals less the pool would be a missing site's count and mean.
        cohort = delivery.cohort
        same_cohort = self._ask_for_peaks().but(clients=cohort, min_clients=len(cohort))
        return Step(Results(Broadcast(scaling=scaling).pack()), same_cohort)

    def _cluster(self, results: Results, delivery: Delivery) -> Step:
        job = self.job
        has_pool = bool(results.findings)
        fresh, dropped = self._read_peaks(delivery)
        if not len(fresh) and not has_pool:
            problem = f"no valid peak arrived ({dropped:,} records were dropped)"
            return Step(results, dropped=dropped, error=Failure(Reason.INVALID_ANSWERS, problem))

        scaling = Broadcast.parse(results.broadcast, "the journal").scaling
        assert scaling
        try:
            if has_pool:
                earlier = Pool.parse(results.findings, "the journal")
                model, pool = evolve(earlier, fresh, forget=job.forget)
            else:
                model, pool = find_clusters(fresh, job.settings, job.columns, scaling)
        except InputError as error:
            # An earlier model and its pool stay together.
            kept = results if has_pool else self._with_pool_alone(results, fresh, scaling)
            return Step(kept, dropped=dropped, error=error)

        reached = Results(Broadcast(scaling=scaling, model=model).pack(), pool.pack())
        following = self._if_rounds_remain(self._ask_for_peaks(), after=delivery.round)
        return Step(reached, following, dropped)

    def _read_peaks(self, delivery: Delivery) -> tuple[Peaks, int]:
        """Return the round's valid peaks, and how many records were incomplete or invalid."""
        job = self.job
        peaks, invalid = from_records(
            delivery.items, job.peak_form, min_rows=job.min_rows, max_rows=job.max_rows
        )
        incomplete = len(delivery.cohort) * job.peaks - len(delivery.items)
        return peaks, incomplete + invalid

    def _with_pool_alone(self, results: Results, peaks: Peaks, scaling: Scaling) -> Results:
        """The rows are spent, so the analyst still gets the pool, to cut it some other way."""
        settings = self.job.settings.but(clusters="auto")
        _, pool = find_clusters(peaks, settings, self.job.columns, scaling)
        return Results(results.broadcast, pool.pack())

    def _ask_for_peaks(self) -> NextRound:
        return self.ask(self.job.peaks_query, PEAK_PHASES)

    def _if_rounds_remain(self, following: NextRound, *, after: Round) -> NextRound | None:
        """An aborted round counts towards `rounds` too, so that every job ends."""
        scaling_rounds = 1 if self.job.public_scaling() is None else 0
        if after.index >= (self.last_round or scaling_rounds + self.job.rounds):
            return None
        return following.but(delay=self.job.interval)
