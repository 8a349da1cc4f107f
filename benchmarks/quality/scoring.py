"""The two scorings. Each gives ACC, ARI and NMI, times 100."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from benchmarks.quality.datasets import NOISE
from efdpc_common.storage.arrays import Ints


def score(classes: Ints, labels: Ints) -> dict[str, float]:
    """Standard: ACC matches clusters to classes one to one; ARI and NMI take labels as they are.

    Published (`*_majority`): each cluster first takes its majority class. That flatters.
    """
    classes, labels = classes[classes != NOISE], labels[classes != NOISE]
    table = contingency_matrix(labels, classes)
    majority = table.argmax(axis=1)[np.unique(labels, return_inverse=True)[1]]
    scores = {
        "acc": table[linear_sum_assignment(table, maximize=True)].sum() / len(labels),
        "ari": adjusted_rand_score(classes, labels),
        "nmi": normalized_mutual_info_score(classes, labels),
        "acc_majority": table.max(axis=1).sum() / len(labels),
        "ari_majority": adjusted_rand_score(classes, majority),
        "nmi_majority": normalized_mutual_info_score(classes, majority),
    }
    return {name: 100 * float(value) for name, value in scores.items()}
