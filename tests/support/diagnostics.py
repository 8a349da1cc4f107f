"""Assertions on a diagnostic's code and parameters, which do not depend on its wording."""

from contextlib import contextmanager
from unittest import mock

import pytest

from efdpc_common.diagnostics import COMMAND, Frontend
from efdpc_common.errors import InputError


def has_parameter(diagnostic, value):
    """Return whether a parameter equals `value` or, if that is a string, contains it."""
    parameters = [part for part in diagnostic.iter_parts() if not isinstance(part, str)]
    if isinstance(value, str):
        return any(value in COMMAND.format_parameter(one) for one in parameters)
    return any(type(one.value) is not bool and one.value == value for one in parameters)


def assert_diagnostic(diagnostic, code, *values):
    assert diagnostic.code == code, str(diagnostic)
    for value in values:
        assert has_parameter(diagnostic, value), (value, diagnostic.parameters)


def get_remedies(diagnostic):
    """Return the values of each remedy's setting, by the setting's name."""
    remedies = {}
    for remedy in diagnostic.remedies:
        remedies.setdefault(remedy.setting.name, []).extend(remedy.setting.values)
    return remedies


@contextmanager
def raises_diagnostic(code, *values):
    """Expect an `InputError` with this diagnostic code, and with `values` among its parameters."""
    with pytest.raises(InputError) as caught:
        yield caught
    assert_diagnostic(caught.value.diagnostic, code, *values)


@contextmanager
def record_diagnostics():
    """Yield a list that collects each diagnostic that this process renders in the block."""
    diagnostics = []
    render_message = Frontend.render_message

    def record_message(frontend, diagnostic):
        diagnostics.append(diagnostic)
        return render_message(frontend, diagnostic)

    with mock.patch.object(Frontend, "render_message", record_message):
        yield diagnostics
