"""API tokens."""

from typing import Any, Literal

from django.views.decorators.debug import sensitive_variables
from ninja import Query
from pydantic import BaseModel, Field

from steadybeat.access import models, teams, tokens
from steadybeat.access.principal import AuthenticatedRequest
from steadybeat.access.roles import Role
from steadybeat.console.api import outputs
from steadybeat.console.api.inputs import BODY, Input, PathName, Text
from steadybeat.console.api.paging import Paging
from steadybeat.console.api.people import roles
from steadybeat.console.api.routing import Routes
from steadybeat.console.people import acts
from steadybeat.executors.jobs.fields import PositiveDuration
from steadybeat.ledger import shapes
from steadybeat.ledger.errors import NotFoundError

routes = Routes(tags=["Tokens"])

TOKEN_PATH = "/tokens/{path:token_name}"
TokenRole = Literal["viewer", "operator", "admin", "metrics"]


class Token(BaseModel):
    name: str
    role: TokenRole
    teams: list[str] = Field(description="The role holds only for the jobs of these teams. Empty for any.")
    jobs: list[str] = Field(description="The role holds only for the jobs of these names. Empty for any.")
    groups: list[str] = Field(description="Those whose approvals it may answer.")
    created_by: str
    created_at: shapes.Time
    expires_at: shapes.Time | None
    last_used_at: shapes.Time | None = Field(description="To the minute.")


class CreatedToken(Token, roles.Warned):
    secret: str = Field(description="It cannot be read again.")


class NewToken(Input):
    name: Text
    role: TokenRole = "viewer"
    # An empty list is refused: a script that found no teams must not get a token for all of them.
    teams: list[Text] | None = Field(None, min_length=1, description="Holds the role to the jobs of these teams.")
    jobs: list[Text] | None = Field(None, min_length=1, description="Holds it to these jobs. With `teams`, to both.")
    groups: list[Text] = Field([], description="Lets it answer the approvals that name these groups.")
    expires_in: PositiveDuration | None = Field(None, description="Without it, the token never expires.")


class TokenFilter(Paging):
    search: Text = Field("", description="A part of the name, in any case.")


@routes.route("GET", "/tokens", Role.ADMIN, outputs.Page[Token])
def list_tokens(request: AuthenticatedRequest, query: Query[TokenFilter]) -> Any:
    """By name, with those that have expired."""
    return query.page(tokens.listed(query.search), "name", _data)


@routes.route("POST", "/tokens", Role.ADMIN, CreatedToken, status=201)
@sensitive_variables()
def create_token(request: AuthenticatedRequest, body: NewToken = BODY) -> Any:
    """Only this answer has the secret. A token that expires cannot create one that lasts longer."""
    secret = acts.create_token(
        request.principal,
        body.name,
        Role[body.role.upper()],
        body.expires_in,
        team_names=body.teams or (),
        job_names=body.jobs or (),
        group_names=body.groups,
    )
    warnings = teams.warnings(body.teams or (), body.jobs or ())
    return _data(_named(body.name)) | {"secret": secret, "warnings": warnings}


@routes.route("GET", TOKEN_PATH, Role.ADMIN, Token)
def get_token(request: AuthenticatedRequest, token_name: PathName) -> Any:
    return _data(_named(token_name))


@routes.route("DELETE", TOKEN_PATH, Role.ADMIN, None, status=204)
def revoke_token(request: AuthenticatedRequest, token_name: PathName) -> Any:
    """It stops working at once. The tokens that it made stay valid."""
    tokens.revoke(token_name, actor=request.principal.actor)


def _named(name: str) -> models.Token:
    if token := tokens.listed().filter(name=name).first():
        return token
    raise NotFoundError(f'no token named "{name}"')


def _data(token: models.Token) -> dict[str, Any]:
    data = {key: getattr(token, key) for key in Token.model_fields}
    return data | {"role": Role(token.role).word} | {key: data[key] or [] for key in ("teams", "jobs", "groups")}
