"""A site's own trainer: a network with one hidden layer, for the digits of `efdpc demo`.

    efdpc fedavg demo-result/sites/*.csv --trainer examples/network.py:Network --out network

A trainer is a class that is called with the path of the site's data, and has three methods:
`initial`, `evaluate` and `fit`. It keeps the rows, but not the model: each call is given the
weights, as a list of arrays.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from efdpc import Evaluation, Lesson

Array = NDArray[np.float64]

#: The sizes of the three layers. Only the hidden one is a choice: more units can fit more, and make
#: each round's update larger.
PIXELS, HIDDEN, DIGITS = 64, 32, 10
#: The highest value that a pixel has in the demo's tables.
DARKEST = 16


class Network:
    def __init__(self, data: Path) -> None:
        # The columns are an id, the pixels, and the digit.
        table = np.loadtxt(data, delimiter=",", skiprows=1)
        self.pixels = table[:, 1:-1] / DARKEST
        self.digits = table[:, -1].astype(int)

    def initial(self, seed: int) -> list[Array]:
        """Return the first weights. They depend on `seed` alone, so that all sites agree."""
        random = np.random.default_rng(seed)
        # These spreads keep the values at about the same size from one layer to the next.
        hidden_weights = random.normal(0, (2 / PIXELS) ** 0.5, (PIXELS, HIDDEN))
        output_weights = random.normal(0, (1 / HIDDEN) ** 0.5, (HIDDEN, DIGITS))
        return [hidden_weights, np.zeros(HIDDEN), output_weights, np.zeros(DIGITS)]

    def evaluate(self, weights: list[Array]) -> Evaluation:
        """Score `weights` on this site's rows, by cross-entropy and by accuracy."""
        rows = len(self.digits)
        _, chances = forward(weights, self.pixels)
        chance_of_truth = chances[np.arange(rows), self.digits]
        loss = -np.log(chance_of_truth).mean()
        accuracy = np.mean(chances.argmax(axis=1) == self.digits)
        return Evaluation(rows, loss, accuracy)

    def fit(self, weights: list[Array], lesson: Lesson) -> list[Array]:
        """Train for one round. `lesson` picks the batches and takes each step, as the job says."""
        for batch in lesson.batches(len(self.digits)):
            slopes = gradients(weights, self.pixels[batch], self.digits[batch])
            weights = lesson.step(weights, slopes)
        return weights


def forward(weights: list[Array], pixels: Array) -> tuple[Array, Array]:
    """Return the hidden layer's values, and the chance of each digit, for each row of `pixels`."""
    hidden_weights, hidden_biases, output_weights, output_biases = weights
    hidden = np.maximum(pixels @ hidden_weights + hidden_biases, 0)
    logits = hidden @ output_weights + output_biases
    # This is the softmax. Subtracting each row's largest logit keeps `exp` from overflowing.
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, powers / powers.sum(axis=1, keepdims=True)


def gradients(weights: list[Array], pixels: Array, digits: NDArray[np.int_]) -> list[Array]:
    """Return the gradient of the mean cross-entropy for each array of `weights`, in their order."""
    _, _, output_weights, _ = weights
    hidden, chances = forward(weights, pixels)
    one_hot_truth = np.eye(DIGITS)[digits]
    output_errors = (chances - one_hot_truth) / len(digits)
    # No error passes back through a hidden unit that was cut off at zero.
    hidden_errors = (output_errors @ output_weights.T) * (hidden > 0)
    return [
        pixels.T @ hidden_errors,
        hidden_errors.sum(axis=0),
        hidden.T @ output_errors,
        output_errors.sum(axis=0),
    ]
