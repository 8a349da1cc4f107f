"""What a client with `approval = "automatic"` approves, and what it rejects as unusual."""

from datetime import UTC, datetime

import pytest

from efdpc.in_process import InProcessFederation
from efdpc_client.approval.assessment import assess_study
from efdpc_client.approval.risks import RiskKind, filter_current_releases, find_risks
from efdpc_client.privacy.ledger import read_ledger
from efdpc_client.privacy.policy import Policy
from efdpc_client.rounds.outbox import Outbox
from efdpc_client.site import Site
from efdpc_common.reasons import Reason
from efdpc_common.storage.store import MemoryStore
from efdpc_common.tasks.job_files import JOBS
from support.members import Members
from support.models import with_centres
from support.studies import (
    CLUSTERING_STEP,
    COLUMNS,
    DESCRIBE_STEP,
    EVALUATION_STEP,
    PROFILE_STEP,
    TRAINING,
    TRAINING_STEP,
    make_study_notice,
    parse_study,
    write_site_table,
)

MEMBERS = Members(clients=4)
POLICY = Policy(approval="automatic", tasks=tuple(JOBS))
CONSTANTS = "constants = { x = { centre = 0, spread = 1 }, y = { centre = 0, spread = 1 } }\n"
MANY_LEVELS = str([str(number) for number in range(900)])
THREE_SITES = 'clients = ["site-1", "site-2", "site-3"]\n'


def assess_text(directory, text, policy=POLICY, store=None, id_column=None, **terms):
    """Return the verdict and the kinds of risk. The site's table does not exist."""
    with_centres([[0.0, 0.0], [5.0, 5.0]], ("x", "y")).save(directory / "model.json")
    notice = make_study_notice(MEMBERS, parse_study(directory, text).study, **terms)
    site = Site(directory / "absent.csv", None, policy, id_column=id_column)
    outbox = Outbox(MEMBERS.federation, policy, store or MemoryStore())
    verdict = assess_study(notice, b"", "site-1", site, outbox, datetime.now(UTC))
    steps, origins = notice.list_steps("site-1"), notice.terms.model_origins
    risks = find_risks(steps, origins, policy, id_column, outbox.releases())
    return verdict, {risk.kind for risk in risks}


@pytest.mark.parametrize(
    "text",
    [
        COLUMNS + DESCRIBE_STEP + CLUSTERING_STEP + PROFILE_STEP + TRAINING_STEP + EVALUATION_STEP,
        COLUMNS + CONSTANTS + 'missing = "drop"',
        COLUMNS + 'missing = "mean"\nmissing_value = [".", "x=-99"]\nmin_clients = 3',
        COLUMNS + TRAINING + "holdout = 0.2\nmax_update = 1e4\nfraction = 0.5\nbatch_size = 16",
        'features = ["has_id"]\ncategories = { has_id = ["no", "yes"] }',
    ],
)
def test_ordinary_study_is_approved(tmp_path, text):
    verdict, kinds = assess_text(tmp_path, text)
    assert (verdict.kind, kinds) == ("approved", set())


@pytest.mark.parametrize(
    ("text", "expected_kind"),
    [
        (COLUMNS + TRAINING.replace('["0", "1", "2"]', MANY_LEVELS), RiskKind.ID_COLUMN),
        (COLUMNS + 'task = "fedavg"\nmodel = "linear"\ntarget = "Patient No"', RiskKind.ID_COLUMN),
        (COLUMNS + TRAINING.replace("kind", "Serial"), RiskKind.ID_COLUMN),
        (
            COLUMNS + CLUSTERING_STEP + PROFILE_STEP + f"categories = {{ z = {MANY_LEVELS} }}",
            RiskKind.ID_COLUMN,
        ),
        ('task = "profile"\nmodel = "model.json"', RiskKind.OUTSIDE_MODEL),
        (COLUMNS + 'missing_value = ["x=1017"]', RiskKind.SEARCH_MARKER),
        (COLUMNS + TRAINING + "max_update = 0.3", RiskKind.LOW_LIMIT),
        (COLUMNS + "max_rows = 200", RiskKind.LOW_LIMIT),
        (COLUMNS + CONSTANTS + 'missing = "mean"', RiskKind.CONSTANT_FILL),
        (COLUMNS + TRAINING + "local_steps = 1\nbatch_size = 1", RiskKind.SMALL_UPDATE),
        (COLUMNS + DESCRIBE_STEP + CLUSTERING_STEP + THREE_SITES, RiskKind.OWN_TOTALS),
        (
            COLUMNS + "".join(f'[[steps]]\nname = "c{number}"\n' for number in range(4)),
            RiskKind.REPEATED_RELEASE,
        ),
    ],
)
def test_unusual_study_is_rejected_with_ledger_line(tmp_path, text, expected_kind):
    store = MemoryStore()
    verdict, kinds = assess_text(tmp_path, text, store=store, id_column="serial")
    assert (verdict.kind, verdict.code, kinds) == ("rejected", Reason.UNUSUAL, {expected_kind})
    (entry,) = read_ledger(store).values()
    assert (entry.kind, entry.decision.decided_by) == ("rejected", "policy")
    assert entry.decision.reason == verdict.reason


