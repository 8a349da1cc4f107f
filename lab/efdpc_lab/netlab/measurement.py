"""Turns what was observed during one trial into its lines of `results.csv` and `links.csv`."""

import os
from collections import Counter
from dataclasses import dataclass

from efdpc.analyst import JobStatus
from efdpc_common.protocol.rounds import JobState
from efdpc_lab.netlab.results import Measurement, Traffic
from efdpc_lab.netlab.timeline import Event, Span
from efdpc_lab.netlab.trials import Trial


@dataclass(frozen=True)
class JobRun:
    """What the runner observed while one job ran."""

    #: The job's last status.
    status: JobStatus
    #: The time from submitting the job until it failed, or until the clients had used its result.
    seconds: float
    #: How many bytes the proxies delivered, by sender and receiver.
    delivered: Counter[tuple[str, str]]
    #: The most seconds by which a proxy was late.
    lag: float
    #: What the members logged about the job within that time.
    events: list[Event]
    timeline: list[Span]


def summarise(trial: Trial, run: JobRun, scores: dict[str, float]) -> Measurement:
    """Make the trial's line of `results.csv`. `scores` has the columns on the model's quality."""
    load_in_last_minute, _, _ = os.getloadavg()
    return Measurement.checked(
        trial=trial.number,
        experiment=trial.experiment.name,
        repeat=trial.repeat,
        **dict(trial.point),
        outcome="finished" if run.status.state is JobState.FINISHED else "failed",
        seconds=round(run.seconds, 3),
        **_server_phases(run),
        released=run.status.released,
        cohort=_smallest_cohort(run),
        wire_bytes=run.delivered.total(),
        upload_bytes=_largest_upload(run),
        payload_bytes=_largest_payload(run),
        **scores,
        lag_ms=round(run.lag * 1000, 1),
        load_average=round(load_in_last_minute, 1),
        reason=run.status.reason,
    )


def traffic_of(trial: Trial, run: JobRun) -> list[Traffic]:
    """Make the trial's lines of `links.csv`."""
    return [
        Traffic(trial=trial.number, sender=sender, receiver=receiver, bytes=size)
        for (sender, receiver), size in sorted(run.delivered.items())
    ]


def _server_phases(run: JobRun) -> dict[str, float]:
    """Return the seconds that the server spent in each phase over all rounds, by column name."""
    # A span with no round is a fault, and not a phase.
    spans = [span for span in run.timeline if span.member == "server" and span.round]
    seconds = {
        phase: sum(span.end - span.start for span in spans if span.phase == phase)
        for phase in ("collecting", "shuffling", "computing")
    }
    end_of_last_round = max((span.end for span in spans), default=0)
    seconds["closing"] = run.seconds - end_of_last_round
    return {f"{phase}_seconds": round(max(total, 0), 3) for phase, total in seconds.items()}


def _smallest_cohort(run: JobRun) -> int:
    cohorts: list[int] = [
        event.fields["cohort"]
        for event in run.events
        if event.member == "server" and event.name == "round released"
    ]
    return min(cohorts, default=0)


def _largest_upload(run: JobRun) -> int:
    """Return the most bytes that one client sent, as the proxies counted them."""
    uploads: Counter[str] = Counter()
    for (sender, _), size in run.delivered.items():
        if sender.startswith("site-"):
            uploads[sender] += size
    return max(uploads.values(), default=0)


def _largest_payload(run: JobRun) -> int:
    """Return the most bytes of shares that one client submitted, as its own log counted them."""
    payloads: Counter[str] = Counter()
    for event in run.events:
        if event.name == "submitted":
            payloads[event.member] += event.fields["bytes"]
    return max(payloads.values(), default=0)
