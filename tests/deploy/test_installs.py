"""A wheel, a git URL and the image install the same files, which work outside the checkout."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from deploy.image import CHECKOUT, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(540)]
METADATA = ("METADATA", "entry_points.txt")
#: Nothing here may lead back to the checkout, or to its repository.
ENV = {k: v for k, v in os.environ.items() if not re.match("PYTHON|VIRTUAL_ENV|GIT_(?!SSL)", k)}


@pytest.fixture
def repository(tmp_path):
    """The checkout with its uncommitted work, as the one commit of a new repository."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path / "repository"
    listing = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "test"]):
        run(*git, *words, cwd=folder, env=ENV)
    return folder


def uv(*words, cwd):
    run(find_uv_bin(), *words, cwd=cwd, env=ENV)


def install(requirement, env):
    """Into a new environment, without dependencies. Returns its site-packages."""
    uv("venv", "--python", sys.executable, env, cwd=env.parent)
    uv("pip", "install", "--no-deps", "--python", env, requirement, cwd=env.parent)
    return next(env.glob("lib/*/site-packages"))


def files(packages):
    found = (p for p in packages.glob("efdpc*/**/*") if p.is_file() and p.suffix != ".pyc")
    kept = (path for path in found if ".dist-info" not in str(path) or path.name in METADATA)
    return {path.relative_to(packages): path.read_bytes() for path in kept}


def test_a_wheel_and_a_git_url_install_the_files_with_which_the_images_demo_ran(
    repository, image, tmp_path
):
    uv("build", "--python", sys.executable, "--out-dir", tmp_path, cwd=repository)  # via the sdist
    from_wheel = install(next(tmp_path.glob("*.whl")), tmp_path / "wheel")
    packages = install(f"efdpc @ git+{repository.as_uri()}", tmp_path / "git")
    (in_image,) = image.venv.glob("lib/*/site-packages")
    assert files(packages) == files(from_wheel) == files(in_image)
    assert float(re.search(r"ARI (\d\.\d+)", image.log.read_text())[1]) > 0.6
    pages = (CHECKOUT / "lab").glob("efdpc_lab/drift/[st]*/*")  # static files and templates
    wanted = {Path("efdpc/py.typed"), *(path.relative_to(CHECKOUT / "lab") for path in pages)}
    assert len(wanted) > 1 and wanted <= files(packages).keys()
    shutil.rmtree(repository)

    # The dependencies are the image's, which were chosen from the same metadata.
    for path in in_image.iterdir():
        if not path.name.startswith("efdpc") and not (packages / path.name).exists():
            (packages / path.name).symlink_to(path)
    assert "efdpc " in run(tmp_path / "git/bin/efdpc", "--version", cwd=tmp_path, env=ENV)
