"""Asserting on a refusal by its code."""

from contextlib import contextmanager

import pytest

from efdpc_common.errors import Refusal


@contextmanager
def refused(code, match=None):
    with pytest.raises(Refusal, match=match) as caught:
        yield caught
    assert caught.value.code is code, caught.value
