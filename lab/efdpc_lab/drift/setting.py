"""The values of the page's controls, and the training job that they describe.

The five clients are fixed. The controls move their optima apart, make their bowls more or less
alike, and choose how they train.
"""

from typing import Literal, NamedTuple

from pydantic import Field

from efdpc.local.federation import client_names
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.training.bowls import Bowl
from efdpc_common.tasks.training.job import Algorithm, FedAvgJob

#: Every run has this many rounds, which is also the length of the page's timeline.
ROUNDS = 30
#: The model starts here, away from every client's optimum.
START = (-2.9, 2.6)
#: With the curvature control at 1, curvatures range from 1 / this to this. A larger value would
#: make FedAvg's bias larger, and make training diverge at a lower learning rate.
_STEEPEST = 3.0
#: This is far above a job's usual limit, so that a diverging run shows a few rounds before it is
#: stopped.
_MAX_UPDATE = 1e9
#: The server waits this many seconds for a client. A round needs far less, even on a busy machine.
_DEADLINE = 60


class _Client(NamedTuple):
    rows: int
    #: The client's optimum when the skew is 1.
    optimum: tuple[float, float]
    #: For each axis, the power of `_STEEPEST` that is its curvature when that control is at 1.
    curvature_powers: tuple[float, float]


#: Steep and shallow bowls lie on opposite sides, so that FedAvg's bias is large enough to see.
_CLIENTS = (
    _Client(rows=400, optimum=(2.1, 0.5), curvature_powers=(-1.0, -0.6)),
    _Client(rows=250, optimum=(-0.2, 2.2), curvature_powers=(0.3, -1.0)),
    _Client(rows=170, optimum=(-2.2, 0.1), curvature_powers=(1.0, -0.2)),
    _Client(rows=110, optimum=(-1.1, -1.9), curvature_powers=(0.4, 1.0)),
    _Client(rows=70, optimum=(1.3, -1.8), curvature_powers=(-0.4, 1.0)),
)
CLIENT_NAMES = client_names(len(_CLIENTS))


class Setting(Document):
    """One value for each control. The page takes its sliders' limits and defaults from here."""

    #: Every client's optimum is multiplied by this. At 0, all clients want the same model.
    skew: float = Field(default=1.0, ge=0, le=2)
    #: Each client takes this many gradient steps in a round.
    local_epochs: int = Field(default=5, ge=1, le=20)
    #: Round bowls diverge above 1, and the slider goes a little further in order to show that.
    learning_rate: float = Field(default=0.15, ge=0.01, le=1.1)
    #: How much the bowls differ in shape. At 0 they are all round, with a curvature of 1.
    curvature: float = Field(default=0.0, ge=0, le=1)
    #: The server weights each client by its rows, or all clients equally.
    weighting: Literal["samples", "equal"] = "samples"
    algorithm: Algorithm = "fedavg"
    #: How hard FedProx pulls each client towards the global model. Other algorithms ignore it.
    mu: float = Field(default=3.0, ge=0, le=5)

    def job(self) -> FedAvgJob:
        """Make the job. It is in plain mode, so that the server sees each client's path."""
        bowls = {
            name: self._bowl(client) for name, client in zip(CLIENT_NAMES, _CLIENTS, strict=True)
        }
        # A job refuses `mu` under any other algorithm.
        fedprox_settings = {"mu": self.mu} if self.algorithm == "fedprox" else {}
        return FedAvgJob.checked(
            task="fedavg",
            name="drift",
            model="bowls",
            mode="plain",
            bowls=bowls,
            start=START,
            rounds=ROUNDS,
            local_epochs=self.local_epochs,
            learning_rate=self.learning_rate,
            weighting=self.weighting,
            algorithm=self.algorithm,
            max_update=_MAX_UPDATE,
            deadline=_DEADLINE,
            **fedprox_settings,
        )

    def _bowl(self, client: _Client) -> Bowl:
        powers = [self.curvature * power for power in client.curvature_powers]
        return Bowl(
            rows=client.rows,
            centre=tuple(self.skew * coordinate for coordinate in client.optimum),
            curvature=tuple(_STEEPEST**power for power in powers),
        )
