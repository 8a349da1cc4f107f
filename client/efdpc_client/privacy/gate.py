"""The gate: the one place that decides whether an answer may leave the site.

How it works
------------
The outbox calls `decide` in every round, in the same step that stores the submission. So the
history that the gate sees holds every submission made so far, whether or not its round has ended,
and two jobs that arrive together cannot both slip past. The gate reads no file, no clock and no
journal, and it knows no task. It goes by what an answer *exposes*: totals, peaks, counts or
training.

First come the limits of the site's policy. A noisy answer must then fit the budget (`budget.py`),
and nothing else: no rule about it may look at a row. For an exact one, unless
the policy has `release_again = true`, the answer is judged against each earlier release that
shares a row with it:

1. **A row is in peaks once.** Two sets of peaks over the same rows could be solved for the rows.
2. **The clients are the same.** Otherwise two totals differ by one site's own.
3. **Training again uses exactly the same rows**, and holds out the same ones (`holdouts.py`).
   Settings can then be tuned freely.
4. **No exact sum, and no difference of such sums, covers just a few values** (`cells.py`).
5. **A column is always counted in the bins of its first histogram.** Shifting the bins little by
   little would find each value.

The last two rules seldom decline an answer. Instead the gate returns the footprint that it would
admit, with a few values in other groups or with the first bins, and the answer is made again.

An answer that only repeats an earlier release shows nothing new, so rules 2 to 4 let it through.

Why it is built so
------------------
An exact sum hides a row only until someone subtracts another sum that lacks just that row. Jobs
can be combined in too many ways to list, so the rules are about rows and clients, and not about
pairs of tasks. Whatever cannot be established counts against the answer.

Rules 1, 3 and 4 also look at what the job will ask *later*. A job whose peaks they would decline
is therefore declined at its scaling round, before anything has left.

Updates and counts are not plain sums of values, so rule 4 does not cover them. docs/privacy.md says
what else the gate cannot prevent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from efdpc_client.privacy import holdouts
from efdpc_client.privacy.budget import Charge, Spending, check_fits
from efdpc_client.privacy.cells import Cells, Unsafe, are_evident
from efdpc_client.privacy.comparison import Comparison
from efdpc_client.privacy.footprint import Footprint, Release
from efdpc_client.privacy.policy import Policy
from efdpc_client.privacy.readings import position_among, reads_cells_alike
from efdpc_client.rows.row_sets import RowSet
from efdpc_common.errors import Refusal
from efdpc_common.protocol.noise import largest_cost
from efdpc_common.protocol.rounds import NoisyForm, PlainForm, Round
from efdpc_common.reasons import Reason
from efdpc_common.tasks.clustering.query import PeaksQuery
from efdpc_common.tasks.description.grid import Grid
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.queries import Exposure, Query
from efdpc_common.tasks.training.updates import UpdateQuery


@dataclass(frozen=True)
class Proposal:
    """An answer that a site is ready to send."""

    job: Job
    round: Round
    query: Query
    footprint: Footprint
    #: The rows in the smallest group that the answer sums: its lightest peak, or else all rows.
    smallest_group: int
    #: The fewest values in any one of its sums, apart from empty ones. It is 0 if that is unknown.
    smallest_sum: int = 0
    #: What the site has spent on noisy rounds. The outbox fills it in just before it asks the gate.
    spending: Spending = field(default_factory=Spending)


def decide(
    policy: Policy, history: Sequence[Release], proposal: Proposal, comparison: Comparison
) -> Footprint | Refusal:
    """Return the footprint that is admitted, or the reason to decline.

    A footprint other than the proposed one must be proposed in its turn, and may be changed again.
    """
    try:
        check_job(policy, proposal.job)
        check_round(policy, proposal.query, proposal.round)
        if charge := charge_for(proposal.job, proposal.round):
            check_fits(policy, proposal.spending, charge)
            return proposal.footprint
        if proposal.smallest_group < policy.min_rows:
            raise Refusal(Reason.TOO_FEW_ROWS, "it has fewer rows than its policy's min_rows")
        holdouts.check_both_sides(policy, proposal.footprint)
        if policy.release_again:
            return proposal.footprint
        earlier = to_compare(policy, history, proposal.footprint)
        return _Judge(policy.min_rows, proposal, earlier, comparison).admit()
    except Refusal as refusal:
        return refusal


def check_job(policy: Policy, job: Job) -> None:
    """Refuse a job that the policy forbids. This needs no rows, so it is also asked beforehand."""
    _check_allowed("task", job.family, policy.tasks)
    holdouts.check_may_hold_out(policy, job)
    if job.is_noisy:
        if policy.epsilon is None:
            raise Refusal(
                Reason.POLICY, "its policy names no epsilon, so it has no budget for noise"
            )
        return
    if not policy.allows_exact and _sources_of(job):
        raise Refusal(Reason.POLICY, "its policy allows only noisy jobs, which have an epsilon")
    for query in job.queries:
        if isinstance(query.form, PlainForm) and not policy.plain:
            raise Refusal(Reason.POLICY, 'its policy does not allow mode = "plain"')
        if isinstance(query, PeaksQuery):
            settings = query.settings
            _check_allowed("route", query.route, policy.routes)
            _check_allowed("labels", settings.labels, policy.labels)
            _check_at_least("min_rows", settings.min_rows, policy.min_rows)
            if settings.peaks > policy.max_peaks:
                problem = f"at most {policy.max_peaks} peaks, not {settings.peaks}"
                raise Refusal(Reason.POLICY, f"its policy allows {problem}")


def charge_for(job: Job, round: Round) -> Charge | None:
    """Return what a round would cost, if it is a noisy one."""
    if not isinstance(round.form, NoisyForm):
        return None
    assert job.budget, "only a noisy job's query travels in such a round"
    return Charge(job_id=round.job_id, cost=round.form.rho, job_cost=largest_cost(*job.budget))


def check_round(policy: Policy, query: Query, round: Round) -> None:
    """Refuse a round that could be released with too few clients. It needs no rows either."""
    check_cohort_size(policy, query.fewest_clients(round))


def check_cohort_size(policy: Policy, cohort_size: int) -> None:
    _check_at_least("min_clients", cohort_size, policy.min_clients)


def to_compare(policy: Policy, history: Sequence[Release], proposed: Footprint) -> list[Release]:
    """Return the releases whose rows must be compared with the proposed ones."""
    if policy.release_again or not proposed.is_compared:
        return []
    own = [one for one in history if one.footprint.job_id == proposed.job_id]
    others = [one for one in history if one.footprint.job_id != proposed.job_id]
    disregarded = policy.disregarded([one.footprint.job_id for one in history])
    others = [one for one in others if one.footprint.job_id not in disregarded]
    if proposed.exposure is Exposure.TRAINING:
        # A job's updates after the first need no new comparison. Whatever has been admitted since
        # was compared with the first, by the same rules.
        return [] if any(one.footprint == proposed for one in own) else others
    has_peaks = any(one.footprint.exposure is Exposure.PEAKS for one in own)
    if has_peaks and proposed.exposure is Exposure.PEAKS:
        return others  # A growing job reads only rows that lie past all that it has released.
    return others + [one for one in own if one.footprint.is_exact_sum]


def needs_census(policy: Policy, earlier: Sequence[Release], proposal: Proposal) -> bool:
    """Return whether the gate will need the site's values counted, to judge a proposal."""
    if policy.release_again or not proposal.footprint.is_exact_sum:
        return False
    sums = [one for one in earlier if one.footprint.is_exact_sum]
    return not are_evident(proposal.footprint, proposal.smallest_sum, sums, policy.min_rows)


