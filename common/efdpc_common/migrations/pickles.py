"""Loads the documents inside the pickles of releases 0.1 and 0.2.

Those releases pickled `FederatedDPC` and `MicroClusters` with their documents as objects, so a
pickle names the module of each document class. Both classes import this module, and a pickle
imports its outermost class first, so the modules below are registered before they are needed.
"""

import sys
from types import ModuleType
from typing import Any

from efdpc_common.storage.documents import Document

#: The modules that such a pickle names and that no longer exist.
_REMOVED_MODULES = (
    "efdpc_common.columns",
    "efdpc_common.model",
    "efdpc_common.peaks",
    "efdpc_common.pool",
    "efdpc_common.scaling",
    "efdpc_common.settings",
)


class _PickledDocument:
    """Receives the fields of a document whose module no longer exists."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["__dict__"])


class _RemovedModule(ModuleType):
    def __getattr__(self, name: str) -> type[_PickledDocument]:
        if not name[0].isupper():
            raise AttributeError(name)
        return _PickledDocument


sys.modules.update({name: _RemovedModule(name) for name in _REMOVED_MODULES})


def migrate_document[T: Document](document_type: type[T], unpickled: object) -> T:
    """Validate an unpickled document as `document_type`. Missing fields get their defaults."""
    return document_type.model_validate(_extract_fields(unpickled))


def _extract_fields(value: Any) -> Any:
    if isinstance(value, Document | _PickledDocument):
        return {name: _extract_fields(field) for name, field in vars(value).items()}
    if type(value) is tuple:
        return tuple(map(_extract_fields, value))
    return value
