"""Noisy rounds on real processes, with members that cheat, lose their journals or are killed."""

import json
import secrets
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from efdpc import Consortium, Declined
from efdpc_client.rounds.submission import make_submission
from efdpc_common.protocol.noise import largest_cost
from efdpc_common.protocol.rounds import NoisyForm
from efdpc_common.protocol.shares import Modulus, add
from efdpc_common.rpc.messages import round_message
from efdpc_common.tasks.description.findings import Description
from efdpc_common.tasks.description.job import DescribeJob
from efdpc_proto.v1 import shuffler_pb2 as pb
from efdpc_proto.v1.shuffler_pb2_grpc import ShufflerServiceStub
from support.commands import efdpc_here
from support.consortium import consortium
from support.rogue import Rogue
from support.tables import blobs, clusters_in, write_csv

POLICY = 'tasks = ["describe", "clustering", "profile"]\nepsilon = 30'
FORM = NoisyForm(words=2000, sensitivity=1000, rho=0.5)  # so sigma is 1000
BOUNDS = {"*": (-5, 20)}
ROWS = 1500


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    with consortium(tmp_path_factory.mktemp("noise"), policy=POLICY) as made:
        for seed, site in enumerate(made.sites):
            write_csv(made.data(site) / "rows.csv", blobs(ROWS, seed)[0])
        yield made


@pytest.fixture
def members(standing):
    standing.revive()
    return standing


def ledger(members, site="site-1"):
    lines = efdpc_here("ledger", "--json", "--home", members.folder / site).splitlines()
    return [json.loads(line) for line in lines]


class CheatingServer:
    """Has the server's keys, and those of three clients whose vectors are all 7."""

    def __init__(self, members, form=FORM, min_clients=3):
        self.members = members.members
        self.cohort = self.members.clients[:3]
        round = self.members.round(FORM, min_clients=min_clients)
        self.round = round.but(id=secrets.token_hex(16), deadline=60.0, form=form)

    def call(self, caller, shuffler, act):
        with Rogue(self.members, caller).channel(shuffler) as channel:
            return act(ShufflerServiceStub(channel))

    def open(self, shuffler):
        request = pb.OpenRoundRequest(round=round_message(self.round))
        self.call("server", shuffler, lambda stub: next(stub.OpenRound(request, timeout=60)))

    def submit_all(self):
        self.sent = {}
        for shuffler in self.members.shufflers:
            self.open(shuffler)
        vector = np.full(self.round.form.words, 7, "<i8").tobytes()
        request = pb.GetNonceRequest(round_hash=self.round.hash)
        for client in self.cohort:
            parts = make_submission(self.members.federation, self.round, client, [vector])
            for shuffler, part in parts.items():
                reply = self.call(client, shuffler, lambda stub: stub.GetNonce(request, timeout=60))
                self.sent[client, shuffler] = reply.nonce + part
                self.resend(client, shuffler)

    def resend(self, client, shuffler):
        Rogue(self.members, client).send(shuffler, self.round, self.sent[client, shuffler])

    def total(self, shuffler, cohort=None):
        request = pb.TotalRequest(round_hash=self.round.hash, cohort=cohort or self.cohort)

        def fetch(stub):
            return b"".join(reply.piece.data for reply in stub.Total(request, timeout=60))

        return self.call("server", shuffler, fetch)

    def close(self, shuffler):
        request = pb.CloseRoundRequest(round_hash=self.round.hash)
        self.call("server", shuffler, lambda stub: stub.CloseRound(request, timeout=60))


