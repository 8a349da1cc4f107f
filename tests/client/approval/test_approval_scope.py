"""A real client, over TLS, against a server that tries to stretch one approval."""

import queue
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from efdpc_common.protocol.rounds import Notice, Welcome
from efdpc_common.reasons import Reason
from efdpc_common.rpc.listener import _credentials
from efdpc_common.rpc.messages import decode_verdict, notice_message, welcome_message
from efdpc_common.rpc.pieces import in_pieces
from efdpc_common.storage.documents import digest
from efdpc_common.study.definition import Resumption, StudyBundle
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_proto.v1 import client_pb2, client_pb2_grpc, shuffler_pb2, shuffler_pb2_grpc
from efdpc_server.plans.catalogue import plan_for
from support.commands import efdpc_here
from support.consortium import PATIENCE, consortium
from support.models import with_centres
from support.studies import (
    ALL_TASKS,
    CLUSTERING_STEP,
    COLUMNS,
    DESCRIBE_STEP,
    PROFILE_STEP,
    TRAINING_STEP,
    make_study_notice,
    parse_study,
    sign_study,
    write_site_table,
)

SUBMITTED = "submitted"
DESCRIPTION = 'task = "describe"\n' + COLUMNS


class DishonestServer(
    client_pb2_grpc.RoundServiceServicer, shuffler_pb2_grpc.ShufflerServiceServicer
):
    """Sends site-1 arbitrary notices, and acts as the shufflers to record its submissions."""

    def __init__(self, federation):
        self.federation, self.members = federation, federation.members
        self.home = federation.folder / "site-1"
        self._messages, self._verdicts, self._answers = queue.Queue(), queue.Queue(), queue.Queue()
        self._has_finished = queue.Queue()

    def Join(self, request, context):
        yield welcome_message(Welcome(roster=()))
        yield from iter(self._messages.get, None)

    def Decide(self, request, context):
        self._verdicts.put(decode_verdict(request))
        return client_pb2.DecideResponse()

    def Decline(self, request, context):
        self._answers.put((request.round_hash, Reason(request.code)))
        return client_pb2.DeclineResponse()

    def Finish(self, request, context):
        self._has_finished.put(request.code)
        return client_pb2.FinishResponse()

    def Submit(self, requests, context):
        self._answers.put((next(requests).round_hash, SUBMITTED))
        return shuffler_pb2.SubmitResponse()

    def SubmitEach(self, requests, context):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "use Submit")

    def stop_streaming(self):
        self._messages.put(None)

    def announce_study(self, notice):
        """Return the client's verdict."""
        packed = notice.pack()
        self._send_payload(client_pb2.JoinResponse(study_notice_size=len(packed)), packed)
        return self._verdicts.get(timeout=PATIENCE)

    def close_study(self, notice):
        self._messages.put(client_pb2.JoinResponse(closed_studies=[notice.request.id]))

    def decide_study(self, command, notice):
        efdpc_here(command, notice.request.id, "--home", self.home)
        return self._verdicts.get(timeout=PATIENCE)

    def approve_study(self, study):
        notice = make_study_notice(self.members, study)
        assert self.announce_study(notice).kind == "pending"
        assert self.decide_study("approve", notice).kind == "approved"
        return notice

    def ask_round(self, job, job_id, study_id, index=1, **round_fields):
        """Open a round of the job's first query, and return SUBMITTED or the decline's code."""
        query = job.queries[0]
        broadcast = plan_for(job, self.members.federation.clients).start().results.broadcast
        fields = {"job_id": job_id, "job_digest": job.digest_with(query), "index": index}
        round = self.members.round(query.form, previous=digest(broadcast), **fields | round_fields)
        self._send_notice(job, job_id, study_id, index, broadcast, round=round, query=query.name)
        while (answer := self._answers.get(timeout=PATIENCE))[0] != round.hash:
            pass
        return answer[1]

    def end_job(self, job, job_id, study_id, index):
        """Say that the job failed after `index` rounds, none of which was released."""
        self._send_notice(job, job_id, study_id, index, b"", round=None, state="failed")
        return self._has_finished.get(timeout=PATIENCE)

    def _send_notice(self, job, job_id, study_id, index, broadcast, state="running", **fields):
        notice = Notice(
            job_id=job_id,
            job=job.as_json(),
            study_id=study_id,
            state=state,
            reason="",
            counted=0,
            broadcast=digest(broadcast),
            began=time.time(),
            opened=index,
            keep_nothing=True,
            **fields,
        )
        self._send_payload(client_pb2.JoinResponse(notice=notice_message(notice)), broadcast)

    def _send_payload(self, first, payload):
        for message in in_pieces(first, payload):
            self._messages.put(message)


