"""The labels that a site keeps for a growing job."""

from efdpc_common.tasks.clustering.job import ClusteringJob
from support.sites import OneSite
from support.tables import blobs, write_csv


def test_a_half_written_line_waits_and_a_deleted_tables_labels_are_moved_aside(tmp_path):
    job = ClusteringJob(features=("x", "y"), clusters=3, scale="none", rounds=3)
    (data := tmp_path / "data").mkdir()
    kept, gone = (write_csv(data / f"{name}.csv", blobs(90, 0)[0]) for name in ("kept", "gone"))
    site = OneSite(data, out=tmp_path)
    site.begin(job)

    gone.unlink()
    kept.write_text(kept.read_text() + "1,2\n7,-")
    site.federation.tell(site.job_id, "site-1")
    lines = {
        f"{path.parent.name}/{path.stem}": len(path.read_text().splitlines()) - 1
        for path in (tmp_path / job.name).glob("*/*.csv")
    }
    assert lines == {"labels/kept": 91, "labels-outdated/gone": 90}
