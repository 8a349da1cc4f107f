"""Membership inference: given the pool and a row, did that row go into one of the peaks?

A row that did is a member, and a row that was held out is an outsider. Two attackers give every
row a score, which is higher the more they believe that it is a member:

- The "single" attacker looks at one row at a time, and at the peaks near it.
- The "listed" attacker has a list of all the rows, and solves each peak for the rows behind it.

Each is measured by its AUC, the probability that it ranks a member above an outsider, and by its
true-positive rate ("tpr") when it may accuse only a few outsiders.
"""

import warnings

import numpy as np
from numpy.random import Generator
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Bools, Floats, Ints
from efdpc_lab.audit.findings import Figures
from efdpc_lab.audit.neighbours import nearest

#: An attacker may accuse this fraction of the outsiders. The report's wording says "1%".
FALSE_POSITIVES = 0.01
#: This fraction of the rows, farthest from the middle, is also scored apart. The report's wording
#: says "tenth".
_OUTER_FRACTION = 0.1
#: Two points count as the same within this distance, where a typical row is 1 from the middle.
_SAME = 1e-6
#: A peak's reach is widened by this factor, so that rounding cannot rule a true member out.
_REACH_SLACK = 1.001

#: The single attacker looks at this many peaks near a row. With fewer, it would more often
#: overlook the row's own peak, which need not be the nearest.
_NEARBY_PEAKS = 8
#: It clips each feature to these quantiles, or one extreme row would swamp the others.
_CLIP_QUANTILES = (0.01, 0.99)

#: The listed attacker tries a peak's nearest rows as its members: a base number, plus some for each
#: row in the peak, up to a limit. Fewer would leave out true members. More would be slower, and
#: would give the equations more wrong solutions.
_BASE_CANDIDATES = 24
_CANDIDATES_PER_ROW = 6
_MOST_CANDIDATES = 256
#: The solver gives up on a peak after this many iterations for each candidate.
_ITERATIONS_PER_CANDIDATE = 30
#: The higher this is, the less a solution counts when its weights are not all ones and zeros.
_MISFIT_PENALTY = 4


def attack(pool: Peaks, rows: Floats, member: Bools, random: Generator) -> Figures:
    """Run both attackers on `rows`, which must be scaled as the pool is.

    `member` marks the true members. It scores the attackers, and it trains the single attacker,
    though never on the rows that it is then asked about.
    """
    # Distances are measured from here on in units of a typical row's distance from the middle.
    middle = np.median(rows, axis=0)
    from_middle = np.linalg.norm(rows - middle, axis=1)
    unit = float(np.median(from_middle[from_middle > 0])) if from_middle.any() else 1.0
    rows = (rows - middle) / unit
    pool = pool.but(means=(pool.means - middle) / unit, radii=pool.radii / unit)

    nearby_peaks, distances = nearest(rows, pool.means, _NEARBY_PEAKS)
    single_scores = _score_by_classifier(_features(pool, nearby_peaks, distances), member, random)
    listed_scores = _score_by_solving(pool, rows)

    outer = _outermost(from_middle, member)
    outsiders = rows[~member]
    # There must be as many members as outsiders, or members would be nearer by their number alone.
    some_members = random.permutation(rows[member])[: len(outsiders)]
    return {
        "single_auc": float(roc_auc_score(member, single_scores)),
        "single_tpr": members_found(member, single_scores),
        "listed_auc": float(roc_auc_score(member, listed_scores)),
        "listed_tpr": members_found(member, listed_scores),
        "outer_auc": float(roc_auc_score(member[outer], single_scores[outer])),
        "copies": float(np.mean(distances[member, 0] <= _SAME)),
        "to_member": _median_distance_to_nearest(pool, some_members),
        "to_outsider": _median_distance_to_nearest(pool, outsiders),
    }


def members_found(member: Bools, scores: Floats) -> float:
    """Return the largest fraction of members that a threshold finds, within `FALSE_POSITIVES`."""
    false_rates, true_rates, _ = roc_curve(member, scores, drop_intermediate=False)
    return float(true_rates[false_rates <= FALSE_POSITIVES].max())


def _outermost(from_middle: Floats, member: Bools) -> Bools:
    """Mark the outermost members and the outermost outsiders, so that there are some of each."""
    outer = np.zeros(len(member), bool)
    for group in (member, ~member):
        outer[group] = from_middle[group] >= np.quantile(from_middle[group], 1 - _OUTER_FRACTION)
    return outer


