import json
from datetime import UTC, datetime, timedelta

import pytest

from efdpc_common.errors import InputError
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Role, make_keys
from efdpc_common.protocol.membership import Membership
from support.members import Members


def test_the_fingerprint_depends_on_the_cards_and_not_on_how_the_file_was_saved(tmp_path):
    federation = Members().federation
    fields = federation.model_dump(mode="json")
    fields["members"].reverse()
    (path := tmp_path / "f.json").write_text(
        json.dumps(fields, indent=8), "utf-8-sig", newline="\r\n"
    )
    assert Federation.load(path).fingerprint == federation.fingerprint
    moved = [
        card.but(address=card.address and "elsewhere" + card.address) for card in federation.members
    ]
    assert Federation(members=moved).fingerprint != federation.fingerprint


def test_keys_show_in_no_repr_and_no_error(tmp_path):
    keys = make_keys("server", Role.SERVER, "localhost:1")
    assert "PRIVATE" not in repr(keys) and keys.sealing_key not in repr(keys)
    damaged = keys.model_dump(mode="json") | {"sealing_key": keys.sealing_key + "0"}
    with pytest.raises(InputError) as caught:
        type(keys).parse(json.dumps(damaged).encode(), "keys.json")
    assert keys.sealing_key[:8] not in str(caught.value)


def test_a_member_that_the_file_does_not_list_is_told_so(tmp_path):
    Members().save(tmp_path)
    Members().federation.save(tmp_path / "other.json")
    with pytest.raises(InputError, match="lists another card for site-1"):
        Membership.load(tmp_path / "site-1", tmp_path / "other.json")
    with pytest.raises(InputError, match="whose role is client"):
        Membership.load(tmp_path / "site-1", tmp_path / "federation.json", Role.SERVER)


def test_one_clients_expired_certificate_stops_only_that_client(tmp_path):
    members = Members()
    long_ago = datetime.now(UTC) - timedelta(days=9)
    members.keys["site-2"] = make_keys("site-2", Role.CLIENT, days=1, now=long_ago)
    members.federation = Federation(members=[keys.card for keys in members.keys.values()])
    members.save(tmp_path)
    assert Membership.load(tmp_path / "site-1", tmp_path / "federation.json").name == "site-1"
    with pytest.raises(InputError, match="site-2 expired on"):
        Membership.load(tmp_path / "site-2", tmp_path / "federation.json")
