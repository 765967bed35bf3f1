"""Makes each of Flower's handlers require a login and a role."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from django import db
from tornado.web import Application, Finish, RequestHandler

from steadybeat.access.authentication import LockedOutError
from steadybeat.access.principal import Principal
from steadybeat.access.roles import Role
from steadybeat.console.flower.login import Logins
from steadybeat.ledger.db import database
from steadybeat.tasks.compat import flower

logger = logging.getLogger(__name__)

_ROLE_TO_ACT = {
    "task search": Role.VIEWER,  # It searches by POST.
    "task": Role.OPERATOR,
    "revoke": Role.OPERATOR,
    "abort": Role.OPERATOR,
}
"""Any other change needs an admin: it sends arbitrary tasks, or alters a worker."""
_LOGIN_ADVICE = "Log in to the console first, or give your console account or a token from `steadybeat token create`."


def guard(application: Application, logins: Logins) -> None:
    # Logins get their own threads, because all of Flower's may be blocked on the broker.
    shared = {"logins": logins, "login_threads": ThreadPoolExecutor(2, "steadybeat-login")}
    roles = {flower.handler(purpose): role for purpose, role in _ROLE_TO_ACT.items()}
    application.settings["xsrf_cookies"] = True  # Makes Tornado call `check_xsrf_cookie` before any change.
    for rule in application.wildcard_router.rules:
        if rule.target is flower.handler("login"):  # Flower's OAuth page, which builds a handler of another class.
            rule.target = flower.handler("not found")
        if issubclass(rule.target, flower.handler("base")) and rule.target is not flower.handler("health"):
            own = {"role_to_act": roles.get(rule.target, Role.ADMIN)}
            rule.target = type(rule.target.__name__, (_Guarded, rule.target), shared | own)


class _Guarded(RequestHandler):
    logins: Logins
    login_threads: ThreadPoolExecutor
    role_to_act: Role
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
        reads = self.request.method in ("GET", "HEAD", "OPTIONS")
        needed = Role.VIEWER if reads else self.role_to_act
        if not principal.has_role(needed):
            raise self._refusal(403, f"This needs the role {needed.word}.")
        if needed > Role.VIEWER:
            logger.info("Flower: %s asks for %s", principal.name, self.request.path)
        self._may_act = principal.has_role(self.role_to_act)
        self.current_user = principal.name

    def on_finish(self) -> None:
        db.connections.close_all()  # A handler that has read a task's result has opened a connection.

    def render(self, template_name: str, **values: Any) -> "asyncio.Future[None]":
        return super().render(template_name, **flower.without_controls(values, hides=not self._may_act))

    async def _authenticate(self) -> Principal:
        future = self.login_threads.submit(self.logins.authenticate, self.request.headers, self.request.remote_ip or "")
        try:
            principal = await asyncio.wrap_future(future)
        except LockedOutError:
            raise self._refusal(429, "Too many failed attempts. Try again later.") from None
        except database.OUTAGES:
            raise self._refusal(503, "The database is unavailable, so no login can be checked.") from None
        if not principal:
            self.set_header("WWW-Authenticate", 'Basic realm="Steadybeat", charset="UTF-8"')
            raise self._refusal(401, _LOGIN_ADVICE)
        return principal

    def _refusal(self, status: int, text: str) -> Finish:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        return Finish(text + "\n")
