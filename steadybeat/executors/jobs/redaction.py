"""Redacts the secrets in a job's settings for display, and restores them when edited settings are saved."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from steadybeat.executors.jobs.problems import InvalidJobError, field_problem
from steadybeat.executors.jobs.schema import Shape, shape_of
from steadybeat.executors.registry import registry
from steadybeat.executors.secrets import MASK, REFERENCE
from steadybeat.executors.settings_models import model_of, settings_model

NOT_RESTORED = f"{MASK} has no stored value to keep here; enter the secret again"

# One leading word is allowed, as in "Bearer ${secret:TOKEN}". Any other text next to a reference could itself be a
# secret.
_ONLY_REFERENCES = re.compile(rf"([A-Za-z]+ )?({REFERENCE.pattern}\W?)+")
_SECRET_KEY = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|cookie|(api|access|private|signing|encryption).?key"
    r"|(token|dsn|signature|webhook(.?url)?|(?<![a-z])(pass|pwd|auth|sig))$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:{]*:)([^\s/]+)(?=@)")
_URL_START = re.compile(r"^\s*([a-zA-Z][\w+.-]*)://([^\s/?#\\]*)")
_URL_PARAMETER = re.compile(r"([?&]([\w.-]+)=)([^\s&#'\"]+)")


def knows_secrets_of(executor: str) -> bool:
    """Whether this process can tell which of an executor's settings are secret. That needs the executor loaded."""
    return bool(registry.find(executor) or settings_model(executor))


def without_secrets(executor: str, settings: Any, placeholder: str) -> Any:
    """Replace each value that is declared secret, or looks like one, with the placeholder. References are kept."""
    shape = shape_of(settings_model(executor) or model_of(executor))
    return _redacted(settings, shape, not knows_secrets_of(executor), placeholder)


def with_stored_secrets(executor: str, settings: Any, stored: Any, placeholder: str) -> Any:
    """Restore the stored value wherever the settings still hold what `without_secrets` showed.

    Nothing is restored if the settings name a new server. Otherwise a user who may edit the job could have the secrets
    sent to a server of their own.
    """
    shown = without_secrets(executor, stored, placeholder)
    # An export's placeholder has a space, so a URL with it for a password seems to name another server.
    if servers_in(settings) - servers_in([stored, shown]):
        return settings
    return restored(settings, shown, stored)


def mask_secrets(executor: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as the console and the API show them. If the executor is not loaded here, every value is masked."""
    return dict(without_secrets(executor, settings, MASK))


def mask_with_model(
    model: type[BaseModel] | None, settings: dict[str, Any], *, hides_all: bool = False
) -> dict[str, Any]:
    return dict(_redacted(settings, shape_of(model), hides_all, MASK))


def restore_secrets(executor: str, submitted: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The submitted settings, with the stored value in place of each mask that `mask_secrets` put there.

    Raises InvalidJobError for a mask that matches no stored value, such as one inside a URL that was edited.
    """
    settings = with_stored_secrets(executor, submitted, stored, MASK)
    if fields := list(unrestored_fields(settings, stored, MASK)):
        raise InvalidJobError(field_problem("", field, NOT_RESTORED) for field in fields)
    return dict(settings)


def with_stored_values(settings: Any, stored: Any, placeholder: str) -> Any:
    """Restore the stored value for every placeholder, whether or not that value is a secret."""
    return restored(settings, _redacted(stored, shape_of(None), True, placeholder), stored)


def holds_secret(key: str, value: Any, shape: Shape) -> bool:
    return bool(_redacted(value, shape, _looks_secret(key, value, shape), MASK) != value)


def unrestored_fields(settings: Any, stored: Any, placeholder: str, path: str = "settings") -> Iterator[str]:
    """The paths that still hold a placeholder after restoring. It must not be saved as if it were the secret."""
    if isinstance(settings, dict | list):
        earlier = dict(_children(stored))
        for step, item in _children(settings):
            yield from unrestored_fields(item, earlier.get(step), placeholder, f"{path}.{step}")
    elif isinstance(settings, str) and settings != stored:
        mark = re.escape(placeholder)
        if settings == placeholder or re.search(rf":{mark}@|[?&][\w.-]+={mark}", settings):
            yield path


def servers_in(value: Any) -> set[str]:
    if isinstance(value, str):
        return {f"{scheme}://{authority.rpartition('@')[2]}".lower() for scheme, authority in _URL_START.findall(value)}
    return {server for _, item in _children(value) for server in servers_in(item)}


def _children(value: Any) -> list[tuple[Any, Any]]:
    return list(value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ())


def _redacted(value: Any, shape: Shape, is_secret: bool, placeholder: str) -> Any:
    is_secret = is_secret or shape.is_secret or shape.is_unknown
    if isinstance(value, dict):
        return {
            key: _redacted(item, shape.child(key), is_secret or _looks_secret(key, item, shape.child(key)), placeholder)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_redacted(item, shape.child(index), is_secret, placeholder) for index, item in enumerate(value)]
    if value is None or (isinstance(value, str) and _ONLY_REFERENCES.fullmatch(value)):
        return value
    if is_secret:
        return placeholder
    return _without_url_secrets(value, placeholder) if isinstance(value, str) else value


def _looks_secret(key: str, value: Any, shape: Shape) -> bool:
    return shape.is_free_form and not isinstance(value, bool) and value != "" and bool(_SECRET_KEY.search(key))


def _without_url_secrets(text: str, placeholder: str) -> str:
    def hide(lead: str, secret: str) -> str:
        return lead + (secret if _ONLY_REFERENCES.fullmatch(secret) else placeholder)

    text = _URL_PASSWORD.sub(lambda match: hide(match[1], match[2]), text)
    return _URL_PARAMETER.sub(
        lambda match: hide(match[1], match[3]) if match[2] == "key" or _SECRET_KEY.search(match[2]) else match[0], text
    )


def restored(value: Any, shown: Any, stored: Any) -> Any:
    """The value, with what is stored wherever it is still as that was shown."""
    if isinstance(value, dict) and isinstance(stored, dict):
        return {key: restored(item, shown.get(key), stored.get(key)) for key, item in value.items()}
    # If a list has changed length, positions no longer match and a secret could be restored into the wrong item.
    if isinstance(value, list) and isinstance(stored, list) and len(value) == len(stored):
        return list(map(restored, value, shown, stored))
    return stored if isinstance(value, str) and value == shown else value
