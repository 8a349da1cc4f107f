"""Handles studies in a running client: takes them in, and sends the server each verdict."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from efdpc_client.approval.assessment import assess_study
from efdpc_client.approval.mailbox import (
    DECISIONS_DIRECTORY,
    OperatorDecision,
    iter_decision_files,
)
from efdpc_client.approval.site_settings import SiteSettings, store_site_settings
from efdpc_client.rounds import calls
from efdpc_client.rounds.follower import ClientContext
from efdpc_client.rounds.problems import explain
from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.logs import log, warn
from efdpc_common.reasons import Reason
from efdpc_common.rpc.waiting import Changes, first_of
from efdpc_common.storage.store import Store
from efdpc_common.study.approval import StudyNotice, Verdict, VerdictKind

#: The seconds between two checks for the operator's decisions.
_POLL_INTERVAL = 0.25


class ApprovalAgent:
    def __init__(
        self, context: ClientContext, home: Path, store: Store, on_decision: Callable[[], None]
    ) -> None:
        """`on_decision` is called after each verdict that does not come straight from a notice."""
        self._context = context
        self._approvals = context.outbox.approvals
        self._home = home
        self._store = store
        self._on_decision = on_decision
        #: By study id, the verdicts that the server has yet to confirm.
        self._unsent_verdicts: dict[str, Verdict] = {}
        self._verdict_changes = Changes()
        #: By study id, the notices and models that could not be stored for a full disk.
        self._unstored_studies: dict[str, tuple[StudyNotice, bytes]] = {}
        self._has_stored_settings = False

    async def run(self) -> NoReturn:
        """Run until cancelled."""
        await first_of(self._send_verdicts(), self._poll_decisions())

    def receive_study(self, notice: StudyNotice, joined_models: bytes) -> None:
        """Assess an announced study, and queue the verdict for the server."""
        context = self._context
        study_id = notice.request.id
        was_unstored = self._unstored_studies.pop(study_id, None) is not None
        status = self._approvals.statuses.get(study_id)
        try:
            # A decided study stays valid even if its analyst has replaced its key since.
            if not (status and status.is_decided):
                notice.signed_request.verify_signature(context.me.federation)
            self._store_settings()
            now = datetime.now(UTC)
            verdict = assess_study(
                notice, joined_models, context.me.name, context.site, context.outbox, now
            )
        except Exception as error:
            problem = explain(error, context.site)
            verdict = Verdict.from_rejection(problem.code, problem.text)
            if problem.code is Reason.STORAGE:
                self._unstored_studies[study_id] = (notice, joined_models)
                if was_unstored:
                    return
        self._publish_verdict(study_id, notice.request.study.name, verdict)

    def close_studies(self, study_ids: list[str]) -> None:
        for study_id in study_ids:
            self._unstored_studies.pop(study_id, None)
        with suppress(Failure):  # The next connection closes them again.
            self._approvals.close_studies(study_ids)

    def close_other_studies(self, open_ids: tuple[str, ...]) -> None:
        self._unstored_studies.clear()  # The open ones are announced again.
        with suppress(Failure):
            self._approvals.close_other_studies(open_ids)

    def _store_settings(self) -> None:
        context = self._context
        if not self._has_stored_settings:
            settings = SiteSettings.from_site(context.site, context.me.federation)
            store_site_settings(self._store, settings)
            self._has_stored_settings = True

    def _publish_verdict(self, study_id: str, name: str, verdict: Verdict) -> None:
        if verdict.kind is VerdictKind.PENDING:
            warn("study awaits approval", study=study_id, name=name, action="run `efdpc review`")
        elif verdict.kind is VerdictKind.APPROVED:
            log("study approved", study=study_id, name=name)
        else:
            code = str(verdict.code)
            warn("study rejected", study=study_id, name=name, reason=verdict.reason, code=code)
        self._unsent_verdicts[study_id] = verdict
        self._verdict_changes.notify()

    async def _send_verdicts(self) -> NoReturn:
        """Send one verdict at a time, so that the server's last for a study is the latest."""
        while True:
            await self._verdict_changes.until(lambda: self._unsent_verdicts)
            study_id, verdict = next(iter(self._unsent_verdicts.items()))
            try:
                await calls.send_verdict(self._context.server, study_id, verdict)
            except (Refusal, InputError) as error:
                if error.code is Reason.STORAGE:
                    await asyncio.sleep(_POLL_INTERVAL)
                    continue
                warn("verdict not delivered", study=study_id, reason=str(error))
            if self._unsent_verdicts[study_id] is verdict:
                del self._unsent_verdicts[study_id]

    async def _poll_decisions(self) -> NoReturn:
        with suppress(OSError):  # The client creates it, so that it may delete any file in it.
            (self._home / DECISIONS_DIRECTORY).mkdir(mode=0o700, exist_ok=True)
        while True:
            for notice, joined_models in list(self._unstored_studies.values()):
                self.receive_study(notice, joined_models)
                if notice.request.id not in self._unstored_studies:
                    self._on_decision()
            for path in iter_decision_files(self._home):
                with suppress(Failure, OSError):  # The file stays, for the next attempt.
                    self._apply_decision_file(path)
            await asyncio.sleep(_POLL_INTERVAL)

    def _apply_decision_file(self, path: Path) -> None:
        try:
            decision = OperatorDecision.load(path)
            study_id = decision.study_id
            if study_id not in self._approvals.statuses:
                raise InputError(
                    "unknown_study", t"{path} names no study that this client has received."
                )
            now = datetime.now(UTC)
            self._approvals.apply_operator_decision(
                study_id, decision.approve, decision.reason, now
            )
        except InputError as error:
            warn("decision not applied", reason=str(error))
        else:
            status = self._approvals.statuses[study_id]
            self._publish_verdict(study_id, status.name, status.verdict)
            self._on_decision()
        path.unlink()
