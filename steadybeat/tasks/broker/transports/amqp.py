"""kombu's AMQP transports, with TLS parameters for each address."""

from typing import Any

from kombu.transport import pyamqp

from steadybeat.tasks.broker.transports import PerAddressTls

_Plain: Any = pyamqp.Transport
_Tls: Any = pyamqp.SSLTransport


class Transport(PerAddressTls, _Plain):  # type: ignore[misc]
    def __init__(self, client: Any, **options: Any) -> None:
        # kombu passes the URL's TLS parameters under the Redis client's names, but py-amqp uses different names.
        if isinstance(client.ssl, dict) and "ssl_cert_reqs" in client.ssl:
            client.ssl = {name.removeprefix("ssl_"): value for name, value in client.ssl.items()}
            if client.ssl.pop("check_hostname", True):
                client.ssl["server_hostname"] = client.hostname
        super().__init__(client, **options)


class TlsTransport(Transport, _Tls):  # type: ignore[misc]
    pass
