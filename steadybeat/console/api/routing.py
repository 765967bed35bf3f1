"""Declares routes, none of which can be without a role or ignore a part of its request."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import ninja
from django.http import HttpRequest

from steadybeat.access.roles import Role
from steadybeat.console.api.failures import STATUSES, Failure
from steadybeat.console.api.security import BearerToken, ConsoleSession
from steadybeat.console.api.unknown_input import refuse_unread_input

View = TypeVar("View", bound=Callable[..., Any])

# Older releases take a pair, of which those that have `Status` warn.
_with_status: Callable[[int, Any], Any] = getattr(ninja, "Status", lambda *pair: pair)


class Routes(ninja.Router):
    def route(
        self, method: str, path: str, needed: Role, response: Any, *, status: int = 200, listed: bool = True
    ) -> Callable[[View], View]:
        def declare(view: View) -> View:
            @wraps(view)
            def checked(request: HttpRequest, **arguments: Any) -> Any:
                refuse_unread_input(request, operation)
                answer = view(request, **arguments)
                return answer if status == 200 else _with_status(status, answer)

            self.add_api_operation(
                path,
                [method],
                checked,
                auth=[BearerToken(needed), ConsoleSession(needed)],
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
