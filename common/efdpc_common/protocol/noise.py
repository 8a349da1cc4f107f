"""The noise of differential privacy, and what it costs. This is the only file that uses OpenDP.

A cost is a rho of zero-concentrated differential privacy. Costs add up, and OpenDP converts their
sum to the (epsilon, delta) in which people state a budget.

The noise comes from OpenDP's own source of randomness. No seed, flag or variable reaches it.
"""

from collections.abc import Callable
from decimal import ROUND_FLOOR, Context
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from efdpc_common.errors import InputError, Refusal
from efdpc_common.protocol.rounds import NoisyForm
from efdpc_common.reasons import Reason

_INSTALL = "pip install 'efdpc[private]'"
#: A budget's cost is rounded down to so many digits, so that members with other releases of OpenDP
#: agree on it.
_ROUND_DOWN = Context(prec=6, rounding=ROUND_FLOOR)
#: The search for a budget's cost halves its range so often, which is enough for those digits.
_HALVINGS = 30
#: That search begins this many times below epsilon, where any allowed delta is met.
_WIDEST_RATIO = 1e9
#: Noise is drawn for so many numbers at a time, so that abandoned work stops within a second.
_NUMBERS_AT_A_TIME = 2**14


def has_opendp() -> bool:
    return find_spec("opendp") is not None


def require_opendp(who: str = "this machine") -> None:
    if not has_opendp():
        problem = f"Noise needs OpenDP, which {who} lacks. To install it: {_INSTALL}"
        raise InputError(
            "opendp_not_installed",
            problem,
            shareable=f"it lacks OpenDP. Its operator can run: {_INSTALL}",
        )


@lru_cache(maxsize=64)
def largest_cost(epsilon: float, delta: float) -> float:
    """Return the largest rho that is within (epsilon, delta), rounded down.

    >>> round(largest_cost(1, 1e-6), 5)
    0.02436
    """
    within, beyond = epsilon / _WIDEST_RATIO, epsilon
    for _ in range(_HALVINGS):
        middle = (within * beyond) ** 0.5
        if epsilon_of(middle, delta) <= epsilon:
            within = middle
        else:
            beyond = middle
    return float(_ROUND_DOWN.create_decimal(within))


def epsilon_of(rho: float, delta: float) -> float:
    """Return the epsilon that a cost amounts to at this delta."""
    if rho <= 0:
        return 0.0
    measurement = _gaussian((2 * rho) ** -0.5)
    from opendp.combinators import make_zCDP_to_approxDP

    converted: Any = make_zCDP_to_approxDP(measurement)
    return float(converted.map(1).epsilon(delta))


def check_dose(form: NoisyForm) -> None:
    """Refuse a form unless OpenDP agrees that its noise costs no more than the form says."""
    if _gaussian(form.sigma).map(form.sensitivity) > form.rho:
        raise Refusal(Reason.WRONG_ROUND, "the round's noise is too little for its cost")


def draw_dose(form: NoisyForm, go_on: Callable[[], None] = lambda: None) -> bytes:
    """Return one dose of noise: a discrete Gaussian for each word. `go_on` may raise to stop it.

    It is drawn on zeros, and the caller adds it modulo 2**64. Given the words themselves, OpenDP
    would saturate at ±2**63.
    """
    gaussian = _gaussian(form.sigma)
    dose = np.empty(form.words, "<i8")
    for start in range(0, form.words, _NUMBERS_AT_A_TIME):
        go_on()
        part = dose[start : start + _NUMBERS_AT_A_TIME]
        part[:] = gaussian(np.zeros(len(part), np.int64))
    return dose.tobytes()


def _gaussian(sigma: float) -> Any:
    require_opendp()
    # `opendp.prelude` would also load its extras, which takes seconds.
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")  # OpenDP keeps its Gaussian behind this flag.
    # `T=int` would mean 32 bits.
    return make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T="i64"), sigma)
