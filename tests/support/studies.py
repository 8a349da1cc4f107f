"""Study files, and the notices with which a server announces them."""

import secrets
import time

from efdpc_common.study.approval import ApprovalTerms, SignedRequest, StudyNotice, StudyRequest
from efdpc_common.study.files import load_study
from support.tables import blobs, write_csv

COLUMNS = 'features = ["x", "y"]\n'
DESCRIBE_STEP = '[[steps]]\nname = "columns"\ntask = "describe"\n'
CLUSTERING_STEP = '[[steps]]\nname = "subtypes"\nclusters = 3\n'
PROFILE_STEP = '[[steps]]\nname = "table"\ntask = "profile"\nmodel = "subtypes"\nfeatures = ["z"]\n'
TRAINING = (
    'task = "fedavg"\nmodel = "softmax"\ntarget = "kind"\nclasses = ["0", "1", "2"]\nrounds = 2\n'
)
TRAINING_STEP = '[[steps]]\nname = "risk"\n' + TRAINING
EVALUATION_STEP = '[[steps]]\nname = "scores"\ntask = "evaluate"\nmodel = "risk"\n'
ALL_TASKS = 'tasks = ["describe", "clustering", "profile", "fedavg", "evaluate"]\n'


def write_site_table(path, seed, row_count=150):
    """Write three clusters in x and y, with an outcome z, the true class and a serial number."""
    rows, kinds = blobs(row_count, seed)
    lines = [
        [*row, 10 * kind + index % 7, kind, 1000 * seed + index]
        for index, (row, kind) in enumerate(zip(rows.tolist(), kinds.tolist(), strict=True))
    ]
    return write_csv(path, lines, ("x", "y", "z", "kind", "serial"))


def parse_study(directory, text, name="trial"):
    path = directory / f"{name}.toml"
    path.write_text(text)
    return load_study(path)


def sign_study(members, study, analyst="analyst", request_id=None, again=False):
    request_id = request_id or secrets.token_hex(16)
    request = StudyRequest(id=request_id, analyst=analyst, study=study, again=again)
    return SignedRequest.from_request(request, members.keys[analyst])


def make_study_notice(members, study, analyst="analyst", **terms):
    defaults = {
        "clients": [step.job.invited(members.federation.clients) for step in study.steps],
        "expires_at": time.time() + 3600,
    }
    signed_request = sign_study(members, study, analyst)
    return StudyNotice(signed_request=signed_request, terms=ApprovalTerms(**defaults | terms))
