"""Expands a scenario into trials, checks them before any process starts, and orders them.

Each combination of an experiment's swept values is a `Point`, and each repeat of a point is a
`Trial`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, permutations, product
from math import prod
from random import Random
from typing import Any

from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import Route
from efdpc_common.storage.documents import Document
from efdpc_lab.netlab.scenario import (
    Connections,
    Experiment,
    Fault,
    LinkRule,
    Scale,
    Scenario,
    Task,
    refers_to,
)
from efdpc_lab.netlab.shapes import PRESETS, Preset, Shape

#: Lists multiply, so a few short ones can ask for days of trials. This catches that mistake.
MAX_TRIALS = 2_000
_SHAPE_FIELDS = ("rtt_ms", "jitter_ms", "mbit_s")


class Point(Document):
    """One value of each setting that can be swept. `Sweep` describes the settings.

    These fields are also columns of `results.csv`, in this order.
    """

    task: Task
    network: Preset
    rtt_ms: float
    jitter_ms: float
    #: None means no limit.
    mbit_s: float | None
    connections: Connections
    route: Route
    clients: int
    shufflers: int
    #: This is None for FedAvg and for noisy jobs, in which no site sends peaks.
    peaks: int | None
    #: None means that each client uses all of its rows.
    rows: int | None
    scale: Scale
    rounds: int
    dropouts: int


@dataclass(frozen=True)
class Trial:
    """One job to run and measure."""

    #: Trials are numbered from 1 through the whole scenario, but do not run in that order.
    number: int
    experiment: Experiment
    point: Point
    #: Which repeat of its point this is, counting from 1.
    repeat: int
    #: The scenario's seed.
    seed: int

    @property
    def min_clients(self) -> int:
        return self.experiment.min_clients or self.point.clients - self.point.dropouts

    @property
    def faults(self) -> tuple[Fault, ...]:
        """The experiment's faults, and one more for the clients that drop out."""
        if not self.point.dropouts:
            return self.experiment.fault
        # The order does not depend on the number of dropouts. So within one repeat, a point with
        # more dropouts loses the same clients as a point with fewer, and then some others.
        clients = _numbered("site", self.point.clients)
        Random(f"{self.seed}/{self.repeat}").shuffle(clients)
        dropouts = Fault(kind="vanish", members=tuple(clients[: self.point.dropouts]))
        return (*self.experiment.fault, dropouts)

    def shape(self, sender: str, receiver: str) -> Shape:
        """Return the shape of one direction: the point's, as the link rules change it in turn."""
        shape = Shape(self.point.rtt_ms, self.point.jitter_ms, self.point.mbit_s)
        for rule in self.experiment.link:
            if not rule.covers(sender, receiver):
                continue
            if rule.network:
                shape = PRESETS[rule.network]
            for name in _SHAPE_FIELDS:
                value = getattr(rule, name)
                if value is not None:
                    shape = replace(shape, **{name: value})
        return shape


def plan_trials(scenario: Scenario, clients: int, scale: Scale) -> list[Trial]:
    """List every trial. `clients` and `scale` are for the experiments that do not set their own."""
    _check_count(scenario)
    trials: list[Trial] = []
    for experiment in scenario.experiments:
        # Points that differ only in a setting that their task ignores are equal, and run once.
        points = list(dict.fromkeys(_points(experiment, clients, scale)))
        _check_points(experiment, points)
        for repeat in range(1, experiment.repeats + 1):
            for point in points:
                trials.append(Trial(len(trials) + 1, experiment, point, repeat, scenario.seed))
    return trials


def running_order(trials: Iterable[Trial]) -> dict[tuple[int, int], list[Trial]]:
    """Group the trials by their numbers of clients and shufflers, since each size needs a start.

    Each repeat takes its points in a random order, so that a burst of other work slows only some
    of a point's repeats, and a load that rises does not pass for a slope.
    """
    by_size: dict[tuple[int, int], list[Trial]] = {}
    for _, one_repeat in groupby(trials, key=lambda trial: (trial.experiment.name, trial.repeat)):
        for trial in sorted(one_repeat, key=_random_rank):
            size = (trial.point.clients, trial.point.shufflers)
            by_size.setdefault(size, []).append(trial)
    return by_size


