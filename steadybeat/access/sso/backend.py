"""The authentication backend that a session names if it began at the provider."""

from typing import Any

from django.contrib.auth.backends import ModelBackend

from steadybeat.config import sso


class SignOnBackend(ModelBackend):
    """Takes no password. Where passwords are off, it is also the one that reads everyone's permissions."""

    def authenticate(self, *_arguments: Any, **_credentials: Any) -> None:
        return None

    async def aauthenticate(self, *_arguments: Any, **_credentials: Any) -> None:
        return None

    def get_user(self, user_id: Any) -> Any:
        return super().get_user(user_id) if sso.is_enabled() else None


PATH = f"{__name__}.{SignOnBackend.__name__}"
