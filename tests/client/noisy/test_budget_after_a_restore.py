"""No restore, deletion or resumption gives a site's spent budget back."""

from datetime import UTC, datetime
from fractions import Fraction

import pytest

from efdpc_client.privacy.ledger import read_ledger
from efdpc_client.privacy.policy import Policy
from efdpc_client.rounds.journal_check import check_journal
from efdpc_client.site import Site
from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.protocol.noise import largest_cost
from efdpc_common.protocol.rounds import AskedCost, JobState, Problem
from efdpc_common.reasons import Reason
from efdpc_common.tasks.description.job import DescribeJob
from efdpc_server.rounds import asked_costs
from support.noise import SeededNoise
from support.tables import blobs, write_csv

SITE = "site-1"
#: Costs add up as squares, so this budget has room for two of these jobs.
POLICY = Policy(tasks=("describe",), min_clients=1, epsilon=1.5)
JOB = DescribeJob(task="describe", features=("x", "y"), epsilon=1, bounds={"*": (-5, 20)})


class OneSite(SeededNoise):
    def __init__(self, folder):
        table = write_csv(folder / "rows.csv", blobs(3000, 0)[0])
        super().__init__({SITE: Site(table, None, POLICY)})
        self.store = self.stores[SITE]

    @property
    def spent(self):
        return self.outboxes[SITE].spending().total

    def back_up(self):
        return {key: self.store.get(key) for key in self.store.keys("")}

    def restore(self, backup, asked=None):
        """Put a journal back and join the server, which says what was `asked`, or the truth."""
        self.store.commit(dict.fromkeys(self.store.keys("")) | backup)
        self.restart(SITE)
        self.restart_server()
        asked = self.coordinator.asked_costs(SITE) if asked is None else asked
        self.outboxes[SITE].joined(self.coordinator.counted_rounds(SITE), asked)

    def accept_loss(self):
        """The operator does that while the client is stopped."""
        self.restart(SITE)
        self.outboxes[SITE].accept_loss(datetime.now(UTC))
        self.restart(SITE)

    def declines_for(self, job=JOB):
        return self.run(job).decline_codes.get(SITE)


@pytest.fixture
def site(tmp_path):
    return OneSite(tmp_path)


def is_just_over(charged, true):
    return true <= charged <= true * (1 + Fraction(1, 10**12))


@pytest.mark.parametrize("kept_rounds", [0, 1, 3, 4])
def test_a_site_declines_until_its_operator_accepts_and_then_has_spent_it_all(site, kept_rounds):
    backups = [{}]
    for _ in range(2):
        job_id = site.submit(JOB)
        while site.record(job_id).state is JobState.RUNNING:
            site.run_round(job_id)
            backups.append(site.back_up())
        site.coordinator.delete(job_id)  # The server's account outlasts the results.
    true = site.spent

    site.restore(backups[kept_rounds])
    assert site.spent < true and site.declines_for() is Reason.CLIENT_RESTORED
    site.restore(site.back_up())  # The job that it has just declined costs nothing.
    for _ in range(2):
        site.accept_loss()
        assert is_just_over(site.spent, true)
    assert site.declines_for() is Reason.BUDGET
    assert sum(Fraction(line.cost or 0) for line in read_ledger(site.store).values()) == site.spent
    check_journal(site.store)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_loss_of_a_round_that_was_never_released_is_noticed_and_charged(site, frozen):
    job_id = site.submit(JOB)
    site.ask(job_id, SITE)
    if frozen:
        site.coordinator.freeze(job_id, (SITE,), now=0)
    else:
        site.coordinator.note_senders(job_id, [SITE])
    site.coordinator.abort(job_id, Problem(code=Reason.DEADLINE, text="too late"), now=0)
    true = site.spent
    site.restore({})
    assert site.declines_for() is Reason.CLIENT_RESTORED
    site.accept_loss()
    assert site.spent == true > 0


def test_a_site_that_was_only_away_is_neither_halted_nor_charged(site):
    site.run_round(site.submit(JOB), present=[])
    site.restore(site.back_up())
    site.accept_loss()
    assert site.coordinator.asked_costs(SITE) and not site.spent and not site.declines_for()


def test_a_server_that_says_less_than_the_journal_lowers_nothing(site):
    first = site.run(JOB)
    backup, in_journal = site.back_up(), site.spent
    second = site.run(JOB)
    said = [AskedCost(job_id=job.id, name="job", rho=2**-20) for job in (first, second)]
    site.restore(backup, said)
    site.accept_loss()
    assert site.spent == in_journal + Fraction(2**-20)


def test_a_server_that_says_too_much_of_a_running_job_frees_nothing(site):
    job_id = site.submit(JOB)
    site.run_round(job_id)
    backup = site.back_up()
    site.run_round(job_id)
    site.restore(backup, [AskedCost(job_id=job_id, name="job", rho=5.0)])
    site.accept_loss()
    assert site.outboxes[SITE].spending().left_to_jobs == {job_id: 0}
    assert site.ask(job_id, SITE) is None and site.declines_for() is Reason.BUDGET


@pytest.mark.parametrize("rho", [0.0, -1.0, float("nan"), float("inf"), 1e300])
def test_a_cost_that_is_no_cost_cannot_be_read(rho):
    with pytest.raises(InputError):
        AskedCost.checked(job_id="a" * 32, name="job", rho=rho)


def test_jobs_that_are_too_old_to_be_listed_still_count(site, monkeypatch):
    monkeypatch.setattr(asked_costs, "MOST_JOBS_COMPARED", 1)
    for _ in range(3):
        site.run(JOB.but(epsilon=0.8))
    true = site.spent
    site.restore({})
    site.accept_loss()
    assert len(site.coordinator.asked_costs(SITE)) == 2 and is_just_over(site.spent, true)


def test_charges_outlast_jobs_that_the_server_deletes_or_forgets(site):
    for _ in range(2):
        site.coordinator.delete(site.run(JOB).id)
    site.outboxes[SITE].keep_only([])
    site.restart(SITE)
    assert float(site.spent) == pytest.approx(2 * largest_cost(1, 1e-6))
    assert site.declines_for() is Reason.BUDGET


def test_a_journal_that_lacks_a_charge_is_damaged(site):
    site.run(JOB)
    site.store.commit({"charge/" + site.store.keys("charge/")[0]: None})
    with pytest.raises(Failure, match="lacks the charge for line 1"):
        check_journal(site.store)


def test_a_noisy_job_is_not_resumed_even_by_a_server_that_tries(site):
    job_id = site.submit(JOB)
    site.run_round(job_id)
    running = site.coordinator.notice(job_id, SITE)
    site.coordinator.cancel(job_id, "enough", now=0)
    site.tell(job_id, SITE)
    spent = site.spent
    with pytest.raises(InputError, match="A noisy job cannot be resumed"):
        site.coordinator.resume(job_id, None, now=0, accept_loss=True)

    outbox, resumed = site.outboxes[SITE], running.but(began=running.began + 1)
    job = outbox.accept(resumed, datetime.now(UTC))
    with pytest.raises(Refusal, match="the job has ended"):
        outbox.query_of(resumed, job)
    assert site.spent == spent > 0
