"""The settings of a running client, stored so that `efdpc review` needs only the home directory."""

from pathlib import Path
from typing import Self

from efdpc_client.privacy.policy import Policy
from efdpc_client.site import Site
from efdpc_common.protocol.rounds import Cohort, Roster
from efdpc_common.storage.documents import Document
from efdpc_common.storage.store import Store

_KEY = "site-settings"


class SiteSettings(Document):
    """The last three fields make it a `Roster`."""

    data: Path
    out: Path | None
    policy: Policy
    id_column: str | None
    #: As `--trainer` names it, with a file's path made absolute.
    trainer_name: str | None
    dask: str | None
    fingerprint: str
    clients: Cohort
    shuffler_names: tuple[str, ...]

    @classmethod
    def from_site(cls, site: Site, roster: Roster) -> Self:
        trainer_name = site.trainer_name
        source, _, attribute = (trainer_name or "").rpartition(":")
        if source.endswith(".py"):
            trainer_name = f"{Path(source).absolute()}:{attribute}"
        return cls(
            data=site.data.absolute(),
            out=site.out and site.out.absolute(),
            policy=site.policy,
            id_column=site.id_column,
            trainer_name=trainer_name,
            dask=site.dask,
            fingerprint=roster.fingerprint,
            clients=roster.clients,
            shuffler_names=roster.shuffler_names,
        )


def store_site_settings(store: Store, settings: SiteSettings) -> None:
    if store.get(_KEY) != (packed := settings.pack()):
        store.commit({_KEY: packed})


def read_site_settings(store: Store) -> SiteSettings | None:
    """Return the settings with which the client last started, or None if it never has."""
    packed = store.get(_KEY)
    return SiteSettings.parse(packed, "the journal") if packed else None