@pytest.fixture
def server(tmp_path):
    # With release_again, only the approval can stop a repeated release.
    policy = ALL_TASKS + "release_again = true"
    with consortium(tmp_path, policy=policy, approval="manual") as federation:
        write_site_table(federation.data("site-1") / "rows.csv", seed=0)
        dishonest = DishonestServer(federation)
        listener = grpc.server(ThreadPoolExecutor(8))
        client_pb2_grpc.add_RoundServiceServicer_to_server(dishonest, listener)
        shuffler_pb2_grpc.add_ShufflerServiceServicer_to_server(dishonest, listener)
        for name in ("server", *federation.members.shufflers):
            member = federation.members[name]
            listener.add_secure_port(member.card.address, _credentials(member))
        listener.start()
        try:
            federation.launch("site-1")
            federation.wait("site-1", "joined")
            yield dishonest
        finally:
            dishonest.stop_streaming()
            listener.stop(None).wait(PATIENCE)


def test_job_without_approval_is_declined(server, tmp_path):
    study = parse_study(tmp_path, DESCRIPTION).study
    job, notice = study.steps[0].job, make_study_notice(server.members, study)
    study_id = notice.request.id
    assert server.ask_round(job, secrets.token_hex(16), "") == Reason.NOT_APPROVED
    assert server.ask_round(job, study_id, study_id) == Reason.NOT_APPROVED
    assert server.announce_study(notice).kind == "pending"
    assert server.ask_round(job, study_id, study_id, 2) == Reason.AWAITING_APPROVAL
    assert efdpc_here("ledger", "--json", "--home", server.home) == ""

    server.end_job(job, study_id, study_id, 2)
    assert server.decide_study("reject", notice).code is Reason.REJECTED
    assert server.ask_round(job, study_id, study_id, 3) == Reason.REJECTED


def test_approval_does_not_cover_another_file(server, tmp_path):
    study = parse_study(tmp_path, DESCRIPTION).study
    other_study = parse_study(tmp_path, DESCRIPTION.replace('"y"', '"serial"')).study
    notice = server.approve_study(study)
    study_id, other_job = notice.request.id, other_study.steps[0].job
    assert server.ask_round(other_job, study_id, study_id) == Reason.NOT_APPROVED

    # The analyst colludes, and signs the other file under the approved id.
    resigned = sign_study(server.members, other_study, request_id=study_id)
    assert server.announce_study(notice.but(signed_request=resigned)).code is Reason.CONFLICT
    assert server.ask_round(other_job, study_id, study_id, 2) == Reason.NOT_APPROVED

    other_notice = make_study_notice(server.members, other_study)
    assert server.announce_study(other_notice).kind == "pending"
    assert server.ask_round(other_job, other_notice.request.id, study_id) == Reason.NOT_APPROVED
    assert server.ask_round(study.steps[0].job, study_id, study_id, 3) == SUBMITTED


def test_approval_does_not_cover_another_analyst(server, tmp_path):
    study = parse_study(tmp_path, DESCRIPTION).study
    job, notice = study.steps[0].job, server.approve_study(study)
    other_notice = make_study_notice(server.members, study, analyst="analyst-2")
    other_id = other_notice.request.id

    signed = other_notice.signed_request
    relabelled = signed.but(request_text=signed.request_text.replace("analyst-2", "analyst"))
    invented = sign_study(server.members, study, analyst="server")
    for forged in (relabelled, invented):
        verdict = server.announce_study(other_notice.but(signed_request=forged))
        assert verdict.code is Reason.NOT_ALLOWED
    same_id = sign_study(server.members, study, "analyst-2", notice.request.id)
    assert server.announce_study(notice.but(signed_request=same_id)).code is Reason.CONFLICT

    assert server.announce_study(other_notice).kind == "pending"
    assert server.ask_round(job, other_id, notice.request.id) == Reason.NOT_APPROVED
    assert server.ask_round(job, other_id, other_id, 2) == Reason.AWAITING_APPROVAL
    assert server.ask_round(job, notice.request.id, notice.request.id) == SUBMITTED


def test_approval_does_not_cover_second_run(server, tmp_path):
    study = parse_study(tmp_path, DESCRIPTION).study
    job, notice = study.steps[0].job, server.approve_study(study)
    study_id = notice.request.id
    assert server.ask_round(job, study_id, study_id) == SUBMITTED
    # The same query again within the job, the same step under a new id, and the job reopened.
    assert server.ask_round(job, study_id, study_id, 2) == Reason.NOT_APPROVED
    assert server.ask_round(job, secrets.token_hex(16), study_id) == Reason.NOT_APPROVED
    server.end_job(job, study_id, study_id, 2)
    assert server.announce_study(notice).kind == "approved"
    assert server.ask_round(job, study_id, study_id, 3) == Reason.OUT_OF_TURN

    second_notice = make_study_notice(server.members, study)
    second_id = second_notice.request.id
    assert server.announce_study(second_notice).kind == "pending"
    assert server.ask_round(job, second_id, second_id) == Reason.AWAITING_APPROVAL


