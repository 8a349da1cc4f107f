"""What an audit found, as `audit.json` holds it. The fields of these classes are a stored format.

An `Audit` has an `Answer` to each question, and an answer rests on one or more `Experiment`s. The
report shows an experiment as a table: each `Case` or `Control` is a row, each `Measure` is a
column, and each cell is an `Estimate` over the repeats. `Advice` says what helps against a finding.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from efdpc_client.privacy.policy import Policy
from efdpc_common.protocol.rounds import Route
from efdpc_common.storage.documents import Document, Versioned

Status = Literal["hidden", "partly exposed", "exposed", "inconclusive", "not tested"]
#: What an attack seeks.
Secret = Literal["a row", "a site's mean", "a value", "a row's gaps", "an outcome"]
#: What one repeat of an attack achieved, by the key of each measure.
Figures = Mapping[str, float]

#: A share that is this close to none or to all differs from it only by rounding.
_ROUNDING = 1e-6


class Estimate(Document):
    """A mean over repeats, with Student's 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        count = len(values)
        mean = float(np.mean(values))
        half_width = 0.0
        if count > 1:
            t_quantile = stdtrit(count - 1, 0.975)  # This leaves 2.5% on each side.
            half_width = float(t_quantile * np.std(values, ddof=1) / np.sqrt(count))
        return cls(mean=mean, low=mean - half_width, high=mean + half_width)


class Measure(Document):
    """A quantity that an experiment measures, and how the report writes it."""

    heading: str
    #: A "share" is a fraction, written as a percentage. A "score" runs from 0 to 1, and an "index"
    #: from -1 to 1. A "distance" and a "count" have no upper limit. A "probability" may be tiny.
    #: A "ratio" is a percentage that may be over 100.
    unit: Literal["share", "score", "index", "distance", "count", "probability", "ratio"] = "share"

    def show(self, value: float) -> str:
        if self.unit == "share":
            return _percentage(value)
        formats = {"count": ",.0f", "ratio": ",.0%", "probability": ".2g"}
        return format(value, formats.get(self.unit, "z.2f"))

    def bound(self, estimate: Estimate) -> Estimate:
        """Cut an interval down to the values that this measure can take."""
        floor = -1.0 if self.unit == "index" else 0.0
        ceiling = np.inf if self.unit in ("distance", "count", "ratio") else 1.0
        return estimate.but(low=max(estimate.low, floor), high=min(estimate.high, ceiling))


def _percentage(share: float) -> str:
    """Only none is "0%" and only all is "100%", so near either end a share gets a decimal."""
    from_nearer_end = min(share, 1 - share)
    if not _ROUNDING < from_nearer_end < 0.0095:
        return format(share, "z.0%")
    if from_nearer_end < 0.001:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return format(share, ".1%")


class Case(Document):
    """One set-up that was attacked, and what the attack achieved over all repeats."""

    name: str
    #: The estimates, by the key of each measure.
    figures: dict[str, Estimate]
    #: If the experiment sweeps a setting, this is the setting's value in this case.
    at: float | None = None

    # The cases of `remedies` have these too.

    #: The kind of remedy, such as "fewer features". It is empty for the user's own settings.
    remedy: str = ""
    #: The flags that ask for this case.
    flags: str = ""

    # The cases of `attacks/` have these too. `Attack` explains the first four.

    secret: Secret | None = None
    task: str | None = None
    guarded: bool = False
    precaution: str = ""
    #: If the attack could not be made in some repeat, the reason.
    not_tested: str = ""
    #: If the attack succeeded, a setting of the sites' policy under which it does not.
    stopped_by: str = ""
    #: Whether the audited policy has that setting. Question 6 also records jobs that it declines.
    declined: bool = False

    @classmethod
    def of(cls, name: str, repeats: Iterable[Figures], at: float | None = None) -> Self:
        """Summarise the repeats, which must all have the same measures."""
        runs = list(repeats)
        figures = {key: Estimate.of([run[key] for run in runs]) for key in runs[0]}
        return cls(name=name, figures=figures, at=at)

    def __getitem__(self, measure: str) -> float:
        """Return the mean of one measure."""
        return self.figures[measure].mean

    def only(self, measures: Mapping[str, Measure]) -> Self:
        """Return a copy with only these measures, each with its interval bounded."""
        figures = {
            key: measure.bound(self.figures[key])
            for key, measure in measures.items()
            if key in self.figures
        }
        return self.but(figures=figures)