def test_model_from_federation_is_not_unusual(tmp_path):
    text = 'task = "profile"\nmodel = "model.json"'
    verdict, kinds = assess_text(tmp_path, text, model_origins={"trial": "subtypes"})
    assert (verdict.kind, kinds) == ("approved", set())


@pytest.mark.parametrize(
    ("text", "permission"),
    [
        (COLUMNS + TRAINING + 'mode = "plain"', {"plain": True}),
        (COLUMNS + 'clients = ["site-1"]', {"min_clients": 1}),
    ],
)
def test_own_totals_need_express_permission(tmp_path, text, permission):
    store = MemoryStore()
    verdict, _ = assess_text(tmp_path, text, store=store)
    assert (verdict.code, read_ledger(store)) == (Reason.POLICY, {})
    verdict, kinds = assess_text(tmp_path, text, POLICY.but(**permission))
    assert (verdict.kind, kinds) == ("approved", {RiskKind.OWN_TOTALS})


def test_earlier_releases_count_towards_repeats(tmp_path):
    policy = POLICY.but(release_again=True)
    sites = {
        name: Site(write_site_table(tmp_path / f"{name}.csv", seed), None, policy)
        for seed, name in enumerate(MEMBERS.clients)
    }
    federation = InProcessFederation(sites, roster=MEMBERS.federation)
    for earlier_count in range(1, 4):
        federation.run(parse_study(tmp_path, COLUMNS + "clusters = 3").study.steps[0].job)
        store = MemoryStore(base=federation.stores["site-1"])
        _, kinds = assess_text(tmp_path, 'features = ["X"]', store=store)
        assert kinds == ({RiskKind.REPEATED_RELEASE} if earlier_count == 3 else set())
    _, kinds = assess_text(tmp_path, DESCRIBE_STEP + COLUMNS + THREE_SITES, store=store)
    assert kinds == {RiskKind.OWN_TOTALS}

    # Releases of a table that is gone say nothing about the site's current rows.
    releases = federation.outboxes["site-1"].releases()
    assert filter_current_releases(releases, tmp_path / "site-1.csv", POLICY) == releases
    assert filter_current_releases(releases, tmp_path / "site-2.csv", POLICY) == []


def test_existing_policy_file_is_manual(tmp_path):
    (tmp_path / "policy.toml").write_text("min_rows = 5")
    verdict, _ = assess_text(tmp_path, COLUMNS, Policy.of(tmp_path, None))
    assert verdict.kind == "pending"


def test_approved_studies_count_towards_repeats_before_they_run(tmp_path):
    store = MemoryStore()
    verdicts = [assess_text(tmp_path, COLUMNS, store=store)[0].kind for _ in range(4)]
    assert verdicts == ["approved", "approved", "approved", "rejected"]


@pytest.mark.parametrize(
    ("text", "clients"),
    [
        (COLUMNS, ["site-1", "site-2", "site-3", "site-3"]),
        (COLUMNS + THREE_SITES, ["site-1", "site-2"]),
        (COLUMNS + THREE_SITES, ["site-1", "site-2", "site-3", "site-4"]),
    ],
)
def test_terms_must_list_clients_of_signed_step(tmp_path, text, clients):
    with pytest.raises(ValueError, match=r"terms\.clients"):
        assess_text(tmp_path, text, clients=[clients])


def test_clients_outside_federation_do_not_count(tmp_path):
    verdict, _ = assess_text(tmp_path, COLUMNS, clients=[["site-1", "unknown-1", "unknown-2"]])
    assert verdict.code is Reason.POLICY
