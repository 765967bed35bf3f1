"""The standalone app's kombu transports, which apply each broker address's own TLS parameters."""

from typing import Any

from kombu.transport import TRANSPORT_ALIASES

_ADVICE = "The URL's host must be a name in the certificate, and a private CA goes in STEADYBEAT_BROKER_CA_FILE"


def install() -> None:
    # By name, since importing the Redis client takes a tenth of a second.
    TRANSPORT_ALIASES.update(
        amqp=f"{__name__}.amqp:Transport",
        amqps=f"{__name__}.amqp:TlsTransport",
        redis=f"{__name__}.redis:Transport",
        rediss=f"{__name__}.redis:Transport",
        sentinel=f"{__name__}.redis:SentinelTransport",
    )


class PerAddressTls:
    """A mixin. List it before the kombu transport in a class's bases."""

    connection_errors: tuple[type[Exception], ...]

    def __init__(self, client: Any, **options: Any) -> None:
        if client.ssl == "false":  # A fallback URL without TLS has ssl=false, or it would inherit the first URL's TLS.
            client.ssl = False
        super().__init__(client, **options)  # type: ignore[call-arg]

    def establish_connection(self) -> Any:
        try:
            return super().establish_connection()  # type: ignore[misc]
        except self.connection_errors as error:
            if (text := self.explain(str(error))) == str(error):
                raise
            raise ConnectionError(text) from error

    def explain(self, error: str) -> str:
        # Match on the text, because the Redis client keeps nothing else of the original error.
        _, refused, cause = error.partition("certificate verify failed: ")
        return f"{refused}{cause.partition(' (_ssl.c')[0].rstrip('.')}. {_ADVICE}" if refused else error
