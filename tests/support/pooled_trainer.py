"""A trainer that uses worker processes, as data loaders do."""

import multiprocessing
import warnings

import numpy as np

from efdpc import Evaluation

# Forking from the client's threads is the case under test.
warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


def double(number):
    return 2 * number


class Pooled:
    def __init__(self, data):
        self.kept = None

    def initial(self, seed):
        return [np.zeros(1)]

    def evaluate(self, weights):
        return Evaluation(5, -weights[0].item())

    def fit(self, weights, lesson):
        forking = multiprocessing.get_context("fork")
        # One pool is never closed, and the other is ended with SIGTERM.
        self.kept = self.kept or forking.Pool(1)
        with forking.Pool(2) as pool:
            step = sum(pool.map(double, [1, 2])) + self.kept.apply(double, [1])
        return [weights[0] + step]
