"""The settings of the `http` executor."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, JsonValue
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from steadybeat.executors.builtin.http_client import DEFAULT_PORTS
from steadybeat.executors.jobs.fields import PositiveDuration, Section, listed
from steadybeat.executors.secrets import PossibleSecret


def web_url(text: str) -> Url:
    """Raises ValueError without repeating the URL, which may hold a password."""
    try:
        url = parse_url(text.strip())
    except LocationParseError:
        url = Url()
    if url.scheme not in DEFAULT_PORTS or not url.host:
        raise ValueError("must be a valid URL that starts with http:// or https://")
    return url


def _url(text: str) -> str:
    web_url(text)
    return text


def _upper(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("a header's name has no spaces, colons or letters beyond ASCII")
    if name.lower() in ("content-length", "transfer-encoding"):
        raise ValueError("this header follows from the body; leave it out")
    return name


def _header_value(value: PossibleSecret) -> PossibleSecret:
    text = value.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("must be one line of ASCII text")
    return PossibleSecret(text)


Method = Annotated[Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"], BeforeValidator(_upper)]
Headers = dict[Annotated[str, AfterValidator(_header_name)], Annotated[PossibleSecret, AfterValidator(_header_value)]]
Statuses = Annotated[list[Annotated[int, Field(ge=200, le=599)]], BeforeValidator(listed)]


class HttpSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    url: Annotated[str, AfterValidator(_url)]
    method: Method = "GET"
    headers: Headers = {}
    body: JsonValue = Field(default=None, description="Text is sent as it is, anything else as JSON")
    timeout: PositiveDuration = Field(default=timedelta(seconds=30), description="For the whole exchange")
    success_status: Statuses = Field(default=[], description="The statuses that count as success; by default any 2xx")
    success_field: str = Field(default="", description="A dotted path into the JSON response, such as result.code")
    success_value: JsonValue = Field(default=True, description="What that field must equal")
