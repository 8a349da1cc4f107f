import pytest

from efdpc_common.errors import InputError
from efdpc_common.study.definition import ReclusterChoice, Study, StudyStep
from efdpc_common.tasks.clustering.publishing import PublishJob
from efdpc_common.tasks.job_files import load_job
from support.diagnostics import raises_diagnostic
from support.models import with_centres
from support.studies import (
    CLUSTERING_STEP,
    COLUMNS,
    DESCRIBE_STEP,
    EVALUATION_STEP,
    PROFILE_STEP,
    TRAINING_STEP,
    parse_study,
)

RECLUSTER_STEP = '[[steps]]\nname = "final"\ntask = "recluster"\nmodel = "subtypes"\n'


def test_job_file_is_study_of_one_step(tmp_path):
    study = parse_study(tmp_path, COLUMNS + "clusters = 3", "my job").study
    assert study.is_single_job and study.name == "my-job"
    assert study.steps[0].job.settings_digest == load_job(tmp_path / "my job.toml").settings_digest
    assert parse_study(tmp_path, COLUMNS + "approval_timeout = 5").study.approval_timeout == 5


def test_steps_inherit_applicable_settings(tmp_path):
    shared = COLUMNS + 'id = "pid"\nmissing = "drop"\nmissing_value = ["?", "z=-99"]\n'
    shared += 'transform = { x = "log" }\ncategories = { ward = ["a", "b"] }\n'
    description = DESCRIBE_STEP + 'features = ["x", "ward", "sex"]\ncategories = { sex = ["f"] }\n'
    steps = description + CLUSTERING_STEP + PROFILE_STEP + TRAINING_STEP + EVALUATION_STEP
    study = parse_study(tmp_path, shared + steps).study
    describe, clustering, profile, training, evaluation = (step.job for step in study.steps)
    assert describe.categories == {"ward": ("a", "b"), "sex": ("f",)}
    assert (clustering.features, clustering.categories) == (("x", "y"), {})
    assert (clustering.id, clustering.transform) == ("pid", {"x": "log"})
    assert (clustering.missing_value, profile.missing_value) == (("?",), ("?", "z=-99"))
    assert clustering.missing == training.missing == evaluation.missing == "drop"
    assert [step.source for step in study.steps] == [None, None, "subtypes", None, "risk"]
    assert Study.parse(study.pack(), "the test").digest == study.digest


def test_shared_bounds_apply_only_to_dp_steps(tmp_path):
    shared = COLUMNS + "bounds = { x = [0, 1], z = [0, 9] }\n"
    steps = DESCRIBE_STEP + 'features = ["z"]\nepsilon = 1\n' + CLUSTERING_STEP + "epsilon = 2\n"
    study = parse_study(tmp_path, shared + steps + TRAINING_STEP).study
    assert [list(step.job.bounds) for step in study.steps] == [["z"], ["x"], []]


def test_digest_covers_every_setting_but_recluster_choice(tmp_path):
    text = COLUMNS + CLUSTERING_STEP + RECLUSTER_STEP
    undecided = parse_study(tmp_path, text)
    decided = parse_study(tmp_path, "# a comment\n" + text + 'clusters = 2\nignore = ["y"]')
    assert undecided.choices == {}
    assert decided.choices == {"final": ReclusterChoice(clusters=2, ignore=("y",))}
    assert decided.study.digest == undecided.study.digest
    changes = [text.replace("3", "4"), "seed = 1\n" + text, text + DESCRIBE_STEP]
    digests = {parse_study(tmp_path, changed).study.digest for changed in changes}
    assert len(digests - {decided.study.digest}) == 3