class Control(Document):
    """A set-up that is unsafe on purpose. An attack that misses it proves nothing."""

    case: Case
    #: Whether the attack succeeded against it.
    caught: bool


class Experiment(Document):
    """One attack, tried on several cases."""

    title: str
    #: A paragraph that tells the report's reader how the attack works.
    method: str
    #: The figures come from recordings of real processes, or from calling the client's and the
    #: server's own functions in one process.
    source: Literal["processes", "functions"]
    measures: dict[str, Measure]
    cases: tuple[Case, ...]
    controls: tuple[Control, ...] = ()

    def case(self, name: str) -> Case:
        """Return the case or the control of this name."""
        controls = (control.case for control in self.controls)
        return next(case for case in (*self.cases, *controls) if case.name == name)

    def show(self, case: Case, measure: str) -> str:
        """Write a case's mean just as the table does. A sentence must quote it by this."""
        return self.measures[measure].show(case[measure])

    def trimmed(self) -> Self:
        """Return a copy without the figures that are not among `measures`."""
        cases = tuple(case.only(self.measures) for case in self.cases)
        controls = tuple(
            control.but(case=control.case.only(self.measures)) for control in self.controls
        )
        return self.but(cases=cases, controls=controls)


class Answer(Document):
    """The audit's answer to one question, with the evidence for it."""

    question: str
    status: Status
    #: The answer in words. The report sets its first sentence in bold.
    verdict: str
    experiments: dict[str, Experiment]

    @classmethod
    def of(cls, question: str, status: Status, verdict: str, **experiments: Experiment) -> Self:
        """Make an answer. A missed control makes it inconclusive, unless it is "exposed" anyway."""
        missed = [control for control in _controls_of(experiments) if not control.caught]
        if missed:
            if status != "exposed":
                status = "inconclusive"
            name = missed[0].case.name
            verdict += f" More may leak, because the attack missed its control ({name})."
        return cls(question=question, status=status, verdict=verdict, experiments=experiments)


class Option(Document):
    """A setting that helps against a finding."""

    name: str
    #: What to give the command, or to put in the policy.
    setting: str
    #: A sentence on what it hides, and one on what it costs.
    effect: str
    cost: str


class Advice(Document):
    """What to do about one finding."""

    #: The key of the answer that has the finding.
    question: str
    finding: str
    options: tuple[Option, ...] = ()
    #: Which remedies did not help, and what can be done without a setting.
    remark: str = ""


class Link(Document):
    """How well one coalition linked peaks to their senders, on one route."""

    route: Route
    #: The names of the members who pooled what they know.
    coalition: tuple[str, ...]
    #: The fraction of the peaks whose sender they named correctly.
    linked: float
    #: The fraction that guessing would get right.
    chance: float


class Audit(Versioned):
    """The whole of `audit.json`."""

    #: How many rows were audited, by site name.
    sites: dict[str, int]
    #: How many numbers a row has. A category has one for each of its values.
    features: int
    #: The job's main settings, by name.
    settings: dict[str, int | float | str]
    repeats: int
    #: Sentences on how the audited rows differ from the user's files.
    notes: tuple[str, ...]
    #: The answers, in the order of the questions' numbers.
    answers: dict[str, Answer]
    #: The result of every coalition in question 1, on both routes.
    linking: tuple[Link, ...]

    # A stored audit may lack these.

    #: The names of the features, as the user's files have them.
    feature_names: tuple[str, ...] = ()
    #: The policy of the sites in questions 5 and 6.
    policy: Policy | None = None
    #: What other settings would hide, and what they would cost.
    remedies: dict[str, Experiment] = Field(default_factory=dict)
    advice: tuple[Advice, ...] = ()

    @property
    def controls(self) -> list[Control]:
        return [
            control
            for answer in self.answers.values()
            for control in _controls_of(answer.experiments)
        ]


def _controls_of(experiments: Mapping[str, Experiment]) -> list[Control]:
    return [control for experiment in experiments.values() for control in experiment.controls]
