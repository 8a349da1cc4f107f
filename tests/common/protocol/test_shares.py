import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from efdpc_common.protocol import shares
from efdpc_common.protocol.shares import Modulus, add, expand, split

words = st.lists(st.binary(min_size=8, max_size=8), min_size=1, max_size=20).map(b"".join)


def all_shares(secret, count, modulus):
    full, seeds = split(secret, count, modulus)
    return [full, *(expand(seed, len(secret)) for seed in seeds)]


@given(words, st.integers(2, 6), st.sampled_from(Modulus))
def test_shares_add_back_exactly(secret, count, modulus):
    assert add(all_shares(secret, count, modulus), modulus) == secret


@given(st.lists(st.integers(0, 2**300), min_size=1, max_size=6))
def test_the_shufflers_totals_add_up_to_the_wide_sum(values):
    by_client = [all_shares(value.to_bytes(40, "little"), 3, Modulus.WIDE) for value in values]
    totals = [add(held, Modulus.WIDE) for held in zip(*by_client, strict=True)]
    assert int.from_bytes(add(totals, Modulus.WIDE), "little") == sum(values)


def test_words_do_not_carry_into_each_other():
    most, one = np.array([2**64 - 1, 5], "<u8"), np.array([1, 0], "<u8")
    assert np.frombuffer(add([most.tobytes(), one.tobytes()], Modulus.WORDS), "<u8").tolist() == [
        0,
        5,
    ]


def check_shares_hide(modulus):
    """Shares of one secret, split again and again. Chance fails this once in a billion runs."""
    secret = np.arange(16.0).tobytes()
    splits = [all_shares(secret, 3, modulus) for _ in range(1500)]
    assert len({share for one in splits for share in one}) == 3 * len(splits), "a share is reused"
    for left_out in range(3):  # what any two shufflers can add up between them
        sums = [add(one[:left_out] + one[left_out + 1 :], modulus) for one in splits]
        for view in (sums, [one[left_out] for one in splits]):
            octets = np.frombuffer(b"".join(view), np.uint8).reshape(len(splits), -1)
            assert stats.chisquare(np.bincount(octets.ravel(), minlength=256)).pvalue > 1e-11
            assert abs(np.unpackbits(octets, axis=1).mean(axis=0) - 0.5).max() < 0.1, "a bit leans"


@pytest.mark.parametrize("modulus", Modulus)
def test_shares_look_uniform_and_are_never_reused(modulus):
    check_shares_hide(modulus)


def test_a_fixed_mask_fails_that_check(monkeypatch):
    monkeypatch.setattr(shares.secrets, "token_bytes", lambda size: b"k" * size)
    with pytest.raises(AssertionError, match="reused"):
        check_shares_hide(Modulus.WORDS)


def test_no_seed_that_a_user_can_set_reaches_the_shares():
    import random

    def seeded():
        random.seed(0)
        np.random.seed(0)
        return split(bytes(64), 3, Modulus.WORDS)

    assert seeded() != seeded()


@pytest.mark.parametrize("words", [2**14 + 1, 3 * 2**14, 50_001])
def test_a_long_secret_is_masked_to_its_last_word(words):
    secret = np.arange(words, dtype="<u8").tobytes()
    full, seeds = split(secret, 3, Modulus.WORDS)
    assert add([full, *(expand(seed, len(secret)) for seed in seeds)], Modulus.WORDS) == secret
    assert secret == np.arange(words, dtype="<u8").tobytes()
    assert len(np.unique(np.frombuffer(full, "<u8") - np.arange(words, dtype="<u8"))) == words