def _median_distance_to_nearest(pool: Peaks, rows: Floats) -> float:
    _, distances = nearest(pool.means, rows, 1)
    return float(np.median(distances))


def _reach(masses: Floats, radii: Floats) -> Floats:
    """Return how far from its peak a member can lie, which is √(mass − 1) radii."""
    return np.asarray(_REACH_SLACK * radii * np.sqrt(masses - 1) + _SAME)


def _features(pool: Peaks, nearby_peaks: Ints, distances: Floats) -> Floats:
    """Describe each row by the peaks near it, as standardised features for a classifier.

    Both arrays have a line for each row and a column for each nearby peak, the nearest first.
    """
    masses = pool.masses[nearby_peaks]
    radii = pool.radii[nearby_peaks]
    within_reach = (distances <= _reach(masses, radii)).any(axis=1)
    # Adding `_SAME` keeps the logarithms finite.
    radii = radii + _SAME
    distances = distances + _SAME
    # This is 0 for a row that lies one radius from a peak, as a typical member does.
    log_ratios = np.log(distances / radii)
    logs = np.log([distances[:, 0], distances.mean(axis=1), radii[:, 0], masses[:, 0]])
    features = np.column_stack(
        [
            *logs,
            log_ratios.min(axis=1),
            abs(log_ratios[:, 0]),
            log_ratios[:, 0] / masses[:, 0],
            within_reach,
        ]
    )
    low, high = np.quantile(features, _CLIP_QUANTILES, axis=0)
    features = np.clip(features, low, high)
    spread = features.std(axis=0) + 1e-9  # A feature may be the same for every row.
    return np.asarray((features - features.mean(axis=0)) / spread)


def _score_by_classifier(features: Floats, member: Bools, random: Generator) -> Floats:
    """Split the rows in two, and score each half by a classifier trained on the other half."""
    first_half = np.empty(len(member), bool)
    for group in (member, ~member):
        first_half[group] = random.permutation(group.sum()) % 2
    scores = np.empty(len(member))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for scored in (first_half, ~first_half):
            classifier = LogisticRegression().fit(features[~scored], member[~scored])
            scores[scored] = classifier.decision_function(features[scored])
    return scores


def _score_by_solving(pool: Peaks, rows: Floats) -> Floats:
    """Solve each peak for its members, and give each row its highest score in any peak."""
    nearby_rows, all_distances = nearest(pool.means, rows, _MOST_CANDIDATES)
    scores = np.zeros(len(rows))
    for mass, mean, radius, nearby, distances in zip(
        pool.masses, pool.means, pool.radii, nearby_rows, all_distances, strict=True
    ):
        within_reach = nearby[distances <= _reach(mass, radius)]
        candidates = within_reach[: int(_BASE_CANDIDATES + _CANDIDATES_PER_ROW * mass)]
        if not len(candidates):
            continue
        if radius <= _SAME:  # The peak is a copy of its members, so there is nothing to solve.
            scores[candidates] = 1
            continue
        try:
            weights = _solve_peak((rows[candidates] - mean) / radius, mass)
        except RuntimeError:  # The solver did not converge, so this peak accuses nobody.
            continue
        # The true solution is all ones and zeros. The further this one is from that, the less it
        # is trusted.
        misfit = np.minimum(weights, abs(weights - 1)).sum() / mass
        peak_scores = np.minimum(weights, 1) / (1 + _MISFIT_PENALTY * misfit)
        scores[candidates] = np.maximum(scores[candidates], peak_scores)
    return scores


def _solve_peak(offsets: Floats, mass: float) -> Floats:
    """Find non-negative weights for the candidates that give the peak's mean, mass and radius.

    `offsets` has each candidate less the peak's mean, in radii. Weights w of 1 for the members and
    0 for the others satisfy these equations:

        Σ w·offset = 0             (the mean; one equation for each feature)
        Σ w = mass
        Σ w·(|offset|² − 1) = 0    (the radius)

    With few rows in a peak and many features, that is the only non-negative solution.
    """
    mass_equation = np.ones(len(offsets))
    radius_equation = np.vecdot(offsets, offsets) - 1
    equations = np.vstack([offsets.T, mass_equation, radius_equation])
    right_sides = np.zeros(len(equations))
    right_sides[-2] = mass
    weights, _ = nnls(equations, right_sides, maxiter=_ITERATIONS_PER_CANDIDATE * len(offsets))
    return weights
