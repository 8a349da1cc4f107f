"""What the rules of rounds need of a journal, and a stand-in for one that lives in memory."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from efdpc_common.errors import Failure
from efdpc_common.reasons import Reason

#: The new value of each key. None erases the key.
Writes = Mapping[str, bytes | None]


class Store(Protocol):
    """Values under keys. Rules commit before they change their memory or acknowledge anything."""

    def get(self, key: str) -> bytes | None: ...

    def keys(self, prefix: str) -> list[str]:
        """Return the keys that begin with the prefix, in order and without the prefix."""

    def commit(self, changes: Writes) -> None:
        """Make all of the changes or none. They are durable once this returns."""

    def writing_ahead(self, values: Iterable[bytes]) -> AbstractContextManager[None]:
        """Say that the block will commit these values, so that writing them can begin at once.

        It changes nothing but the speed: a large value goes to the disk while its digest is taken.
        """


def stored(store: Store, key: str) -> bytes:
    """Return a value that was committed together with one that is known to be there."""
    value = store.get(key)
    if value is None:
        raise Failure(Reason.STORAGE, f"the journal is damaged: it lacks {key}")
    return value


class MemoryStore:
    """A `Store` that ends with its process.

    Given a `base`, it starts out with that store's contents, and never writes to it. That is how
    a preview tries a job against a site's real history without leaving a trace.
    """

    def __init__(self, base: Store | None = None) -> None:
        self._base = base
        self._changes: dict[str, bytes | None] = {}

    def get(self, key: str) -> bytes | None:
        if key in self._changes or self._base is None:
            return self._changes.get(key)
        return self._base.get(key)

    def keys(self, prefix: str) -> list[str]:
        found = set(self._base.keys(prefix) if self._base else ())
        for key, value in self._changes.items():
            if not key.startswith(prefix):
                continue
            if value is None:
                found.discard(key.removeprefix(prefix))
            else:
                found.add(key.removeprefix(prefix))
        return sorted(found)

    def commit(self, changes: Writes) -> None:
        self._changes.update(changes)

    def writing_ahead(self, values: Iterable[bytes]) -> AbstractContextManager[None]:
        return nullcontext()
