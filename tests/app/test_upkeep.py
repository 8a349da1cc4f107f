"""`efdpc backup`, `check` and `delete` on a member's home."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from efdpc_common.storage import journal_copy
from efdpc_common.storage.journal import Journal
from support.commands import efdpc_here

SAMPLES = Path(__file__).parents[1] / "released" / "samples" / "0.1.0"
LARGE = bytes(2**18)


@pytest.fixture
def homes(tmp_path):
    """Those of release 0.1, whose federation was killed in the middle of a round."""
    return shutil.copytree(SAMPLES, tmp_path / "homes")


def edit(home, statement):
    with closing(sqlite3.connect(home / "journal/journal.sqlite")) as database, database:
        assert database.execute(statement).rowcount


@pytest.mark.parametrize(
    ("member", "held"),
    [
        ("site-1", ["journal", "keys.json", "policy.toml", "results"]),
        ("server", ["journal", "keys.json"]),
        ("shuffler-1", ["keys.json"]),
        ("analyst", ["keys.json"]),
    ],
)
def test_a_backup_holds_what_the_role_needs_and_only_its_owner_can_read_it(homes, member, held):
    out = homes / "backups" / "monday"
    efdpc_here("backup", "--home", homes / member, "--out", out)
    assert sorted(path.name for path in out.iterdir()) == held
    assert out.stat().st_mode & 0o077 == 0 and list(out.parent.iterdir()) == [out]
    if "journal" in held:
        said = [efdpc_here("check", "--home", home) for home in (homes / member, out)]
        assert said[0].partition("is whole")[2] == said[1].partition("is whole")[2] != ""
    assert "exists already" in efdpc_here("backup", "--home", out, "--out", out, expect=2)
    assert "inside the home" in efdpc_here("backup", "--home", out, "--out", out / "b", expect=2)


def test_a_copy_is_of_one_moment_though_the_member_replaces_a_large_value(tmp_path, monkeypatch):
    copy_database = journal_copy._copy_database
    rounds = iter([2, 3])

    def as_the_member_goes_on(*folders):
        names = copy_database(*folders)
        if number := next(rounds, None):
            journal.commit({"round": bytes([number]), "model": LARGE + bytes([number])})
        return names

    monkeypatch.setattr(journal_copy, "_copy_database", as_the_member_goes_on)
    with closing(Journal(tmp_path / "live")) as journal:
        journal.commit({"round": b"\1", "model": LARGE + b"\1", "old": LARGE})
        journal_copy.copy_journal(tmp_path / "live", tmp_path / "copy")
    assert len(list((tmp_path / "copy").glob("*.blob"))) == 2
    with closing(Journal(tmp_path / "copy")) as copy:
        assert [copy.get(key) for key in ("round", "model", "old")] == [b"\3", LARGE + b"\3", LARGE]


def overwrite_a_page(home):
    with (home / "journal/journal.sqlite").open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 4096)


def with_a_large_value(damage):
    def apply(home):
        with closing(Journal(home / "journal")) as journal:
            journal.commit({"large": LARGE})
        damage(next(home.glob("journal/*.blob")))

    return apply


def without(keys):
    return lambda home: edit(home, f"DELETE FROM entries WHERE key LIKE '{keys}'")


def garbling(keys):
    return lambda home: edit(home, f"UPDATE entries SET value = x'7b' WHERE key LIKE '{keys}'")


@pytest.mark.parametrize(
    ("member", "damage", "named"),
    [
        ("site-1", overwrite_a_page, "malformed|damaged"),
        ("site-1", with_a_large_value(Path.unlink), "is gone"),
        ("site-1", with_a_large_value(lambda blob: blob.write_bytes(b"other")), "has changed"),
        ("site-1", without("disclosure/%"), "it lacks contents"),
        ("site-1", garbling("job/%"), "cannot be read"),
        ("server", without("findings/%"), "it lacks findings"),
        ("server", garbling("broadcast/%"), "has changed"),
    ],
)
def test_damage_is_named_and_never_backed_up(homes, member, damage, named):
    damage(homes / member)
    said = efdpc_here("check", "--home", homes / member, expect=1)
    assert any(word in said for word in named.split("|")) and "latest backup" in said
    efdpc_here("backup", "--home", homes / member, "--out", homes / "backups/monday", expect=1)
    assert not list((homes / "backups").iterdir())


def test_a_site_deletes_only_the_result_of_a_job_that_has_ended(homes):
    def delete(*words, expect):
        return efdpc_here("delete", *words, "--home", homes / "site-1", expect=expect)

    assert "No job here" in delete("..", "--yes", expect=2)
    assert "still running" in delete("interrupted", "--yes", expect=2)
    assert "--yes" in delete("clusters", expect=2)
    assert "give the same here" in delete(
        "clusters", "--yes", "--out", homes / "elsewhere", expect=2
    )
    delete("clusters", "--yes", expect=0)
    assert [path.name for path in (homes / "site-1/results").iterdir()] == ["classes"]
    assert "clusters" in efdpc_here("ledger", "--home", homes / "site-1")
