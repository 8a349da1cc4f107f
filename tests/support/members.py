"""Keys, rounds and stores for tests that need no process."""

import secrets
from contextlib import ExitStack, nullcontext

from efdpc.local.ports import reserve_address
from efdpc_common.errors import Failure
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Role, make_keys
from efdpc_common.protocol.membership import KEYS_FILE, Membership
from efdpc_common.protocol.rounds import Round
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import digest


class Members:
    """A federation with everyone's keys. With `ports`, its addresses are real and reserved."""

    def __init__(self, clients=3, shufflers=3, ports: ExitStack | None = None):
        numbers = iter(range(1, 100))

        def address():
            return reserve_address(ports) if ports else f"127.0.0.1:{next(numbers)}"

        self.shufflers = [f"shuffler-{n}" for n in range(1, shufflers + 1)]
        self.clients = [f"site-{n}" for n in range(1, clients + 1)]
        made = [make_keys("server", Role.SERVER, address()), make_keys("analyst", Role.ANALYST)]
        made.append(make_keys("analyst-2", Role.ANALYST))
        made += [make_keys(name, Role.SHUFFLER, address()) for name in self.shufflers]
        made += [make_keys(name, Role.CLIENT) for name in self.clients]
        self.keys = {keys.card.name: keys for keys in made}
        self.federation = Federation(members=[keys.card for keys in made])

    def __getitem__(self, name):
        return Membership(self.keys[name], self.federation)

    def save(self, folder):
        self.federation.save(folder / "federation.json")
        for name, keys in self.keys.items():
            (folder / name).mkdir(exist_ok=True)
            keys.save(folder / name / KEYS_FILE)

    def round(self, form, **changes):
        fields = {
            "federation": self.federation.fingerprint,
            "job_id": "a" * 32,
            "job_digest": digest(b"job"),
            "id": secrets.token_hex(16),
            "index": 1,
            "previous": digest(b""),
            "clients": self.federation.clients,
            "min_clients": len(self.clients),
            "deadline": 30,
            "form": form,
        }
        return Round(**fields | changes)


class FillableStore:
    """A journal without a disk. While `full`, it fails as one would."""

    def __init__(self):
        self.entries = {}
        self.full = False

    def get(self, key):
        return self.entries.get(key)

    def keys(self, prefix):
        return sorted(key.removeprefix(prefix) for key in self.entries if key.startswith(prefix))

    def writing_ahead(self, values):
        return nullcontext()

    def commit(self, changes):
        if self.full:
            raise Failure(Reason.STORAGE, "cannot write its journal: No space left on device")
        for key, value in changes.items():
            if value is None:
                self.entries.pop(key, None)
            else:
                self.entries[key] = value
