"""Splits a secret into additive shares, and adds shares up again.

To split a secret into S shares, draw S − 1 of them at random, and make the last one the secret
minus their sum. All S add up to the secret. Any S − 1 of them are uniformly random, and so say
nothing about it. Shares of several secrets can also be added first, which gives shares of the sum.

A random share need not be sent in full. It travels as a 32-byte seed, which the receiver expands
into the share. So only the last share, called the full share, is as long as the secret.

Seeds come from the operating system. No job's or user's seed option reaches this file.
"""

import secrets
from collections.abc import Iterable
from enum import StrEnum
from io import BytesIO

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

SEED_BYTES = 32  # an AES-256 key
_AES_BLOCK_BYTES = 16
#: A long share is expanded in parts of this size. Larger parts fall out of the processor's cache.
_PART_BYTES = 2**17
_ZEROS = bytes(_PART_BYTES)


class Modulus(StrEnum):
    """How the bytes of a share are read as numbers, and so how shares are added."""

    #: The bytes are little-endian 64-bit words, and each is added by itself, modulo 2**64.
    WORDS = "words"
    #: The bytes are one little-endian integer, which is added modulo 2**(8 · its size in bytes).
    WIDE = "wide"


def expand(seed: bytes, size: int) -> bytes:
    """Return the share of `size` bytes that a seed stands for."""
    return _key_stream(seed).update(bytes(size))


def split(secret: bytes, shares: int, modulus: Modulus) -> tuple[bytes, list[bytes]]:
    """Split a secret into so many shares. Return the full share, and the seeds of the others."""
    seeds = [secrets.token_bytes(SEED_BYTES) for _ in range(shares - 1)]
    full_share = Sum(secret, modulus)
    for seed in seeds:
        full_share.add_expanded(seed, sign=-1)
    return full_share.value, seeds


def add(shares: Iterable[bytes], modulus: Modulus) -> bytes:
    """Return the sum of one or more shares of the same length. They are read one at a time."""
    remaining = iter(shares)
    total = Sum(next(remaining), modulus)
    for share in remaining:
        total.add(share)
    return total.value


class Sum:
    """A running sum of shares. It is updated in place, since a share can be as large as a model."""

    def __init__(self, first: bytes, modulus: Modulus) -> None:
        # Unlike a bytearray, a BytesIO can be changed in place and yet give bytes without a copy.
        self._sum = BytesIO(first)
        self._size = len(first)
        self._modulus = modulus

    @property
    def value(self) -> bytes:
        return self._sum.getvalue()

    def add(self, share: bytes, *, sign: int = 1) -> None:
        """Add a share that is given in full, or subtract it if `sign` is −1."""
        if self._modulus is Modulus.WORDS:
            _add_words(self._words(), share, sign)
            return
        total = int.from_bytes(self.value, "little") + sign * int.from_bytes(share, "little")
        all_ones = (1 << 8 * self._size) - 1
        total &= all_ones  # takes the modulus, of a negative total too
        self._sum = BytesIO(total.to_bytes(self._size, "little"))

    def add_expanded(self, seed: bytes, *, sign: int = 1) -> None:
        """Add the share that a seed stands for, or subtract it if `sign` is −1."""
        if self._modulus is Modulus.WIDE or self._size <= _PART_BYTES:
            self.add(expand(seed, self._size), sign=sign)
            return
        # Words do not carry into each other, so the share never has to be in memory as a whole.
        words = self._words()
        stream = _key_stream(seed)
        # `update_into` may ask for a block of spare room.
        buffer = memoryview(bytearray(_PART_BYTES + _AES_BLOCK_BYTES))
        words_per_part = _PART_BYTES // words.itemsize
        for start in range(0, len(words), words_per_part):
            part = words[start : start + words_per_part]
            written = stream.update_into(_ZEROS[: part.nbytes], buffer)
            _add_words(part, buffer[:written], sign)

    def _words(self) -> NDArray[np.uint64]:
        """Return a view through which the sum can be changed."""
        return np.frombuffer(self._sum.getbuffer(), "<u8")


def _key_stream(seed: bytes) -> CipherContext:
    """Return AES-CTR keyed by the seed. Encrypting zeros with it gives the seed's share."""
    nonce = bytes(_AES_BLOCK_BYTES)  # it can be fixed, because a seed keys one stream only
    return Cipher(algorithms.AES(seed), modes.CTR(nonce)).encryptor()


def _add_words(words: NDArray[np.uint64], share: bytes | memoryview, sign: int) -> None:
    """Add to `words` in place. Unsigned integers wrap round, which takes the modulus."""
    if sign > 0:
        words += np.frombuffer(share, "<u8")
    else:
        words -= np.frombuffer(share, "<u8")
