"""Converts the pickled state of a `FederatedDPC` of release 0.1 or 0.2."""

from typing import Any

from efdpc_common.migrations.pickles import migrate_document
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool

#: The parameters that release 0.1 lacks, with the values that were then in effect.
_PARAMETERS_ADDED_IN_0_2 = {
    "distance": "euclidean",
    "transforms": None,
    "missing": "stop",
    "one_hot": False,
    "epsilon": None,
    "delta": 1e-6,
    "bounds": None,
}


def migrate_estimator_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` with every parameter, and with the model and the pool as packed documents."""
    state = _PARAMETERS_ADDED_IN_0_2 | state
    for name, document_type in (("_model", Model), ("_pool", Pool)):
        if name in state and not isinstance(state[name], bytes):
            state[name] = migrate_document(document_type, state[name]).pack()
    return state
