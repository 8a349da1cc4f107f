"""A whole study from Python, on real processes, under the policy that `efdpc init` writes."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from efdpc import Consortium, Declined, Failure, InputError, JobFailed
from efdpc_client.privacy.policy import write_first_policy
from support.commands import efdpc_here
from support.consortium import consortium
from support.tables import blobs

FEATURES = ["x", "y"]
WARDS = {"ward": ["east", "west"]}
COLUMNS = {"features": [*FEATURES, "days", "ward"], "categories": WARDS}


def table_of(seed):
    """200 rows, one of which is far out in a feature and in an outcome."""
    rows, kinds = blobs(200, seed)
    random = np.random.default_rng(seed)
    table = pd.DataFrame(rows, columns=FEATURES)
    table["days"] = 5 + 3 * kinds + random.random(200)
    table["ward"] = random.choice(WARDS["ward"], 200)
    table["died"] = (random.random(200) < 0.1 + 0.4 * kinds).astype(int)
    table.loc[17, ["y", "days"]] = 4321
    return table


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_first_policy(folder)
    with consortium(folder, policy=(folder / "policy.toml").read_text()) as made:
        for seed, site in enumerate(made.sites):
            table_of(seed).to_csv(made.data(site) / "rows.csv", index=False)
        made.revive()
        yield made


@pytest.fixture(scope="module")
def sites(members):
    return Consortium.connect(members.folder / "analyst", members.folder / "federation.json")


@pytest.fixture(scope="module")
def study(members, sites):
    """Each step's result, in the order of a study."""
    three = {"clients": members.sites}
    steps = {"describe": sites.describe(**COLUMNS, **three)}
    steps["cluster"] = sites.cluster(features=FEATURES, clusters=2, **three)
    steps["recluster"] = sites.recluster(steps["cluster"], clusters=3)
    steps["publish"] = sites.publish(steps["recluster"])
    steps["profile"] = sites.profile(steps["recluster"], **COLUMNS, **three)
    training = {"model": "softmax", "target": "died", "classes": ["0", "1"], "rounds": 5}
    steps["train"] = sites.train(features=FEATURES, holdout=0.2, **training, **three)
    steps["evaluate"] = sites.evaluate(steps["train"], **three)
    return steps


def pooled(members):
    """The sites' rows, with the clusters in their own labels files."""
    labels = (
        members.folder / site / "results/clustering/labels/rows.csv" for site in members.sites
    )
    tables = [table_of(n).assign(cluster=pd.read_csv(one).cluster) for n, one in enumerate(labels)]
    return pd.concat(tables)


def test_describe_leaves_out_only_the_outliers(members, study):
    rows = pooled(members).drop(index=17)
    found = study["describe"].to_pandas().set_index("column")
    assert found.loc["days", "mean"] == pytest.approx(rows.days.mean())
    assert found.loc[["x", "y", "days"], "withheld"].tolist() == [0, 3, 3]
    assert found.loc["ward", "count"].sum() == 600


def test_the_sites_label_their_rows_with_the_published_model(members, study):
    assert list(study["publish"]) == [{"site": site, "labelled": True} for site in members.sites]
    assert len(study["cluster"].table) == 2 and study["cluster"].labels == {}
    assert pooled(members).cluster.nunique() == 3
    own = members.folder / "site-1/results/clustering/model.json"
    assert own.read_text() == (study["recluster"].folder / "model.json").read_text()


def test_the_profile_has_exact_outcomes_and_estimates_the_clustered_columns(members, study):
    by_cluster = pooled(members).drop(index=17).groupby("cluster")
    found = study["profile"].to_pandas().set_index(["column", "cluster"]).sort_index()
    assert found.loc["days", "mean"].tolist() == pytest.approx(by_cluster.days.mean().tolist())
    assert set(found.loc["days", "source"]) == {"sites"} and set(found.loc["x", "source"]) == {
        "pool"
    }
    assert found.loc["x", "mean"].tolist() == pytest.approx(by_cluster.x.mean().tolist(), abs=0.3)


def test_training_and_scoring_follow_the_clustering(study):
    assert study["train"].scores["rows"] == 120 and study["train"].scores["holdout"]["share"] == 0.2
    assert study["evaluate"].scores["rows"] == 600 and study["evaluate"].scores["auc"] > 0.7


def test_the_ledger_has_every_step(members, study):
    lines = efdpc_here("ledger", "--json", "--home", members.folder / "site-1").splitlines()
    kinds = [json.loads(line)["kind"] for line in lines]
    assert kinds[:10] == [
        *("approved", "moments", "histograms"),
        *("approved", "scaling", "peaks"),
        *("approved", "publish"),
        *("approved", "moments"),
    ]
    assert {"update", "holdout", "evaluation"} <= set(kinds)


def test_the_commands_take_up_what_python_saved_and_ran(members, sites, study, tmp_path):
    saved = study["recluster"].save(tmp_path / "clusters")
    job = tmp_path / "days.toml"
    settings = f'task = "profile"\nmodel = "{saved.name}"\nfeatures = ["days"]\n'
    job.write_text(f"{settings}clients = {list(members.sites)}")
    data = members.data("site-1")
    assert "days" in members.efdpc("client", data, "--preview", job, member="site-1")
    members.efdpc("fetch", "profile", "--out", tmp_path / "table")
    for name in ("profile.csv", "table.md"):
        assert (tmp_path / "table" / name).read_text() == (
            study["profile"].folder / name
        ).read_text()
    assert list(sites.fetch("describe").table) == list(study["describe"].table)
    assert sites.jobs()["task"][:3] == ["describe", "clustering", "publish"]


def test_a_second_clustering_is_declined_with_each_sites_reason(members, sites, study):
    with pytest.raises(Declined, match="recluster") as raised:
        sites.cluster(features=["x"], clients=members.sites)
    assert set(raised.value.sites.values()) == {"rows_already_released"}
    assert pickle.loads(pickle.dumps(raised.value)).sites == raised.value.sites


def test_a_model_whose_column_the_sites_lack_names_it(members, sites, study):
    paths = [members.data(site) / "rows.csv" for site in members.sites]
    originals = [path.read_text() for path in paths]
    for path, text in zip(paths, originals, strict=True):
        path.write_text(text.replace("x,y,", "x,pulse,", 1))
    try:
        with pytest.raises(JobFailed, match='"y"') as raised:
            sites.profile(study["recluster"], features=["days"], clients=members.sites)
    finally:
        for path, text in zip(paths, originals, strict=True):
            path.write_text(text)
    assert not isinstance(raised.value, Declined) and raised.value.partial is None


def test_automatic_sites_decline_an_edited_model(members, sites, study, tmp_path):
    saved = study["recluster"].save(tmp_path / "other")
    (saved / "model.json").write_text((saved / "model.json").read_text().replace('"y"', '"pulse"'))
    with pytest.raises(Declined, match="did not come from this federation"):
        sites.profile(saved, features=["days"], clients=members.sites)


def test_mistakes_are_input_errors_and_an_absent_server_is_a_failure(members, sites, tmp_path):
    with pytest.raises(InputError, match="categories="):
        sites.describe(features=["ward"], one_hot=["ward"])
    with pytest.raises(InputError, match="No running job"):
        sites.cancel("nothing")
    with pytest.raises(InputError):
        Consortium.connect(tmp_path, members.folder / "federation.json")
    with consortium(tmp_path) as stopped, pytest.raises(Failure, match="server"):
        Consortium.connect(
            stopped.folder / "analyst", tmp_path / "federation.json", wait=0.3
        ).jobs()
