"""The search in runs' logs, errors and parameters."""

from functools import partial
from typing import Any

from ninja import Query
from pydantic import Field

from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.routing import Routes
from steadybeat.console.api.search.run_filters import RunQuery, position_of
from steadybeat.console.authorization import may_operate
from steadybeat.console.executors import load_executors
from steadybeat.ledger.search import logs

routes = Routes(tags=["Runs"])


class LogQuery(RunQuery, Paging):
    grep: str = Field(
        max_length=logs.PHRASE_LIMIT, pattern=r"\S", examples=["4711"], description="Plain text, found in any case."
    )


@routes.route("GET", "/logs", Role.VIEWER, logs.Results, scoped=True)
def search_logs(request: AuthenticatedRequest, query: Query[LogQuery]) -> Any:
    """The runs and steps whose log, error, parameters or parts hold `grep`, latest first. What is masked is not
    searched. It answers within two seconds; if `timed_out`, go on with `next_cursor`.
    """
    load_executors()
    wanted = query.wanted(request.principal.scope)
    sees_arguments = partial(may_operate, request.principal)
    start = position_of(query.cursor)
    return logs.results_data(logs.search(wanted, query.grep, query.limit, start, sees_arguments=sees_arguments))
