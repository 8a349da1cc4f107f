import numpy as np
import pytest

from efdpc import FederatedDPC
from efdpc_client.description import label_totals
from efdpc_client.description.label_totals import LabelTotals
from support.tables import blobs

ROWS = blobs(900, 0)[0]


@pytest.fixture(scope="module")
def model():
    return FederatedDPC(3, n_peaks=16).fit(ROWS)._model


@pytest.mark.parametrize("parts", [2, 9, 37, 900])
def test_labels_and_totals_do_not_depend_on_how_the_rows_were_cut(model, monkeypatch, parts):
    monkeypatch.setattr(label_totals, "_NUMBERS_AT_A_TIME", 200)
    at_once, expected = LabelTotals(model), model.assign(ROWS)
    at_once.add(ROWS, expected.cluster)

    in_parts, assign, memberships = LabelTotals(model), model.assigner(), []
    for rows in np.array_split(ROWS, parts):
        found = assign(rows)
        in_parts.add(rows, found.cluster)
        memberships += found.membership.tolist()
    assert in_parts.encode() == at_once.encode()
    assert memberships == expected.membership.tolist()
