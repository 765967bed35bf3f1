from typing import Any

from kombu.transport import pyamqp

from steadybeat.tasks.broker.transports import OwnTls

_Plain: Any = pyamqp.Transport
_Tls: Any = pyamqp.SSLTransport


class Transport(OwnTls, _Plain):  # type: ignore[misc]
    def __init__(self, client: Any, **options: Any) -> None:
        # kombu passes the URL's parameters on under the Redis client's names. py-amqp has others.
        if isinstance(client.ssl, dict) and "ssl_cert_reqs" in client.ssl:
            client.ssl = {name.removeprefix("ssl_"): value for name, value in client.ssl.items()}
            if client.ssl.pop("check_hostname", True):
                client.ssl["server_hostname"] = client.hostname
        super().__init__(client, **options)


class TlsTransport(Transport, _Tls):  # type: ignore[misc]
    pass