def may_exclude_each_other(one: Job, other: Job) -> bool:
    """Return whether admitting one job could make the gate decline the other."""
    return bool(_sources_of(one) & _sources_of(other))


def _sources_of(job: Job) -> set[str]:
    """Return where the rows behind a job's answers come from."""
    if job.is_noisy:
        return {"the budget"}
    sources = set()
    for query in job.queries:
        if query.exposure is not Exposure.NOTHING:
            reads_tables = not isinstance(query, UpdateQuery) or query.columns is not None
            sources.add("tables" if reads_tables else "the site's own trainer")
    return sources


def _check_allowed(setting: str, asked: str, allowed: tuple[str, ...]) -> None:
    if asked not in allowed:
        choices = " or ".join(f'"{choice}"' for choice in allowed) or "none"
        problem = f'its policy does not allow {setting} = "{asked}" (it allows {choices})'
        raise Refusal(Reason.POLICY, problem)


def _check_at_least(setting: str, asked: int, least: int) -> None:
    if asked < least:
        raise Refusal(Reason.POLICY, f"its policy needs {setting} of at least {least}, not {asked}")


class _Judge:
    """The five rules, for one proposed answer."""

    def __init__(
        self, min_rows: int, proposal: Proposal, earlier: Sequence[Release], comparison: Comparison
    ) -> None:
        self._min_rows = min_rows
        self._proposed = proposal.footprint
        self._smallest_sum = proposal.smallest_sum
        if comparison.rows != self._proposed.rows:
            comparison = Comparison()
        self._comparison = comparison
        self._same = comparison.same
        # A release that was not compared may hold any rows.
        uncompared = {one.number for one in earlier} - comparison.compared
        self._changed = comparison.changed | uncompared
        self._overlapping = [
            one for one in earlier if one.number in comparison.overlapping | uncompared
        ]

    def admit(self) -> Footprint:
        # The latest come first, so that a refusal names a job's peaks rather than its scaling.
        for earlier in reversed(self._overlapping):
            self._check_peaks_once(earlier)
        holdouts.check_same_split(self._proposed, self._overlapping)
        if any(self._repeats(earlier) for earlier in self._overlapping):
            return self._proposed
        for earlier in self._overlapping:
            self._check_same_clients(earlier)
        for earlier in self._overlapping:
            self._check_retraining(earlier)
        if self._proposed.is_exact_sum:
            return self._proposed.but(rows=self._with_safe_cells())
        for earlier in self._overlapping:
            self._check_markers(earlier)
        return self._proposed.but(rows=self._with_first_bins())

    def _check_peaks_once(self, earlier: Release) -> None:
        """Apply rule 1."""
        if self._is_own(earlier) or Exposure.PEAKS not in self._proposed.job_exposures:
            return
        if earlier.footprint.exposure is Exposure.PEAKS and not earlier.pending:
            problem = f"its rows were released in {_job_of(earlier)}"
            raise _declined(Reason.ROWS_ALREADY_RELEASED, problem)
        if earlier.footprint.exposure is Exposure.PEAKS or earlier.will_make_peaks:
            raise _declined(Reason.ROWS_IN_USE, f"{_job_of(earlier)} is using its rows")

    def _repeats(self, earlier: Release) -> bool:
        """Return whether the answer can show no more than this earlier release already did.

        It is then admitted, even if the history already breaks the rules, as it may from a time
        when the policy had `release_again = true`.
        """
        then, now = earlier.footprint, self._proposed
        if earlier.number not in self._same or now.clients != then.clients:
            return False
        if not _columns_of(now) <= _columns_of(then):
            return False  # A further column may have been edited since another job used it.
        if now.exposure is Exposure.TRAINING:
            return Exposure.TRAINING in then.job_exposures
        return (
            now.exposure is then.exposure is Exposure.TOTALS
            and now.job_exposures == then.job_exposures
            and Exposure.PEAKS not in now.job_exposures
            and now.preparation == then.preparation
            and _are_grouped_alike(now, then)
            and now.cohort_is_certain
            and then.cohort_is_certain
        )

    def _check_same_clients(self, earlier: Release) -> None:
        """Apply rule 2."""
        then, now = earlier.footprint, self._proposed
        if self._is_own(earlier):
            # If the job's earlier round could do without some clients, this one must need all of
            # those that it invites. The plan invites exactly the earlier cohort.
            differ = then.cohort_is_certain and then.clients != now.clients
            uncertain = not now.cohort_is_certain
        else:
            # A migrated history does not always record the clients.
            differ = bool(then.clients) and then.clients != now.clients
            both_exact = then.is_exact_sum and now.is_exact_sum
            uncertain = both_exact and not (then.cohort_is_certain and now.cohort_is_certain)
        if differ and Exposure.TRAINING in then.job_exposures:
            problem = f"it trained in {_job_of(earlier)} with other clients"
            raise _declined(Reason.OTHER_CLIENTS, problem)
        if differ:
            problem = f"its rows are in {_sums_of(earlier)}, which had other clients"
            raise _declined(Reason.OTHER_CLIENTS, problem)
        if uncertain:
            problem = f"its rows are in {_sums_of(earlier)}, which may have had other clients"
            raise _declined(Reason.OTHER_CLIENTS, problem, "both jobs must need all their clients")

    def _check_retraining(self, earlier: Release) -> None:
        """Apply rule 3."""
        if Exposure.COUNTS in (earlier.footprint.exposure, self._proposed.exposure):
            return  # A holdout's scores have the rows of its job's updates, which are compared.
        both_train = Exposure.TRAINING in (
            earlier.footprint.job_exposures & self._proposed.job_exposures
        )
        if both_train and earlier.number not in self._same:
            problem = f"it trained in {_job_of(earlier)} with rows that differ from these"
            raise _declined(Reason.OTHER_ROWS, problem)

    def _check_markers(self, earlier: Release) -> None:
        """Decline scores and updates whose markers could pick out a row (`readings.py`)."""
        then, now = earlier.footprint.rows, self._proposed.rows
        if then and now and not reads_cells_alike(then.filter.columns, now.filter.columns):
            problem = f"{_job_of(earlier)} read its rows with other missing_value or header_rows"
            raise _declined(Reason.OTHER_ROWS, problem)

    def _with_safe_cells(self) -> RowSet | None:
        """Apply rule 4."""
        proposed = self._proposed
        sums = [one for one in self._overlapping if one.footprint.is_exact_sum]
        for earlier in sums:
            if earlier.number in self._changed:
                problem = f"its rows have changed since {_sums_of(earlier)}, or are read otherwise"
                raise _declined(Reason.OTHER_ROWS, f"{problem}, so the two could be subtracted")
        self._check_spares_running_jobs(sums)
        if are_evident(proposed, self._smallest_sum, sums, self._min_rows):
            return proposed.rows
        if self._comparison.census is None:
            raise _declined(Reason.OTHER_ROWS, "its values could not be counted")

        cells = Cells(proposed, sums, self._comparison, self._min_rows)
        try:
            if proposed.exposure is Exposure.PEAKS:
                return cells.admit_peaks()
            if Exposure.PEAKS in proposed.job_exposures:
                cells.stray_rows()  # This declines the job now if its peaks would be declined.
            return cells.admit_totals()
        except Unsafe as unsafe:
            causes = [one for one in sums if one.number in unsafe.releases] or sums
            raise self._could_be_subtracted(causes[-1]) from None

    def _check_spares_running_jobs(self, sums: Sequence[Release]) -> None:
        """Decline totals that could cut a running job's next peaks, and so get those declined.

        That cannot happen if the totals reach exactly as far as that job has.
        """
        as_long = {one.footprint.job_id for one in sums if one.number in self._comparison.as_long}
        for earlier in sums:
            if self._is_own(earlier) or earlier.footprint.job_id in as_long:
                continue
            if earlier.will_make_peaks:
                raise _declined(Reason.ROWS_IN_USE, f"{_job_of(earlier)} is using its rows")

    def _could_be_subtracted(self, earlier: Release) -> Refusal:
        proposed = "peaks" if Exposure.PEAKS in self._proposed.job_exposures else "totals"
        problem = f"its {proposed} and {_sums_of(earlier)} could be subtracted to show a few rows"
        return _declined(Reason.OTHER_ROWS, problem)

    def _with_first_bins(self) -> RowSet | None:
        """Apply rule 5."""
        rows = self._proposed.rows
        grids = _grids_of(self._proposed)
        if not (rows and grids):
            return rows
        for earlier in reversed(self._overlapping):  # The oldest has the last word.
            theirs = _grids_of(earlier.footprint)
            their_grids = list(theirs.values())
            positions = position_among(list(grids), list(theirs))
            for feature, position in zip(list(grids), positions, strict=True):
                if position is not None:
                    grids[feature] = their_grids[position]
        return rows.regrouped(grids=grids)

    def _is_own(self, earlier: Release) -> bool:
        return earlier.footprint.job_id == self._proposed.job_id


def _are_grouped_alike(one: Footprint, other: Footprint) -> bool:
    """Return whether two answers over the same rows are known to sum the same values."""
    if one.rows is None or other.rows is None:
        return False
    both_undivided = one.rows.is_undivided and other.rows.is_undivided
    return one.rows == other.rows or (both_undivided and one.rows.filter == other.rows.filter)


def _grids_of(footprint: Footprint) -> dict[str, Grid]:
    grouping = footprint.rows.grouping if footprint.rows else None
    return dict(grouping.grids) if grouping else {}


def _columns_of(footprint: Footprint) -> set[str]:
    return set(footprint.rows.filter.columns.names) if footprint.rows else set()


def _job_of(release: Release) -> str:
    """Name a release's job by the start of its id, as `efdpc status` and the ledger do."""
    return f"job {release.footprint.job_id[:8]}"


def _sums_of(release: Release) -> str:
    kind = "peaks" if release.footprint.exposure is Exposure.PEAKS else "totals"
    return f"the {kind} of {_job_of(release)}"


def _declined(code: Reason, problem: str, advice: str = "") -> Refusal:
    text = f"{problem}, and its policy has release_again = false"
    return Refusal(code, f"{text}, so {advice}" if advice else text)
