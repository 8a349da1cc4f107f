import re
from pathlib import Path

import pytest

from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.job_files import load_job
from efdpc_common.tasks.jobs import TableJob
from efdpc_common.tasks.noisy.job import MayBeNoisy
from efdpc_common.tasks.training.job import FedAvgJob

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "settings"),
    [
        ("jobs.md", set(ClusteringJob.model_fields)),
        (
            "fedavg.md",
            set(FedAvgJob.model_fields) - {*TableJob.model_fields, *MayBeNoisy.model_fields},
        ),
    ],
)
def test_every_setting_is_documented_and_the_example_loads(tmp_path, page, settings):
    text = (ROOT / "docs" / page).read_text()
    assert not settings - set(re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE))
    (tmp_path / "job.toml").write_text(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])
    assert load_job(tmp_path / "job.toml").features


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], link
