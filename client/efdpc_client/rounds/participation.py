"""One site's part in one job, step by step. No sockets and no clock.

The follower takes these steps over gRPC, and the in-process runner by plain calls:

    request ─▶ draft ─▶ adapt ─▶ Outbox.hold ─▶ (send) ─▶ Outbox.settle ─▶ keep_result

`draft`, `adapt`, `all_rows` and `keep_result` read the site's rows and may take long. They never
touch the journal, so the follower runs them in a thread.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from efdpc_client.privacy import gate
from efdpc_client.privacy.cells import places_to_list
from efdpc_client.privacy.comparison import (
    Comparison,
    compare,
    compare_without_files,
    find_unrelated,
)
from efdpc_client.privacy.footprint import Footprint, Release
from efdpc_client.queries.catalogue import ANSWERS, KEEPERS
from efdpc_client.queries.request import Answer, JobMemory, Request, executor_for
from efdpc_client.queries.result_keeper import ResultKeeper
from efdpc_client.rounds.outbox import Draft, Outbox, growing_query
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.rows.marks import Marks
from efdpc_client.rows.passes import Passes
from efdpc_client.rows.row_sets import RowFilter, RowSet
from efdpc_client.rows.site_files import SiteFiles
from efdpc_client.site import Site, Watch
from efdpc_common.errors import Refusal
from efdpc_common.protocol.rounds import JobState, Notice, Round
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.noisy.question import QUESTION_MARK
from efdpc_common.tasks.queries import Exposure, Query

#: Turns an answer's items into the part that each receiver gets.
Seal = Callable[[Round, list[bytes]], Mapping[str, bytes]]
#: The gate seldom changes a proposal more than three times. This bound only rules out a loop.
_MOST_CHANGES = 12


class Participation:
    def __init__(
        self,
        client: str,
        site: Site,
        outbox: Outbox,
        job: Job,
        answers: Mapping[type[Query], Answer] = ANSWERS,
    ) -> None:
        self._client = client
        self._site = site
        self._outbox = outbox
        self.job = job
        self._answers = answers
        self._cache: dict[str, Any] = {}
        #: The marks of the last rows that were proposed, and the releases that have none of those.
        self._screened: tuple[Marks, frozenset[int]] = ({}, frozenset())
        #: Whoever runs the job closes these when it ends.
        self.kept_rows = KeptRows(site.keeps_rows_in)
        self._keeper = KEEPERS.get(job.task, ResultKeeper)(job, site, self.kept_rows)

    def request(self, notice: Notice, broadcast: bytes) -> tuple[Query, Request]:
        """Check the notice's round, and gather from the journal what its answer needs."""
        assert notice.round
        query = self._outbox.query_of(notice, self.job)
        request = Request(
            job=self.job,
            round=notice.round,
            broadcast=broadcast,
            memory=self._outbox.memory(notice.job_id),
            site=self._site,
            client=self._client,
            cache=self._cache,
            kept_rows=self.kept_rows,
        )
        return query, request

    def draft(self, query: Query, request: Request, seal: Seal, watch: Watch) -> Draft:
        """Work out the answer, and what each receiver would get of it."""
        self.kept_rows.forget_changed()
        if not self.job.is_noisy:  # The check reads rows, on which no noisy answer may depend.
            self._keeper.check(watch)
        answer = self._answers[type(query)]
        contribution = answer(query, replace(request, watch=watch))
        proposal = self._outbox.propose(self.job, request.round, query, contribution)
        return Draft(proposal, contribution, seal(request.round, contribution.items))

    def to_compare(self, draft: Draft, history: Sequence[Release]) -> list[Release]:
        """Return the releases that the gate will want the draft compared with."""
        return gate.to_compare(self._site.policy, history, draft.proposal.footprint)

    def adapts_without_rows(self, draft: Draft, history: Sequence[Release]) -> bool:
        """Return whether `adapt` is sure to be quick, as in nearly all rounds of a long job."""
        is_training = draft.proposal.footprint.exposure is Exposure.TRAINING
        return self.job.is_noisy or (is_training and not self.to_compare(draft, history))

    def adapt(
        self, draft: Draft, request: Request, history: Sequence[Release], seal: Seal, watch: Watch
    ) -> tuple[Draft, Comparison]:
        """Return a draft that the gate would admit after this history, or raise its refusal.

        The gate may ask for other groups several times. Only the values are counted each time, and
        the answer itself is made again once, at the end.
        """
        if self.job.is_noisy:
            return draft, Comparison()
        proposal = draft.proposal
        unrelated = self._find_unrelated(proposal.footprint, history, watch)
        history = [release for release in history if release.number not in unrelated]
        for _ in range(_MOST_CHANGES):
            comparison = self._compare(proposal, history, watch)
            admitted = gate.decide(self._site.policy, history, proposal, comparison)
            if isinstance(admitted, Refusal):
                raise admitted
            if admitted == proposal.footprint:
                break
            proposal = replace(proposal, footprint=admitted, smallest_sum=0)
        else:
            raise Refusal(Reason.OTHER_ROWS, "its gate found no safe way to group its rows")
        if proposal is not draft.proposal:
            memory = request.memory.but(rows=admitted.rows)
            draft = self.draft(proposal.query, replace(request, memory=memory), seal, watch)
        return draft, replace(comparison, unrelated=unrelated)

    def _find_unrelated(
        self, footprint: Footprint, history: Sequence[Release], watch: Watch
    ) -> frozenset[int]:
        """Rule out releases of other files. That holds for as long as the job has the same rows."""
        if self._site.rows_in_memory or footprint.rows is None:
            return frozenset()
        marks, unrelated = self._screened
        if marks != footprint.rows.marks:
            earlier = gate.to_compare(self._site.policy, history, footprint)
            found = find_unrelated(footprint, earlier, self._files(watch)) if earlier else ()
            unrelated = frozenset(found)
            self._screened = (footprint.rows.marks, unrelated)
        return unrelated

    def _files(self, watch: Watch) -> SiteFiles:
        executor = executor_for(self._site, self.job)
        return SiteFiles(self._site.data, partial(watch, "reading"), executor, kept=self.kept_rows)

    def _compare(
        self, proposal: gate.Proposal, history: Sequence[Release], watch: Watch
    ) -> Comparison:
        """Compare a proposal's rows with those of the releases so far."""
        policy = self._site.policy
        footprint = proposal.footprint
        earlier = gate.to_compare(policy, history, footprint)
        comparison = compare_without_files(footprint, earlier)
        if comparison and not gate.needs_census(policy, earlier, proposal):
            return comparison
        if self._site.rows_in_memory or footprint.rows is None:
            return comparison or Comparison()  # What is not established counts against the answer.
        files = self._files(watch)
        own_files = _files_in_peaks(footprint.job_id, history)
        return compare(footprint, earlier, files, own_files, places_to_list(policy.min_rows))

    def must_write_off(self, job_id: str) -> bool:
        """Return whether the site has forgotten rounds of this growing job, and may now go on."""
        return self._outbox.must_write_off(job_id) and growing_query(self.job) is not None

    def all_rows(self, watch: Watch) -> RowSet:
        """Mark every row that the site has now, as the growing job reads them."""
        query = growing_query(self.job)
        assert query
        files = self._files(watch)
        passes = Passes(files, RowFilter(columns=query.columns), growing=True)
        list(passes.run(_read_to_the_end))
        return passes.rows

    @property
    def may_tell_of_rows(self) -> bool:
        """Whether the server may hear that the site could not label its rows.

        One bad cell decides that. So it is kept quiet in a noisy job, and when a model is published
        to a site that has a budget. A site that allows no exact job keeps it quiet in every job.
        """
        policy = self._site.policy
        might_follow_noise = not self.job.queries and policy.epsilon is not None
        return policy.allows_exact and not (self.job.is_noisy or might_follow_noise)

    def wants_broadcast(self, notice: Notice) -> bool:
        if self._site.out is None or notice.keep_nothing:
            return False
        if self.job.is_noisy:  # Until it has finished, its broadcast is only a question.
            return notice.state is JobState.FINISHED
        return notice.state is not JobState.RUNNING or self._keeper.KEEPS_EVERY_BROADCAST

    def keep_result(self, broadcast: bytes, memory: JobMemory, watch: Watch) -> None:
        """Write what the site keeps of a broadcast that it wants."""
        assert self._site.out
        if self.job.is_noisy and self.job.after_model(broadcast).startswith(QUESTION_MARK):
            return  # The job ended before it had a result.
        self._keeper.keep(broadcast, memory, self._site.out / self.job.name, watch)


def _read_to_the_end(chunks: Iterable[Floats]) -> None:
    for _ in chunks:
        pass


def _files_in_peaks(job_id: str, history: Sequence[Release]) -> set[str]:
    """Return the names of the files from which a job has released peaks."""
    for release in history:
        footprint = release.footprint
        if footprint.job_id == job_id and footprint.exposure is Exposure.PEAKS and footprint.rows:
            return set(footprint.rows.marks)
    return set()
