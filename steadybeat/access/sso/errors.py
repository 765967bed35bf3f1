"""Why a login through the provider did not succeed. The messages are shown and logged, so they hold no secret."""


class SignOnError(Exception):
    pass


class ProviderError(SignOnError):
    """The provider is down, slow or not what the options say."""


class InvalidLoginError(SignOnError):
    """What came back from the provider proves no login."""


class NoAccessError(SignOnError):
    """The provider knows the person, but they get nothing here."""
