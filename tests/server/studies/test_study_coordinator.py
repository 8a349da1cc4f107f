"""The server's rules for studies, with no sockets."""

import pytest

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_WAITING_STUDIES
from efdpc_common.protocol.rounds import JobState
from efdpc_common.reasons import Reason
from efdpc_common.storage.store import MemoryStore
from efdpc_common.study.approval import Verdict
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_server.studies.coordinator import StudyCoordinator
from efdpc_server.studies.models import PreparedStep
from support.members import Members
from support.studies import CLUSTERING_STEP, COLUMNS, DESCRIBE_STEP, parse_study, sign_study

MEMBERS = Members(clients=4)
VERDICTS = {
    "A": Verdict(kind="approved"),
    "P": Verdict(kind="pending"),
    "R": Verdict.from_rejection(Reason.REJECTED, "no"),
}
TIMEOUT = "approval_timeout = 100\n"


def start_server(store, federation=MEMBERS.federation):
    jobs = Coordinator(federation, store)
    return jobs, StudyCoordinator(federation, store, jobs)


def submit_study(studies, study, **request):
    study_id = studies.submit_study(sign_study(MEMBERS, study, **request), {}, b"", now=0)
    if studies.records[study_id].terms is None:
        studies.request_approval(study_id, {}, now=0)
    return study_id


@pytest.mark.parametrize(
    ("min_clients", "site_states", "now", "expected"),
    [
        (4, "AAAA", 1, "approved"),
        (4, "AAAP", 99, "waits"),
        (4, "AAA-", 99, "waits"),
        (4, "AAAP", 100, Reason.STUDY_EXPIRED),
        (4, "PPPR", 1, Reason.REJECTED),
        (3, "AAAR", 1, "approved"),
        (3, "AAA-", 1, "approved"),
        (3, "AAAc", 1, "waits"),
        (3, "AAAP", 1, "waits"),
        (3, "AAAP", 100, "approved"),
        (3, "AAP-", 100, Reason.STUDY_EXPIRED),
        (3, "AARR", 1, Reason.REJECTED),
    ],
)
def test_verdicts_decide_study(tmp_path, min_clients, site_states, now, expected):
    """A site has a verdict (A, P, R), or none while it is connected (c) or absent (-)."""
    store = MemoryStore()
    _, studies = start_server(store)
    study = parse_study(tmp_path, COLUMNS + TIMEOUT + f"min_clients = {min_clients}").study
    study_id = submit_study(studies, study)
    states = dict(zip(MEMBERS.clients, site_states, strict=True))
    for client, state in states.items():
        if state in VERDICTS:
            studies.record_verdict(study_id, client, VERDICTS[state])

    jobs, studies = start_server(store)
    connected = [client for client, state in states.items() if state == "c"]
    waits = studies.apply_verdicts(study_id, connected, now)
    record = studies.records[study_id]
    assert ("waits" if waits else record.code or "approved") == expected
    assert record.is_approved == (expected == "approved") and not jobs.jobs


def test_deadline_starts_at_approval_and_crash_starts_no_second_job(tmp_path):
    store = MemoryStore()
    _, studies = start_server(store)
    study = parse_study(tmp_path, COLUMNS + DESCRIBE_STEP + CLUSTERING_STEP).study
    study_id = submit_study(studies, study)
    for client in MEMBERS.clients:
        studies.record_verdict(study_id, client, VERDICTS["A"])
    assert not studies.apply_verdicts(study_id, (), now=5000)

    record_before = store.get(f"study/{study_id}")
    studies.start_step(study_id, PreparedStep(study.steps[0].job), now=5000)
    store.commit({f"study/{study_id}": record_before})  # A crash between the two commits.
    jobs, studies = start_server(store)
    studies.start_step(study_id, PreparedStep(study.steps[0].job), now=6000)
    (job,) = jobs.jobs.values()
    assert (job.current.opened, studies.records[study_id].job_ids) == (5000, (job.id,))


def test_waiting_study_is_shared_only_by_its_analyst(tmp_path):
    _, studies = start_server(MemoryStore())
    study = parse_study(tmp_path, COLUMNS + CLUSTERING_STEP).study
    study_id = submit_study(studies, study)
    assert submit_study(studies, study) == study_id
    assert submit_study(studies, study, analyst="analyst-2") != study_id
    assert submit_study(studies, study, again=True) != study_id
    with pytest.raises(Refusal) as caught:
        submit_study(studies, study, analyst="analyst-2", request_id=study_id)
    assert caught.value.code is Reason.CONFLICT


def test_removed_client_ends_waiting_study(tmp_path):
    store = MemoryStore()
    study_id = submit_study(start_server(store)[1], parse_study(tmp_path, COLUMNS).study)
    cards = tuple(card for card in MEMBERS.federation.members if card.name != "site-4")
    _, studies = start_server(store, MEMBERS.federation.but(members=cards))
    assert not studies.apply_verdicts(study_id, (), now=1)
    record = studies.records[study_id]
    assert (record.state, record.code) == (JobState.FAILED, Reason.MEMBER_REMOVED)


def test_waiting_studies_are_limited(tmp_path):
    _, studies = start_server(MemoryStore())
    study = parse_study(tmp_path, COLUMNS).study
    for _ in range(MAX_WAITING_STUDIES):
        submit_study(studies, study, again=True)
    with pytest.raises(InputError, match="limit"):
        submit_study(studies, study, again=True)
