"""All that the page draws, as plain numbers. The page computes nothing, and nothing here trains.

The landscape is what stays put during a run: the surface of the global loss, the optima, and a
caption. A frame is what one round adds: the new model, and the paths that the clients took to it.
The scripts in `static/` read both by their keys.

A point on the surface is sent as [w₁, w₂, the global loss there].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Score
from efdpc_lab.drift.outlook import NOISE, Outlook, figure
from efdpc_lab.drift.setting import CLIENT_NAMES

type Json = dict[str, Any]

#: The picture extends this far beyond the model's start, and beyond the farthest client's optimum.
#: The second margin must leave room for that client's ring.
_START_MARGIN = 0.3
_CLIENT_MARGIN = 1
#: If training diverges, the picture is this many times wider, to show the model climb the walls.
_DIVERGING_ZOOM = 2.5
#: Each client has a ring, which is the contour at which its own loss is the square of this. So a
#: round bowl's ring has this radius, and a steeper bowl's is smaller.
_RING_RADIUS = 0.55
#: The 3-D surface is a disc of so many circles, of so many points each. More would look smoother,
#: and be more to send and to draw.
_CIRCLES = 17
_POINTS_PER_CIRCLE = 49
#: The contour view's grid lines, in radii of the picture. It fills a box of any shape, so a few
#: coarse lines extend the fine grid far to each side.
_CONTOUR_GRID = np.concatenate([[-5, -2], np.linspace(-1.5, 1.5, 61), [2, 5]])
#: Grids are rounded to this many decimals, which shortens their JSON.
_GRID_DECIMALS = 4


class Scene:
    """Works out the landscape and the frames of one job."""

    def __init__(self, job: FedAvgJob) -> None:
        bowls = [job.bowls[name] for name in CLIENT_NAMES]
        self._job = job
        # These have one entry for each client.
        self._rows = np.array([bowl.rows for bowl in bowls])
        self._centres = np.array([bowl.centre for bowl in bowls])
        self._curvatures = np.array([bowl.curvature for bowl in bowls])
        #: The loss over all rows is least here, however the server weights the clients.
        self._optimum = np.average(
            self._centres, axis=0, weights=self._rows[:, None] * self._curvatures
        )
        self._outlook = Outlook(job, self._optimum)

    def landscape(self) -> Json:
        """Return what stays put during a run."""
        radius = self._picture_radius()
        surface = self._surface(radius)
        theory = self._expected_contraction()
        return {
            "clients": self._clients(),
            "optimum": self._points(self._optimum),
            "unweighted": self._unweighted_optimum(),
            "reach": radius,
            "rim": surface["z"].max(),
            "surface": _rounded(surface),
            "contours": _rounded(self._contours(radius)),
            "theory": theory,
            "formula": "" if theory is None else f"|1 − 2η|ᴱ = {figure(theory)}",
            "noise": NOISE,
            "outlook": self._outlook.explanation(),
            "settles": self._outlook.forecast.course == "settles",
        }

    def first_frame(self) -> Json:
        """Return the frame of round 0, which is known before the job starts."""
        start = self._job.start
        frame = {"round": 0, "model": self._points(start), "error": self._error(start), "paths": []}
        return self._with_words(frame)

    def frames(self, scores: Sequence[Score], first: int) -> list[Json]:
        """Return the frames from round `first` on. `scores[n]` is of the model after n rounds."""
        return [self._frame(scores[n - 1], scores[n]) for n in range(first, len(scores))]

    def _frame(self, before: Score, after: Score) -> Json:
        """The earlier score has the paths that led from its model to the later one's."""
        assert before.weights is not None and after.weights is not None
        error_before = self._error(before.weights)
        error = self._error(after.weights)
        frame = {
            "round": after.trained,
            "model": [*after.weights.tolist(), after.loss],
            "error": error,
            "paths": [self._points([before.weights, *before.paths[name]]) for name in CLIENT_NAMES],
            "drift": before.drift,
            "contraction": error / error_before if error_before > NOISE else None,
        }
        return self._with_words(frame)

    def _with_words(self, frame: Json) -> Json:
        """Add the read-outs as the page shows them, and whether the run has settled."""
        model = np.array(frame["model"][:2])
        return frame | {
            "readouts": {key: figure(frame.get(key)) for key in ("error", "drift", "contraction")},
            "standing": self._outlook.standing(frame["round"], model, frame["error"]),
        }

    def _picture_radius(self) -> float:
        """Return how far from the optimum the picture extends."""
        offsets = np.array([self._job.start, *self._centres]) - self._optimum
        to_start, *to_clients = np.linalg.norm(offsets, axis=1)
        radius = float(max(to_start + _START_MARGIN, max(to_clients) + _CLIENT_MARGIN))
        return radius * _DIVERGING_ZOOM if self._outlook.forecast.course == "diverges" else radius

    def _clients(self) -> list[Json]:
        clients = []
        for rows, centre, curvature in zip(
            self._rows, self._centres, self._curvatures, strict=True
        ):
            ring = centre + _RING_RADIUS * _unit_circle() / np.sqrt(curvature)
            clients.append(
                {"rows": int(rows), "optimum": self._points(centre), "ring": self._points(ring)}
            )
        return clients

    def _surface(self, radius: float) -> dict[str, Floats]:
        """Return the global loss over a disc around the optimum, for the 3-D view."""
        radii = radius * np.linspace(0, 1, _CIRCLES)
        disc = self._optimum + radii[:, None, None] * _unit_circle()
        return {"x": disc[..., 0], "y": disc[..., 1], "z": self._loss(disc)}

    def _contours(self, radius: float) -> dict[str, Floats]:
        """Return the global loss over a square grid, for the contour view."""
        x = self._optimum[0] + radius * _CONTOUR_GRID
        y = self._optimum[1] + radius * _CONTOUR_GRID
        return {"x": x, "y": y, "z": self._loss(np.dstack(np.meshgrid(x, y)))}

    def _unweighted_optimum(self) -> Any:
        """Under equal weighting, return the optimum of the loss that the server then aims at."""
        if self._job.weighting != "equal":
            return None
        return self._points(np.average(self._centres, axis=0, weights=self._curvatures))

    def _expected_contraction(self) -> float | None:
        """Return the factor by which every round multiplies the error, if theory gives one."""
        job = self._job
        is_plain = job.algorithm == "fedavg" and job.weighting == "samples"
        if is_plain and self._outlook.bowls_are_round:
            return abs(1 - 2 * job.step_size) ** job.kind.traced_steps(job)
        return None

    def _loss(self, weights: Floats) -> Floats:
        """Return the global loss of each model in an array whose last axis is (w₁, w₂)."""
        offsets = weights[..., None, :] - self._centres
        client_losses = (self._curvatures * offsets**2).sum(axis=-1)
        return np.asarray(client_losses @ self._rows / self._rows.sum())

    def _points(self, weights: ArrayLike) -> Any:
        """Turn a model into a point on the surface, or a list of models into a list of points."""
        weights = np.asarray(weights, float)
        heights = self._loss(weights)[..., None]
        return np.concatenate([weights, heights], axis=-1).tolist()

    def _error(self, weights: ArrayLike) -> float:
        """Return a model's distance from the optimum."""
        return float(np.linalg.norm(np.asarray(weights) - self._optimum))


def _unit_circle() -> Floats:
    """Return points around a circle of radius 1. The last closes it by repeating the first."""
    angles = np.linspace(0, 2 * np.pi, _POINTS_PER_CIRCLE)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _rounded(grids: dict[str, Floats]) -> Json:
    return {axis: grid.round(_GRID_DECIMALS).tolist() for axis, grid in grids.items()}
