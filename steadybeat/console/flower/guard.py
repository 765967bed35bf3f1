"""Makes each of Flower's handlers require a login and a global role and keep to the ledger, and audits what acts."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from celery import states
from django import db
from tornado.web import Application, Finish, RequestHandler

from steadybeat.access.authentication import LockedOutError
from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.console.flower import acts, console_login, redaction
from steadybeat.console.flower.corrections import Corrections
from steadybeat.console.flower.login import Logins
from steadybeat.console.flower.verdicts import Verdict
from steadybeat.ledger.db import database
from steadybeat.ledger.models import Part
from steadybeat.tasks.compat import flower

logger = logging.getLogger(__name__)

_ROLE_TO_READ = {"metrics": Role.METRICS}
"""Anything else needs a viewer."""
_ROLE_TO_ACT = {
    "task search": Role.VIEWER,  # It searches by POST.
    "task": Role.OPERATOR,
    "revoke": Role.OPERATOR,
    "abort": Role.OPERATOR,
}
"""Any other change needs an admin: it sends arbitrary tasks, or alters a worker."""
_NO_GLOBAL_ROLE = "Flower shows the tasks of all jobs, so it needs a role for the whole installation."


def guard(application: Application, logins: Logins) -> Corrections:
    """The caller has to keep the corrections going."""
    as_viewers_see_it = flower.filtered_copy(application, redaction.task_for_viewers, redaction.reply_for_viewers)
    corrections = Corrections(application, as_viewers_see_it)
    shared = {
        "corrections": corrections,
        "logins": logins,
        # The database gets its own threads, because all of Flower's may be blocked on the broker.
        "login_threads": ThreadPoolExecutor(2, "steadybeat-login"),
        "audit_threads": ThreadPoolExecutor(2, "steadybeat-audit"),
        "as_viewers_see_it": as_viewers_see_it,
    }
    tables: dict[str, dict[str, Any]] = {"role_to_read": _ROLE_TO_READ, "role_to_act": _ROLE_TO_ACT, "act": acts.ACTS}
    application.settings["xsrf_cookies"] = True  # Makes Tornado call `check_xsrf_cookie` before any change.
    for rule in application.wildcard_router.rules:
        if rule.target is flower.handler("login"):  # Flower's OAuth page, which builds a handler of another class.
            rule.target = flower.handler("not found")
        if (purpose := flower.purpose_of(rule.target)) not in ("health", "static"):
            own = {name: table[purpose] for name, table in tables.items() if purpose in table}
            base = _BASES.get(purpose, _Audited if "act" in own else _Guarded)
            rule.target = type(rule.target.__name__, (base, rule.target), shared | own)
    return corrections


class _Guarded(RequestHandler):
    corrections: Corrections
    logins: Logins
    login_threads: ThreadPoolExecutor
    as_viewers_see_it: Application
    principal: Principal
    role_to_read = Role.VIEWER
    role_to_act = Role.ADMIN
    _may_act = False

    def check_xsrf_cookie(self) -> None:
        """Rejects cross-site requests, to which a browser also adds its credentials. Flower does so only from 2.2."""
        site = self.request.headers.get("Sec-Fetch-Site")
        origin = self.request.headers.get("Origin")
        if site != "same-origin" and (site or (origin and urlsplit(origin).netloc != self.request.host)):
            raise self._refusal(403, "Another site may not change anything here.")

    async def prepare(self) -> None:
        self.set_header("X-Frame-Options", "DENY")
        self.set_header("Cache-Control", "no-store")
        principal = await self._authenticate()
        if address := console_login.without_marker(self.request):
            raise self._redirection(address)
        reads = self.request.method in ("GET", "HEAD", "OPTIONS")
        needed = self.role_to_read if reads else self.role_to_act
        if principal.role is None:
            raise self._lacking_role(_NO_GLOBAL_ROLE)
        if not principal.has_role(needed):
            where = " for the whole installation" if principal.grants else ""
            raise self._lacking_role(f"This needs the role {needed.word}{where}.")
        if needed > Role.VIEWER:
            logger.info("Flower: %s asks for %s", principal.name, self.request.path)
        if not principal.has_role(Role.OPERATOR):
            self.application = self.as_viewers_see_it
        self._may_act = principal.has_role(self.role_to_act)
        self.principal = principal
        self.current_user = principal.name

    def on_finish(self) -> None:
        db.connections.close_all()  # A handler that has read a task's result has opened a connection.

    def render(self, template_name: str, **values: Any) -> "asyncio.Future[None]":
        return super().render(template_name, **flower.without_controls(values, hides=not self._may_act))

    async def _authenticate(self) -> Principal:
        future = self.login_threads.submit(self.logins.authenticate, self.request.headers, self.request.remote_ip or "")
        is_locked_out = False
        try:
            if principal := await asyncio.wrap_future(future):
                return principal
        except LockedOutError:
            is_locked_out = True
        except database.OUTAGES:
            raise self._refusal(503, "The database is unavailable, so no login can be checked.") from None
        if address := console_login.address_for(self.request, flower.path_of(self.application)):
            raise self._redirection(address)
        if is_locked_out:
            raise self._refusal(429, "Too many failed attempts. Try again later.")
        if console_login.wants_dialog(self.request):
            self.set_header("WWW-Authenticate", 'Basic realm="Steadybeat", charset="UTF-8"')
        raise self._refusal(401, self.logins.advice)

    async def _catch_up(self, task_id: str = "") -> Verdict | None:
        try:
            return await self.corrections.catch_up(task_id)
        except database.OUTAGES:
            raise self._refusal(503, "The database is unavailable, so the states of runs are not known.") from None

    def _redirection(self, address: str) -> Finish:
        self.set_header("Location", address)
        return self._refusal(302, address)

    def _lacking_role(self, text: str) -> Finish:
        if not (page := console_login.page_with_way_back(self.request, text)):
            return self._refusal(403, text)
        self.set_status(403)
        self.set_header("Content-Type", "text/html; charset=utf-8")
        return Finish(page)

    def _refusal(self, status: int, text: str) -> Finish:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        return Finish(text + "\n")


class _ShowingTasks(_Guarded):
    async def prepare(self) -> None:
        await super().prepare()
        task_id = next(iter(self.path_args), "")
        if (verdict := await self._catch_up(task_id)) and not flower.task_of(self.application, task_id):
            fields = verdict.fields | {"name": verdict.name}
            self.application = flower.with_task(self.application, task_id, verdict.work.worker, fields)


class _ShowingResult(_Guarded):
    async def prepare(self) -> None:
        """A project's own result backend does not hear of a run that is cancelled or lost."""
        await super().prepare()
        [task_id] = self.path_args
        if (verdict := await self._catch_up(task_id)) and verdict.state in states.PROPAGATE_STATES:
            fields = verdict.fields
            outcome = {"state": verdict.state, "result": fields["exception"], "traceback": fields["traceback"]}
            raise Finish({"task-id": task_id} | outcome)