def test_model_file_is_attached_and_changes_digest(tmp_path):
    digests = set()
    for offset in (0.0, 1.0):
        model = with_centres([[offset, 0.0], [5.0, 5.0]], ("x", "y"))
        model.save(tmp_path / "model.json")
        bundle = parse_study(tmp_path, PROFILE_STEP.replace("subtypes", "model.json"))
        assert bundle.packed_models == {"table": model.pack()}
        digests.add(bundle.study.digest)
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("steps = []", "1 to 100 steps"),
        ('steps = "all"', "[[steps]]"),
        ("[steps]\nname = 'a'", "[[steps]]"),
        (COLUMNS + "[[steps]]\nclusters = 3", "Step 1 has no name"),
        (COLUMNS + '[[steps]]\nname = "../x"', "name: must be 1 to 63"),
        (COLUMNS + '[[steps]]\nname = "report.html"', "reserved"),
        (COLUMNS + CLUSTERING_STEP + '[[steps]]\nname = "Subtypes"', "two steps"),
        (COLUMNS + CLUSTERING_STEP + "clustres = 2", 'step "subtypes": clustres: no such'),
        (COLUMNS + 'misssing = "drop"\n' + CLUSTERING_STEP, "did you mean missing?"),
        (COLUMNS + "holdout = 0.2\n" + CLUSTERING_STEP, "holdout applies to no step"),
        (COLUMNS + 'transform = { w = "log" }\n' + CLUSTERING_STEP, 'lists "w", which no step'),
        (COLUMNS + CLUSTERING_STEP + 'task = "publish"', "task must be"),
        (COLUMNS + PROFILE_STEP + CLUSTERING_STEP, "must come before"),
        (COLUMNS + PROFILE_STEP, "neither an earlier step nor a file"),
        (COLUMNS + DESCRIBE_STEP + PROFILE_STEP.replace("subtypes", "columns"), "not a clustering"),
        (COLUMNS + CLUSTERING_STEP + EVALUATION_STEP.replace("risk", "subtypes"), "trains no"),
        (COLUMNS + CLUSTERING_STEP + RECLUSTER_STEP + 'ignore = ["w"]', 'no feature "w"'),
        (COLUMNS + CLUSTERING_STEP + RECLUSTER_STEP + "peaks = 3", "peaks: no such"),
        (COLUMNS + "approval_timeout = 0\n" + CLUSTERING_STEP, "approval_timeout"),
        ("version = 2\nnovelty = 1\n" + CLUSTERING_STEP, "upgrade efdpc"),
        (
            "features = 3\ncategories = { a = 1 }\nmissing_value = [1]\n" + CLUSTERING_STEP,
            "features",
        ),
    ],
)
def test_invalid_study_names_file_and_cause(tmp_path, text, expected):
    with pytest.raises(InputError) as caught:
        parse_study(tmp_path, text)
    assert str(caught.value).startswith(f"{tmp_path / 'trial.toml'}: ")
    assert expected in str(caught.value)


def test_placeholder_card_must_match_source_step(tmp_path):
    study = parse_study(tmp_path, COLUMNS + CLUSTERING_STEP + PROFILE_STEP).study
    clustering, profile = study.steps
    forged = profile.but(job_text=profile.job_text.replace('["x","y"]', '["x"]'))
    with pytest.raises(InputError, match="does not match"):
        Study.parse(study.but(steps=(clustering, forged)).pack(), "the test")


def test_source_step_cannot_have_attached_model(tmp_path):
    study = parse_study(tmp_path, COLUMNS + CLUSTERING_STEP + PROFILE_STEP).study
    model = with_centres([[0.0, 0.0], [5.0, 5.0]], ("x", "y"))
    publish_job = PublishJob.checked(task="publish", name="subtypes").with_model(model)
    steps = (StudyStep(job_text=publish_job.as_json()), study.steps[1])
    with pytest.raises(InputError, match="cannot use the model"):
        Study.parse(study.but(steps=steps).pack(), "the test")


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (COLUMNS + '[[step]]\nname = "a"', "steps_not_tables"),
        (COLUMNS + CLUSTERING_STEP + "approval_timeout = 9", "study_setting_in_step"),
        (COLUMNS + CLUSTERING_STEP + '[[steps]]\nname = "a"\nmodel = "subtypes"', "missing_task"),
    ],
)
def test_common_typo_has_own_diagnostic(tmp_path, text, code):
    with raises_diagnostic(code):
        parse_study(tmp_path, text)
