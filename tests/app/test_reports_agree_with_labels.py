"""A local run's report and summary count the labels files, and say so when they cannot."""

from collections import Counter

import numpy as np
import pandas as pd

from support.descriptions import write_sites
from support.reports import agrees, part, table_lines, words
from support.tables import clusters_in


def test_sizes_and_means_are_those_of_the_labelled_rows(tmp_path, efdpc_locally):
    random = np.random.default_rng(0)
    # In one cloud, many rows get another label than their peak.
    columns = {name: random.normal(size=600) for name in ("x", "y")}
    files = write_sites(tmp_path, columns | {"skewed": random.lognormal(0, 3, 600)})
    rows = pd.concat(map(pd.read_csv, files))
    out = tmp_path / "out"
    report = out / "report.html"

    def check(said, columns):
        by_site = [clusters_in(out / "labels" / file.name) for file in files]
        labels = np.concatenate(by_site)
        sizes = [str(size) for size in np.bincount(labels)]
        assert [line[1] for line in table_lines(part(report, "clusters"))[1:]] == sizes
        assert all(f" {k} {size} " in " ".join(said.split()) for k, size in enumerate(sizes))
        means = {name: cells for name, *cells in table_lines(part(report, "profiles"))}
        for name in columns:
            assert all(map(agrees, means[name], rows[name].groupby(labels).mean(), strict=True))
        for line, own in zip(table_lines(part(report, "by-site"))[1:], by_site, strict=True):
            assert [int(cell.split()[0]) for cell in line[2:]] == [
                Counter(own)[k] for k in range(len(sizes))
            ]
        assert "Cluster by site" in said and "profile.csv" in said
        assert "sizes are estimated" not in said + words(report)
        return means

    flags = ["--clusters", 3, "--transform", "skewed=log", "--shufflers", 2]
    check(efdpc_locally("run", *files, *flags, "--out", out), rows)
    means = check(
        efdpc_locally("recluster", out, "--clusters", 4, "--ignore", "y"), ["x", "skewed"]
    )
    assert "y†" in means and "marked † are estimated from the pool" in words(report)

    said = efdpc_locally("profile", out, *files, "--shufflers", 2, "--out", tmp_path / "profile")
    assert "Cluster by site" in said and "table.md" in said
    assert part(tmp_path / "profile" / "report.html", "by-site") == part(report, "by-site")

    files[0].unlink()
    said = efdpc_locally("recluster", out, "--clusters", 2)
    assert "sizes are estimated from the pool" in said
    assert "sizes are estimated from the pool" in words(report)
    assert "Cluster by site" not in said + words(report) and "profile.csv" not in said