def refusal(act, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        act(*arguments)
    return caught.value.details()


def test_each_shuffler_adds_a_whole_dose_once_however_it_is_asked(members):
    server, since = CheatingServer(members), len(members.log)
    server.submit_all()
    with ThreadPoolExecutor(6) as threads:
        (first,) = set(threads.map(server.total, ["shuffler-1"] * 6))
    members.kill("shuffler-1")
    members.revive()
    server.resend("site-1", "shuffler-1")
    assert server.total("shuffler-1") == first
    assert "frozen on" in refusal(server.total, "shuffler-1", server.cohort[:1])

    totals = [first, server.total("shuffler-2"), server.total("shuffler-3")]
    noise = np.frombuffer(add(totals, Modulus.WORDS), "<i8") - 3 * 7
    # These limits are over six standard errors wide. Two doses would give 0.82.
    assert noise.std() / (1000 * 3**0.5) == pytest.approx(1, abs=0.1) and abs(noise.mean()) < 250
    assert len(members.events("shuffler-1", "noise added", since)) == 1

    server.close("shuffler-1")
    assert "the round is over" in refusal(server.open, "shuffler-1")
    assert "the round is over" in refusal(server.total, "shuffler-1")


@pytest.mark.parametrize("rho", [1e12, 1e-40, 0.0, float("nan")])
def test_a_shuffler_refuses_noise_that_is_tiny_or_huge(members, rho):
    assert "not valid" in refusal(CheatingServer(members, FORM.but(rho=rho)).open, "shuffler-1")


def test_a_cohort_of_one_is_refused(members):
    assert "lowest is 3" in refusal(CheatingServer(members, min_clients=1).open, "shuffler-1")
    server = CheatingServer(members)
    server.submit_all()
    assert "below min_clients" in refusal(server.total, "shuffler-1", server.cohort[:1])


def test_a_shuffler_that_lost_its_journal_does_not_noise_the_same_shares_again(members):
    server = CheatingServer(members)
    server.submit_all()
    server.total("shuffler-1")
    members.kill("shuffler-1")
    shutil.rmtree(members.folder / "shuffler-1" / "journal")
    members.revive()
    server.open("shuffler-1")
    assert "lost its record" in refusal(server.resend, "site-1", "shuffler-1")
    assert "no submission" in refusal(server.total, "shuffler-1")


def while_submitting(members, since):
    members.wait("shuffler-1", "submission stored", since)


def while_adding_noise(members, since):
    members.wait("shuffler-1", "round frozen", since)


def between_rounds(members, since):
    members.wait("server", "round released", since)


@pytest.mark.parametrize("victim", ["server", "shuffler-1", "site-1"])
@pytest.mark.parametrize("reach", [while_submitting, while_adding_noise, between_rounds])
@pytest.mark.slow
def test_after_a_kill_nothing_is_noised_twice_charged_twice_or_refunded(members, reach, victim):
    name, since = f"job-{len(members.log)}", len(members.log)
    settings = {"features": ("x", "y"), "epsilon": 2, "bounds": BOUNDS, "clients": members.sites}
    job = DescribeJob(task="describe", name=name, deadline=60, **settings)

    async def ignore(status):
        pass

    async def follow(analyst):
        job_id, _ = await analyst.submit(job)
        return await analyst.follow(job_id, ignore), await analyst.result(job_id)

    running = members.ask(follow)
    reach(members, since)
    members.kill(victim)
    members.revive()
    status, result = running.result()
    assert (status.state, status.released) == ("finished", 3), status.reason
    assert Description.parse(result.findings, "findings").rows == pytest.approx(3 * ROWS, abs=200)

    own = [entry for entry in ledger(members) if entry["job_id"] == status.id]
    assert [entry["outcome"] for entry in own] == ["released"] * 3
    assert sum(entry["cost"] for entry in own) == pytest.approx(largest_cost(2, 1e-6))
    for shuffler in members.members.shufflers:
        doses = Counter(one["round"] for one in members.events(shuffler, "noise added", since))
        assert set(doses.values()) == {1}


def test_a_noisy_study_tells_the_analyst_nothing_of_a_bad_table(members, tmp_path):
    sites = Consortium.connect(members.folder / "analyst", members.folder / "federation.json")
    table = members.data("site-2") / "rows.csv"
    clean = table.read_text()
    table.write_text(clean + "abc,1\n")
    (members.data("site-3") / "ragged.csv").write_text("x,y\n1,2\n1,2,3,4\n")
    noisy = {"epsilon": 4, "bounds": BOUNDS, "clients": members.sites}
    try:
        found = sites.cluster(features=["x", "y"], clusters=3, **noisy)
        costs = [entry.get("cost") for entry in ledger(members)]
        published = sites.publish(sites.recluster(found, clusters=2))
        profile = sites.profile(found, **noisy)
    finally:
        table.write_text(clean)
        (members.data("site-3") / "ragged.csv").unlink()
    assert published["labelled"] == [True] * 3 and "site-" not in " ".join(found.notes)
    assert [entry.get("cost") for entry in ledger(members)][
        len(costs)
    ] is None  # publishing is free
    assert sum(profile.table["count"]) == pytest.approx(2 * 3 * ROWS, rel=0.05)
    assert len(set(clusters_in(members.folder / "site-1/results/clustering/labels/rows.csv"))) == 2
    despite_a_bad_cell = clusters_in(members.folder / "site-2/results/clustering/labels/rows.csv")
    assert len(despite_a_bad_cell) == ROWS + 1 and max(despite_a_bad_cell) == 1

    with pytest.raises(Declined, match="only noisy"):
        sites.describe(features=["x"], clients=members.sites)
    with pytest.raises(Declined, match="has room for a job of epsilon") as raised:
        sites.describe(features=["x"], **noisy | {"epsilon": 30})
    assert set(raised.value.sites.values()) == {"budget"}

    (tmp_path / "job.toml").write_text(
        'features = ["x", "y"]\nepsilon = 1\nbounds = { "*" = [0, 5] }'
    )
    preview = ["client", members.data("site-1"), "--preview", tmp_path / "job.toml"]
    said = members.efdpc(*preview, member="site-1")
    assert "cells clipped to their bounds" in said and "is spent, of a budget of 30" in said
    assert "has room for" in efdpc_here("ledger", "--home", members.folder / "site-1")
