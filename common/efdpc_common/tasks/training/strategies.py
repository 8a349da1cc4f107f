"""The training algorithms FedAvg, FedProx and SCAFFOLD, behind one interface.

In each round, every client takes several gradient steps on its own rows, and the server adds the
weighted mean of the clients' updates to the model. That much is the same for all three.

When the sites' data differ, those local steps drift towards each site's own optimum. The algorithms
differ in what a client adds to its gradients against that drift. SCAFFOLD needs a "control variate"
for it, which is a client's estimate of its own usual gradient, kept from one round to the next.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.training.job import FedAvgJob


@dataclass(frozen=True)
class Start:
    """Where a client's local training begins."""

    #: The global model's weights at the start of the round.
    weights: Floats
    #: The weighted mean of all clients' control variates. It is empty if the strategy has none.
    control: Floats
    #: This client's own control variate. It is empty if the strategy has none.
    own_control: Floats


class Strategy(Protocol):
    """What a training algorithm does at a client."""

    #: Whether `correction` can be other than zero, so that a trainer must apply it.
    corrects: ClassVar[bool]
    #: Whether clients keep control variates, whose changes they send along with their updates.
    has_control: ClassVar[bool]

    def correction(self, start: Start, weights: Floats) -> Floats | float:
        """Return what to add to the gradient at `weights`."""

    def next_control(self, start: Start, end: Floats, stride: float) -> Floats:
        """Return the client's new control variate, after training that ended at the weights `end`.

        `stride` is the number of steps that it took, times the learning rate.
        """


class FedAvg:
    """Plain federated averaging (McMahan and others, 2017), which corrects nothing."""

    corrects: ClassVar[bool] = False
    has_control: ClassVar[bool] = False

    def correction(self, start: Start, weights: Floats) -> Floats | float:
        return 0.0

    def next_control(self, start: Start, end: Floats, stride: float) -> Floats:
        return start.own_control


@dataclass(frozen=True)
class FedProx(FedAvg):
    """FedProx (Li and others, 2020) pulls a client's weights w back to where the round began.

    It adds μ/2 · ‖w − start‖² to the local loss, so the correction is that term's gradient.
    """

    corrects: ClassVar[bool] = True
    #: The strength μ of the pull. With zero, this is FedAvg.
    mu: float

    def correction(self, start: Start, weights: Floats) -> Floats:
        return self.mu * (weights - start.weights)


class Scaffold:
    """SCAFFOLD (Karimireddy and others, 2020) swaps a client's usual gradient for everyone's."""

    corrects: ClassVar[bool] = True
    has_control: ClassVar[bool] = True

    def correction(self, start: Start, weights: Floats) -> Floats:
        return start.control - start.own_control

    def next_control(self, start: Start, end: Floats, stride: float) -> Floats:
        # Each step subtracted the learning rate times (gradient + correction), and the correction
        # was the same throughout. So the mean gradient along the path follows from its two ends.
        return (start.weights - end) / stride - self.correction(start, end)


def strategy_of(job: FedAvgJob) -> Strategy:
    """Return the strategy that the job's `algorithm` names."""
    if job.algorithm == "fedprox":
        return FedProx(job.mu)
    if job.algorithm == "scaffold":
        return Scaffold()
    return FedAvg()