def _random_rank(trial: Trial) -> float:
    return Random(f"{trial.seed}/{trial.number}").random()


def _values_by_setting(experiment: Experiment) -> dict[str, tuple[Any, ...]]:
    """Return the values to combine. A setting that was left open has the one value None."""
    return {name: getattr(experiment, name) or (None,) for name in Point.model_fields}


def _points(experiment: Experiment, clients: int, scale: Scale) -> Iterator[Point]:
    values_by_setting = _values_by_setting(experiment)
    for combination in product(*values_by_setting.values()):
        settings = dict(zip(values_by_setting, combination, strict=True))

        preset = PRESETS[settings["network"]]
        defaults = {name: getattr(preset, name) for name in _SHAPE_FIELDS}
        defaults |= {"clients": clients, "scale": scale}
        for name, default in defaults.items():
            if settings[name] is None:
                settings[name] = default

        if settings["task"] != "clustering":
            # A sum round has no lanes: each shuffler answers the server directly.
            settings |= {"route": "direct", "peaks": None}
        if settings["task"] != "fedavg":
            settings["rounds"] = 1
        yield Point.checked(**settings)


def _check_count(scenario: Scenario) -> None:
    """Count the trials without making them, since there may be far too many to make."""
    count = 0
    for experiment in scenario.experiments:
        points = prod(len(values) for values in _values_by_setting(experiment).values())
        count += points * experiment.repeats
    if count > MAX_TRIALS:
        raise InputError(
            "too_many_trials",
            t"The scenario makes {count:,} trials; the limit is {MAX_TRIALS:,}.\n"
            t"Every combination of its lists is run: shorten them, or lower repeats.",
        )


def _check_points(experiment: Experiment, points: list[Point]) -> None:
    """Check that the dropouts, link rules and faults fit every size of federation."""
    where = f'experiment "{experiment.name}"'
    sizes = dict.fromkeys((point.clients, point.shufflers, point.dropouts) for point in points)
    for clients, shufflers, dropouts in sizes:
        if dropouts >= clients:
            raise InputError(
                "too_many_dropouts",
                t"{where}: dropouts = {dropouts} leaves none of {clients} clients.\n"
                t"Lower dropouts, or raise clients.",
            )
        for rule in experiment.link + experiment.fault:
            _check_rule(where, rule, clients, shufflers)


def _check_rule(where: str, rule: LinkRule | Fault, clients: int, shufflers: int) -> None:
    """Refuse a link rule or a fault that names a missing member, or that would do nothing."""
    parties: tuple[str, ...]
    if isinstance(rule, LinkRule):
        what, parties = "link", rule.between
    else:
        what, parties = "fault", rule.members + (rule.others or ())
    members = ["server", *_numbered("shuffler", shufflers), *_numbered("site", clients)]
    for party in parties:
        if not any(refers_to(party, member) for member in members):
            raise InputError(
                "unknown_party",
                t'{where}: a {what} names "{party}", but there are {clients} clients '
                t"and {shufflers} shufflers, numbered from 1.",
            )
    if not any(
        _have_link(sender, receiver, shufflers) and rule.covers(sender, receiver)
        for sender, receiver in permutations(members, 2)
    ):
        raise InputError(
            "no_matching_link",
            t"{where}: the {what} for {' and '.join(parties)} covers no link.\n"
            t"Clients have none to each other, and shufflers only to their neighbours.",
        )


def _have_link(one: str, other: str, shufflers: int) -> bool:
    """Tell whether `Network.open_links` will join two members."""
    if refers_to("shufflers", one) and refers_to("shufflers", other):
        gap = abs(int(one.removeprefix("shuffler-")) - int(other.removeprefix("shuffler-")))
        return gap in (1, shufflers - 1)  # In a ring, the last is next to the first.
    return not (refers_to("clients", one) and refers_to("clients", other))


def _numbered(prefix: str, count: int) -> list[str]:
    """Name members as a scenario does, with no leading zeros."""
    return [f"{prefix}-{number}" for number in range(1, count + 1)]
