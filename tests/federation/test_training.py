"""The training service, with real processes."""

import asyncio

import numpy as np
import psutil
import pytest

from efdpc import load_weights
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings
from support import pooled_trainer
from support.tables import blobs
from support.training import best_of_curved, bowls_job, train


def begin(federation, job):
    async def ignore(status):
        pass

    async def follow(analyst):
        job_id, _ = await analyst.submit(job.but(clients=tuple(federation.sites)), again=True)
        status = await analyst.follow(job_id, ignore)
        result = await analyst.result(job_id)
        return status, Findings.parse(result.findings, ""), result.figures

    return federation.ask(follow)


def test_scaffold_through_restarts_of_every_role_ends_as_if_undisturbed(federation):
    job = bowls_job(True, count=3, algorithm="scaffold", learning_rate=0.1, rounds=40, name="bowls")
    since = len(federation.log)
    running = begin(federation, job)
    for victim, index in [("site-2", 3), ("server", 9), ("shuffler-1", 15)]:
        federation.wait("site-2", "submitted", since, index=index)
        federation.kill(victim)
        federation.revive()
    status, findings, figures = running.result()
    assert (status.state, figures.rounds) == ("finished", 41)
    undisturbed = train(job).findings
    assert [s.weights.tolist() for s in findings.scores] == [
        s.weights.tolist() for s in undisturbed.scores
    ]
    assert findings.good.weights == pytest.approx(best_of_curved(3), abs=1e-6)
    assert "server" not in {link.receiver for link in figures.links if link.sender == "site-1"}
    federation.wait("site-1", "job ended", since, job=status.id)
    (kept,) = load_weights(federation.folder / "site-1" / "results" / "bowls" / "model.json")
    assert np.array_equal(kept, findings.good.weights)


def test_the_shares_of_every_round_are_erased_and_not_only_those_of_the_last(federation):
    since = len(federation.log)
    job = bowls_job(True, count=3, learning_rate=0.1, rounds=5, name="erased")
    status, _, figures = begin(federation, job).result()
    for shuffler in federation.members.shufflers:
        for index in range(1, figures.rounds + 1):
            federation.wait(shuffler, "round released", since, job=status.id, index=index)


def test_a_job_file_trains_and_a_diverging_one_leaves_that_model_in_place(federation, tmp_path):
    text = 'task = "fedavg"\nmodel = "linear"\nfeatures = ["x"]\ntarget = "y"\n'
    text += f"clients = {federation.sites}\n"
    (job := tmp_path / "line.toml").write_text(text + "rounds = 5")
    assert "after round" in federation.efdpc("submit", job, "--out", tmp_path / "out")
    good = (tmp_path / "out" / "model.json").read_bytes()
    rows = np.concatenate([blobs(150, seed)[0] for seed in range(3)])
    slope = load_weights(tmp_path / "out" / "model.json")[0].item()
    assert slope == pytest.approx(np.corrcoef(rows.T)[0, 1], abs=0.05)

    job.write_text(text + "learning_rate = 2.5\nlocal_steps = 1")
    shown = federation.efdpc("submit", job, "--out", tmp_path / "out", expect=1)
    assert "diverg" in shown and "last good model" in shown
    assert (tmp_path / "out" / "model.json").read_bytes() == good


def test_a_trainers_workers_neither_stop_their_client_nor_keep_it_from_starting_again(federation):
    trainer = ["--trainer", f"{pooled_trainer.__file__}:Pooled"]
    since, workers = len(federation.log), []
    job = FedAvgJob(
        task="fedavg",
        name="pooled",
        model="custom",
        shapes=[[1]],
        rounds=2,
        clients=federation.sites,
    )

    async def train(analyst):
        job_id, _ = await analyst.submit(job)
        return await analyst.follow(job_id, lambda status: asyncio.sleep(0))

    for site in federation.sites:
        federation.kill(site)
        federation.launch(site, [*federation.command(site), *trainer])
    try:
        assert federation.ask(train).result().state == "finished"
        assert not [event for event in federation.log[since:] if event["event"] == "stopped"]
    finally:
        for site in federation.sites:
            workers += psutil.Process(federation.processes[site].pid).children()
        for worker in workers:
            worker.suspend()  # So they outlive their client, as busy ones would.
        for site in federation.sites:
            federation.processes.pop(site).kill()
        try:
            federation.revive()
        finally:
            for worker in workers:
                worker.kill()
