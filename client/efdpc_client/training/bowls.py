"""The teaching case: a quadratic bowl at each site."""

import numpy as np

from efdpc_client.training.trainer import Arrays, Evaluation, Lesson
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.training.bowls import Bowl


class BowlTrainer:
    """Its loss is Σ curvature·(w − centre)², so its gradient is exact and needs no rows."""

    def __init__(self, bowl: Bowl, steps: int) -> None:
        self._rows = bowl.rows
        self._steps = steps
        self._centre = np.array(bowl.centre)
        self._curvature = np.array(bowl.curvature or 1.0)

    def initial(self, seed: int) -> Arrays:
        return [np.zeros_like(self._centre)]

    def evaluate(self, weights: list[Floats]) -> Evaluation:
        height = np.sum(self._curvature * (weights[0] - self._centre) ** 2)
        return Evaluation(self._rows, float(height))

    def fit(self, weights: list[Floats], lesson: Lesson) -> Arrays:
        for _ in range(self._steps):
            gradient = 2 * self._curvature * (weights[0] - self._centre)
            weights = lesson.step(weights, [gradient])
        return weights
