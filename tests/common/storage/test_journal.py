import sqlite3
from contextlib import closing

import pytest

from efdpc_common.errors import Failure, InputError
from efdpc_common.storage.journal import Journal, in_use

SMALL, LARGE = b"small secret " * 40, b"large secret " * 40_000


def test_what_is_committed_is_there_after_a_restart(tmp_path):
    with closing(Journal(tmp_path)) as journal:
        journal.commit({"a/1": SMALL, "a/2": LARGE, "b/1": b"", "gone": SMALL})
        journal.commit({"gone": None})
    with closing(Journal(tmp_path)) as journal:
        assert journal.keys("a/") == ["1", "2"]
        assert [journal.get(key) for key in ("a/1", "a/2", "b/1", "gone")] == [
            SMALL,
            LARGE,
            b"",
            None,
        ]


def test_erased_bytes_are_in_no_file(tmp_path):
    with closing(Journal(tmp_path, secret_prefix="share/")) as journal:
        journal.commit({"share/small": SMALL, "share/large": LARGE})
        assert sum(b"secret" in path.read_bytes() for path in tmp_path.iterdir()) == 2
        journal.commit({"share/small": None, "share/large": None})
        assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize("repeats", [1, 20, 1000])
def test_a_value_that_was_replaced_and_then_erased_is_in_no_file(tmp_path, repeats):
    with closing(Journal(tmp_path, secret_prefix="share/")) as journal:
        for value in (SMALL * repeats, b"other", SMALL * repeats * 2, b"other", None):
            journal.commit({"share/one": value})
        assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_commit_that_fails_changes_nothing(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    with closing(Journal(tmp_path)) as journal:
        journal.commit({"small": SMALL, "large": LARGE})
        monkeypatch.setattr("os.fsync", no_space)
        with pytest.raises(Failure, match="No space left") as caught:
            journal.commit({"small": b"new", "large": LARGE * 2})
        assert str(tmp_path) not in str(caught.value)
        assert (journal.get("small"), journal.get("large")) == (SMALL, LARGE)


def test_a_changed_file_is_noticed(tmp_path):
    with closing(Journal(tmp_path)) as journal:
        journal.commit({"large": LARGE})
        next(tmp_path.glob("*.blob")).write_bytes(LARGE[::-1])
        with pytest.raises(Failure, match="damaged"):
            journal.get("large")


def test_one_process_writes_and_others_may_look(tmp_path):
    assert not in_use(tmp_path)
    with closing(Journal(tmp_path)) as journal:
        journal.commit({"key": SMALL})
        assert in_use(tmp_path)
        with pytest.raises(InputError, match="Another efdpc process"):
            Journal(tmp_path)
        with closing(Journal(tmp_path, read_only=True)) as onlooker:
            assert onlooker.get("key") == SMALL
    assert not in_use(tmp_path)


def test_a_later_format_is_refused_by_name(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        database.execute("PRAGMA user_version=99")
    with pytest.raises(InputError, match="format 99"):
        Journal(tmp_path)


def test_a_value_that_is_written_ahead_gets_one_file_and_only_if_it_is_committed(tmp_path):
    unused = LARGE * 2
    with closing(Journal(tmp_path)) as journal:
        with journal.writing_ahead([LARGE, SMALL, unused]):
            journal.commit({"large": LARGE, "small": SMALL})
        assert (journal.get("large"), journal.get("small")) == (LARGE, SMALL)
        assert [path.read_bytes() for path in tmp_path.glob("*.blob")] == [LARGE]


def test_one_value_under_two_keys_outlives_the_erasure_of_either(tmp_path):
    with closing(Journal(tmp_path)) as journal:
        with journal.writing_ahead([LARGE, LARGE]):
            journal.commit({"one": LARGE, "other": LARGE})
        journal.commit({"one": None})
        assert journal.get("other") == LARGE


def test_a_full_disk_during_writing_ahead_fails_the_commit(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    with closing(Journal(tmp_path)) as journal:
        monkeypatch.setattr("os.fsync", no_space)
        with pytest.raises(Failure, match="No space left"), journal.writing_ahead([LARGE]):
            journal.commit({"large": LARGE})
        assert journal.get("large") is None
        assert not [*tmp_path.glob("*.blob"), *tmp_path.glob(".*.partial")]
