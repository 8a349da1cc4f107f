"""`init`, `federate`, `fingerprint` and `health` in this process: what they keep, and refuse."""

import shutil
import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from efdpc.cli import app
from efdpc.homes import publish_card
from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.expiry import expiries
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Role, make_keys
from efdpc_common.protocol.membership import load_keys

pytestmark = pytest.mark.slow


def efdpc(line):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def expired_keys(name):
    return make_keys(name, Role.CLIENT, days=1, now=datetime.now(UTC) - timedelta(days=3))


@pytest.fixture(autouse=True)
def members(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, role in [
        ("hub", "server --address localhost:7000"),
        ("mix-1", "shuffler --address 127.0.0.1:7001"),
        ("mix-2", "shuffler --address [::1]:7002"),
        ("north", "client"),
        ("ana", "analyst"),
    ]:
        efdpc(f"init {name} --role {role} --home {name} --cards cards")
    efdpc("federate cards")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init mix-3 --role shuffler --home new", "needs an address"),
        ("init west --role client --home new --address localhost:1", "only dial out"),
        ("init mix-3 --role shuffler --home new --address localhost", "HOST:PORT"),
        ("init mix-3 --role shuffler --home new --address ::1:7000", "HOST:PORT"),
        ("init mix-3 --role shuffler --home new --address localhost:70000", "HOST:PORT"),
        ("init mix-3 --role shuffler --home new --address 0.0.0.0:7000", "--listen 0.0.0.0:7000"),
        ("init hub --role server --home hub --address [::]:7000", "cannot dial"),
        ("init ../west --role client --home new", "letters, digits"),
        ("init west --role client --home north", "home of the client north"),
        ("init north --role analyst --home north --replace", "home of the client north"),
        ("init west --role client --home federation.json", "Give a folder as --home"),
        ("init north --role client --home north --replace --cards federation.json", "as --cards"),
        ("federate north", "holds no card"),
        ("federate cards absent.card.json", "absent.card.json: No such file"),
        ("federate cards north/keys.json", "secret keys"),
        ("federate cards/north.card.json", "exactly one server"),
        ("federate cards --out federation.toml", "is JSON"),
        ("federate cards --out north/keys.json", "not a federation file"),
        ("health --home ana", "efdpc status"),
        ("health --home north --listen localhost:1", "leave out --listen"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(line, message):
    before = files()
    with pytest.raises(InputError, match=message):
        efdpc(line)
    assert files() == before


def test_secrets_are_private_and_on_no_card():
    assert stat.S_IMODE(Path("hub").stat().st_mode) == 0o700
    assert stat.S_IMODE(Path("hub/keys.json").stat().st_mode) == 0o600
    keys = load_keys(Path("hub"))
    for public in map(Path.read_text, map(Path, ["cards/hub.card.json", "federation.json"])):
        assert keys.sealing_key not in public and keys.tls_key.splitlines()[1] not in public


def test_running_init_and_federate_again_changes_nothing():
    before = files()
    assert "Kept" in efdpc("init hub --role server --home hub --cards cards")
    assert "Changes: none." in efdpc("federate cards/north.card.json cards")
    assert files() == before


def test_federate_says_who_left_moved_or_has_new_keys():
    efdpc("init hub --role server --home hub --cards cards --address localhost:8000")
    efdpc("init mix-1 --role shuffler --home mix-1 --cards cards --replace")
    efdpc("init west --role client --home west --cards cards")
    Path("cards/north.card.json").unlink()
    changes = (
        "removed north; hub moved to localhost:8000; new keys for mix-1; added the client west"
    )
    assert f"Changes: {changes}." in efdpc("federate cards")


def test_an_old_card_beside_its_replacement_is_refused():
    shutil.copy("cards/north.card.json", "cards/north-old.card.json")
    efdpc("init north --role client --home north --cards cards --replace")
    with pytest.raises(InputError, match=r"north-old\.card\.json and .* different cards for north"):
        efdpc("federate cards")


def test_two_members_cannot_share_an_address():
    efdpc("init mix-3 --role shuffler --home mix-3 --cards cards --address localhost:7000")
    with pytest.raises(InputError, match="hub and mix-3 have the same address"):
        efdpc("federate cards")


def test_expired_keys_are_neither_kept_nor_federated():
    (keys := expired_keys("north")).save(Path("north/keys.json"))
    publish_card(keys.card, Path("cards"))
    for line in ("init north --role client --home north", "federate cards"):
        with pytest.raises(InputError, match=r"north expired on .*--replace"):
            efdpc(line)
    efdpc("init north --role client --home north --cards cards --replace")
    assert "new keys for north" in efdpc("federate cards")


def test_fingerprint_warns_before_a_certificate_expires():
    assert "note:" not in efdpc("fingerprint")
    efdpc("init west --role client --home west --cards cards --days 59")
    efdpc("federate cards")
    assert "note: the certificate of west expires on" in efdpc("fingerprint")
    later = datetime.now(UTC) + timedelta(days=60)
    (note,) = expiries(Federation.load(Path("federation.json")).members, later)
    assert "west expired on" in note


@pytest.mark.parametrize("member", ["hub", "north"])
def test_a_member_that_is_not_running_is_not_healthy(member):
    with pytest.raises(Failure, match="not running"):
        efdpc(f"health --home {member}")
