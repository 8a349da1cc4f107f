"""Jobs are submitted before any client has started, so that each site hears of them at once."""

import numpy as np

from efdpc_common.reasons import Reason
from efdpc_common.tasks.training.job import FedAvgJob
from support.commands import efdpc_here
from support.consortium import consortium
from support.rogue import Rogue
from support.tables import write_csv


async def ignore(status):
    pass


def test_of_two_jobs_that_could_be_subtracted_the_first_finishes_and_the_second_fails(tmp_path):
    with consortium(tmp_path, policy="", approval="manual") as federation:
        three, four = tuple(federation.sites), federation.members.clients
        for seed, site in enumerate(four):
            rows = np.random.default_rng(seed).uniform(size=(300, 2))
            rows[17, 1] = 4321 if seed == 0 else 0.5
            lines = [[*row, n % 2] for n, row in enumerate(rows.tolist())]
            write_csv(federation.data(site) / "rows.csv", lines, ("x", "w", "kind"))
        softmax = {"model": "softmax", "features": ("x", "w"), "classes": ("0", "1"), "rounds": 2}
        training = FedAvgJob(task="fedavg", name="training", target="kind", **softmax)
        clustering = federation.job(features=("x", "w"), clients=three)
        pairs = [
            (clustering, training, Reason.OTHER_CLIENTS),
            (training, training.but(clients=three), Reason.OTHER_CLIENTS),
            (clustering.but(scale="none"), clustering, None),
        ]
        federation.running = ["server", *federation.members.shufflers]
        federation.revive()
        for number, (first, second, code) in enumerate(pairs):
            if number:  # new rows under a new name, of which the sites have released nothing
                for seed, site in enumerate(four):
                    federation.kill(site)
                    (old,) = federation.data(site).iterdir()
                    rows = np.random.default_rng([number, seed]).uniform(size=(300, 2))
                    lines = [[*row, n % 2] for n, row in enumerate(rows.tolist())]
                    write_csv(old.with_stem(f"rows-{number}"), lines, ("x", "w", "kind"))
                    old.unlink()
            ids = [
                federation.ask(lambda analyst, job=job: analyst.submit(job, again=True)).result()[0]
                for job in (first, second)
            ]
            for site in four:  # Each operator approves while the client is stopped.
                federation.launch(site)
                for job_id, job in zip(ids, (first, second), strict=True):
                    if site in job.invited(four):
                        federation.wait("server", "verdict stored", study=job_id, client=site)
                federation.kill(site)
                for job_id, job in zip(ids, (first, second), strict=True):
                    if site in job.invited(four):
                        efdpc_here("approve", job_id, "--home", tmp_path / site)
            for job_id, job in zip(ids, (first, second), strict=True):
                # Both jobs must be running, in this order, when the clients start.
                federation.wait("server", "study awaits approval", study=job_id)
                for site in job.invited(four):
                    Rogue(federation.members, site).approve_study(job_id)
                federation.wait("server", "job submitted", job=job_id)
            for site in four:
                federation.launch(site)
            won, lost = (
                federation.ask(lambda analyst, id=id: analyst.follow(id, ignore)).result()
                for id in ids
            )
            assert (won.state, won.code) == ("finished", None), won.reason
            assert (lost.state, lost.released, lost.code) == ("failed", 0, Reason.TOO_FEW_CLIENTS)
            rivalry = {Reason.ROWS_IN_USE, Reason.ROWS_ALREADY_RELEASED}
            codes = set(lost.client_codes.values())
            assert codes and codes <= ({code} if code else rivalry)