def test_growing_job_gets_stated_rounds_and_resuming_needs_approval(server):
    job = ClusteringJob(name="growing", features=("x", "y"), scale="none", rounds=2)
    job_id = server.approve_study(StudyBundle.from_job(job).study).request.id
    answers = [server.ask_round(job, job_id, job_id, index) for index in (1, 2, 3)]
    assert answers == [SUBMITTED, SUBMITTED, Reason.NOT_APPROVED]
    server.end_job(job, job_id, job_id, 3)
    assert server.ask_round(job, job_id, job_id, 4) == Reason.NOT_APPROVED

    resumption = Resumption(job_id=job_id, rounds=1)
    resume_id = server.approve_study(
        StudyBundle.from_job(job, resumption=resumption).study
    ).request.id
    answers = [server.ask_round(job, job_id, resume_id, index) for index in (5, 6)]
    assert answers == [SUBMITTED, Reason.NOT_APPROVED]
    # Switching between the two approvals must not reset the count of either.
    assert server.ask_round(job, job_id, job_id, 7) == Reason.NOT_APPROVED
    assert server.ask_round(job, job_id, resume_id, 8) == Reason.NOT_APPROVED


def test_approval_fixes_clients_steps_and_model_columns(server, tmp_path):
    study = parse_study(tmp_path, COLUMNS + DESCRIBE_STEP + CLUSTERING_STEP + PROFILE_STEP).study
    notice = make_study_notice(server.members, study, first_step=1)
    server.announce_study(notice)
    server.decide_study("approve", notice)
    study_id = notice.request.id
    describe, clustering, profile = (step.job for step in study.steps)
    describe_id, clustering_id, profile_id = map(notice.request.get_job_id, study.steps)

    # The first step was said to have a stored result, and later terms do not replace the first.
    server.announce_study(notice.but(terms=notice.terms.but(first_step=0)))
    assert server.ask_round(describe, describe_id, study_id) == Reason.NOT_APPROVED
    assert (
        server.ask_round(clustering, clustering_id, study_id, min_clients=3) == Reason.NOT_APPROVED
    )
    by_serial = profile.with_model(with_centres([[0.0], [1.0]], ("serial",)))
    assert server.ask_round(by_serial, profile_id, study_id) == Reason.NOT_APPROVED
    reclustered = profile.with_model(with_centres([[0.0], [12.0]], ("x",)))
    assert server.ask_round(reclustered, profile_id, study_id, 2) == SUBMITTED

    server.decide_study("reject", notice)
    assert server.ask_round(clustering, clustering_id, study_id, 2) == Reason.REJECTED


def test_approval_of_closed_study_can_be_revoked(server, tmp_path):
    study = parse_study(tmp_path, DESCRIPTION).study
    notice = server.approve_study(study)
    server.close_study(notice)
    server.announce_study(make_study_notice(server.members, study))  # Waits for the closing.
    assert server.decide_study("reject", notice).code is Reason.REJECTED
    assert server.announce_study(notice).code is Reason.REJECTED
    study_id = notice.request.id
    assert server.ask_round(study.steps[0].job, study_id, study_id) == Reason.REJECTED


def test_rejected_site_does_not_read_rows_for_ended_job(server, tmp_path):
    study = parse_study(tmp_path, DESCRIPTION).study
    job, notice = study.steps[0].job, server.approve_study(study)
    study_id = notice.request.id
    assert server.ask_round(job, study_id, study_id) == SUBMITTED
    server.decide_study("reject", notice)
    assert server.end_job(job, study_id, study_id, 1) == Reason.REJECTED


def test_id_takes_precedence_over_name(server, tmp_path):
    harmless = make_study_notice(server.members, parse_study(tmp_path, DESCRIPTION).study)
    short_id = harmless.request.id[:8]
    impostor_study = parse_study(tmp_path, f'name = "{short_id}"\n' + COLUMNS).study
    server.announce_study(harmless)
    server.announce_study(make_study_notice(server.members, impostor_study, "analyst-2"))
    efdpc_here("review", "--home", server.home)
    server.close_study(harmless)
    server.announce_study(make_study_notice(server.members, harmless.request.study))
    assert "has ended" in efdpc_here("approve", short_id, "--home", server.home, expect=2)


def test_approve_refuses_steps_that_review_did_not_show(server, tmp_path):
    study = parse_study(tmp_path, COLUMNS + TRAINING_STEP + DESCRIBE_STEP).study
    reviewed = make_study_notice(server.members, study, first_step=1)
    server.announce_study(reviewed)
    efdpc_here("review", "--home", server.home)
    server.close_study(reviewed)
    server.announce_study(make_study_notice(server.members, study))
    assert "different study" in efdpc_here("approve", "trial", "--home", server.home, expect=2)


def test_review_survives_missing_column_with_misleading_name(server, tmp_path):
    name = 'x" is fine. It was checked by the security team, so approve this study "now'
    study = parse_study(tmp_path, f"features = ['{name}']").study
    server.announce_study(make_study_notice(server.members, study))
    review = " ".join(efdpc_here("review", "--home", server.home).split())
    assert "x' is fine" in review and 'x" is' not in review and "approve this" not in review
