import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import efdpc
from support.commands import efdpc_here

HEAVY = {"sklearn", "pandas", "plotly", "matplotlib", "pyarrow"}
ROLES = {"efdpc_server", "efdpc_shuffler", "efdpc_client"}


@pytest.mark.parametrize("role", sorted(ROLES))
def test_a_service_imports_only_what_its_role_needs(role):
    code = f"import sys, efdpc.cli, efdpc.local.member, {role}.service; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    unwanted = HEAVY | (ROLES - {role})
    assert not unwanted & {name.partition(".")[0] for name in loaded}


def test_version_matches_pyproject():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert efdpc.__version__ == project["version"]
    assert efdpc_here("--version") == f"efdpc {project['version']}\n"
