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


class OwnTls:
    """Goes before one of kombu's transports."""

    connection_errors: tuple[type[Exception], ...]

    def __init__(self, client: Any, **options: Any) -> None:
        if client.ssl == "false":  # A plain fallback says so, or it would have the first address's TLS.
            client.ssl = False
        super().__init__(client, **options)  # type: ignore[call-arg]

    def establish_connection(self) -> Any:
        try:
            return super().establish_connection()  # type: ignore[misc]
        except self.connection_errors as error:
            if (text := self.explained(str(error))) == str(error):
                raise
            raise ConnectionError(text) from error

    def explained(self, error: str) -> str:
        # By its text, which is all that the Redis client keeps of it.
        _, refused, cause = error.partition("certificate verify failed: ")
        return f"{refused}{cause.partition(' (_ssl.c')[0].rstrip('.')}. {_ADVICE}" if refused else error
