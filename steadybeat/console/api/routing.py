"""A router whose every route requires a role and rejects unknown input."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import ninja

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console.api.failures import STATUSES, Failure
from steadybeat.console.api.security import BearerToken, ConsoleSession
from steadybeat.console.api.unknown_input import reject_unknown_input
from steadybeat.console.authorization import Subject, authorize

View = TypeVar("View", bound=Callable[..., Any])

# Older releases of ninja take a (status, body) pair. Newer ones have `Status`, and warn about a pair.
_with_status: Callable[[int, Any], Any] = getattr(ninja, "Status", lambda *pair: pair)


class Routes(ninja.Router):
    def route(
        self,
        method: str,
        path: str,
        needed: Role,
        response: Any,
        *,
        status: int = 200,
        listed: bool = True,
        scoped: bool = False,
    ) -> Callable[[View], View]:
        """See `authorize` for where the role is needed, and for `scoped`."""

        def declare(view: View) -> View:
            @wraps(view)
            def checked(request: AuthenticatedRequest, **arguments: Any) -> Any:
                request.role = authorize(
                    request.principal, needed, Subject(request.principal.scope, arguments), is_scoped=scoped
                )
                reject_unknown_input(request, operation)
                result = view(request, **arguments)
                return result if status == 200 else _with_status(status, result)

            self.add_api_operation(
                path,
                [method],
                checked,
                auth=[BearerToken(needed, is_scoped=scoped), ConsoleSession(needed, is_scoped=scoped)],
                response={status: response, STATUSES: Failure},
                operation_id=view.__name__,
                summary=view.__name__.replace("_", " ").capitalize(),
                description=f"{' '.join((view.__doc__ or '').split())} Role: {needed.word}.".strip(),
                include_in_schema=listed,
                openapi_extra={"x-role": needed.word},
            )
            operation = self.path_operations[path].operations[-1]
            return view

        return declare
