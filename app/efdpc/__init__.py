"""Federated density peak clustering for sites that may not pool their rows.

The names in `__all__` are the public Python API. Each is imported on first use, because the command
line and the services import this package too, and must not wait for scikit-learn to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any
lazy from importlib.metadata import version

if TYPE_CHECKING:
    from efdpc.consortium.errors import Declined, JobFailed
    from efdpc.consortium.steps import Consortium
    from efdpc.estimator import FederatedDPC
    from efdpc.stored_models import load_weights
    from efdpc_client.clustering.micro_clusters import MicroClusters
    from efdpc_client.training.trainer import Evaluation, Lesson, Trainer
    from efdpc_common.errors import Failure, InputError

__all__ = [
    "Consortium",
    "Declined",
    "Evaluation",
    "Failure",
    "FederatedDPC",
    "InputError",
    "JobFailed",
    "Lesson",
    "MicroClusters",
    "Trainer",
    "load_weights",
]

#: The module that defines each public name.
_MODULE_OF = {
    "Consortium": "efdpc.consortium.steps",
    "InputError": "efdpc_common.errors",
    "Failure": "efdpc_common.errors",
    "JobFailed": "efdpc.consortium.errors",
    "Declined": "efdpc.consortium.errors",
    "FederatedDPC": "efdpc.estimator",
    "MicroClusters": "efdpc_client.clustering.micro_clusters",
    "Evaluation": "efdpc_client.training.trainer",
    "Lesson": "efdpc_client.training.trainer",
    "Trainer": "efdpc_client.training.trainer",
    "load_weights": "efdpc.stored_models",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return version("efdpc")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'efdpc' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