class _Audited(_Guarded):
    act: acts.Act
    audit_threads: ThreadPoolExecutor
    _is_recorded = False

    async def post(self, subject: str) -> None:
        self._action = acts.TERMINATED if flower.asks_to_terminate(self) else self.act.action
        self._detail = {self.act.subject: subject} | flower.options_of_command(self)
        if self.act.subject == "id":
            await self._cancel_runs(subject)
        # Not by the answer: Flower may wait for a result, or fail to read one, after it has sent the task.
        flower.watch_commands(self, self._record)
        answering: Any = super().post(subject)
        if inspect.isawaitable(answering):
            await answering
        if self.get_status() == 200:
            self._record({})

    async def _cancel_runs(self, task_id: str) -> None:
        try:
            self._is_recorded = await asyncio.wrap_future(self._submit(acts.cancel_runs, task_id))
        except database.OUTAGES:
            raise self._refusal(503, "The database is unavailable, so nothing can be stopped.") from None

    def _record(self, facts: dict[str, str]) -> None:
        if not self._is_recorded:
            self._is_recorded = True
            self._submit(acts.record, self._detail | facts).result()

    def _submit(self, write: Callable[..., Any], argument: object) -> Future[Any]:
        def write_and_close() -> Any:
            try:
                return write(self.principal.actor, self._action, argument)
            finally:
                db.connections.close_all()

        return self.audit_threads.submit(write_and_close)


class _Aborting(_Audited):
    """To abort a run is to cancel it. What an abort would not stop is refused."""

    async def post(self, subject: str) -> None:
        verdict = await self._catch_up(subject)
        if verdict and verdict.work.is_finished and verdict.state:
            raise self._refusal(409, f"It has already ended: {verdict.work.status}.")
        if verdict and isinstance(verdict.work, Part):
            raise self._refusal(409, f"This is a part, which cannot be aborted. Abort its run, {verdict.work.run_id}.")
        await super().post(subject)

    async def _cancel_runs(self, task_id: str) -> None:
        await super()._cancel_runs(task_id)
        ignores_it = flower.ignores_abort(self.application, task_id)
        if self._is_recorded and (ignores_it or not flower.can_abort(self, task_id)):
            raise Finish({"message": f"Aborted '{task_id}'"})
        if ignores_it:
            raise self._refusal(409, "This task is no AbortableTask, so an abort would not stop it. Terminate it.")


_BASES = {
    **dict.fromkeys(("task", "task info", "task list", "task search"), _ShowingTasks),
    "task result": _ShowingResult,
    "abort": _Aborting,
}
