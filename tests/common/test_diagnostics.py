import pickle

import pytest

from efdpc_common.diagnostics import (
    COMMAND,
    JOB,
    LOG,
    PYTHON,
    Diagnostic,
    Frontend,
    PythonFrontend,
    Remedy,
    Sensitive,
    Setting,
)
from efdpc_common.errors import InputError
from efdpc_server.noisy.script import TooFewRows


def make_error(column="my --id"):
    cell = Sensitive('"secret"', "the cell")
    remedy = Remedy("Omit it", Setting("ignore", [column, "secret"]))
    return InputError("bad_cell", t"{column}: {cell}; see {Setting('id')}", remedies=[remedy])


@pytest.mark.parametrize(
    ("frontend", "expected"),
    [
        (
            COMMAND,
            'my --id: "secret"; see --id\n'
            "Omit it (`features` in a job): --ignore 'my --id' --ignore secret",
        ),
        (Frontend(flags={"--id"}), 'my --id: "secret"; see --id'),
        (JOB, 'my --id: "secret"; see `id`\nOmit it (`features` in a job).'),
        (LOG, "my --id: the cell; see `id`\nOmit it (`features` in a job)."),
        (PYTHON, 'my --id: "secret"; see id\nOmit it: ignore=["my --id", "secret"]'),
    ],
)
def test_frontend_renders_settings_and_leaves_user_text(frontend, expected):
    assert str(make_error().bind_frontend(frontend)) == expected


def test_prefix_keeps_code_parameters_and_redaction():
    path = "a.csv"
    error = make_error("age").add_prefix(t"{path}: ")
    assert error.diagnostic.code == "bad_cell"
    assert error.diagnostic.parameters.items() >= {"path": "a.csv", "column": "age"}.items()
    assert error.loggable.startswith("a.csv: age") and "secret" not in error.loggable


def test_sensitive_text_is_absent_from_accidental_formatting():
    assert "secret" not in f"{Sensitive('secret')}"


def test_alias_replaces_text_of_parameters_only():
    path = "/tmp/a.parquet"
    diagnostic = Diagnostic("example", t"{path} is not /tmp/a.parquet")
    frontend = PythonFrontend(aliases={path: "frame"})
    assert frontend.render_note(diagnostic) == "frame is not /tmp/a.parquet"


@pytest.mark.parametrize("error", [make_error().bind_frontend(PYTHON), TooFewRows("train")])
def test_error_survives_pickling(error):
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored)) == (type(error), str(error))
    assert restored.loggable == error.loggable
