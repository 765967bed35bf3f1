"""Parses STEADYBEAT_BROKER_URL into the URL and options that kombu needs to verify TLS and find a Sentinel's master."""

import ssl
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from steadybeat.config.options import ConfigError, text_option
from steadybeat.config.servers import EMBEDDED_BROKER_SCHEME, checked_scheme

SENTINEL_TIMEOUT_SECONDS = 1.5
MASTER_TIMEOUT_SECONDS = 5
_OPTION = "STEADYBEAT_BROKER_URL"
_KOMBU = {"heartbeat", "login_method", "virtual_host", "userid", "password", "port", "insist", "credential_provider"}
_AMQP = {"ssl", "ssl_cert_reqs", "ssl_check_hostname", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_ciphers"}
_REDIS = _AMQP | {"ssl_ca_path", "ssl_ca_data", "ssl_password", "ssl_validate_ocsp", "ssl_validate_ocsp_stapled"}
_SENTINEL = {"master_name", "sentinel_username", "sentinel_password"}
_PARAMETERS: dict[str, set[str]] = {
    "redis": _REDIS,
    "rediss": _REDIS,
    "amqp": _AMQP,
    "amqps": _AMQP,
    "sentinel": _REDIS | _SENTINEL,
    EMBEDDED_BROKER_SCHEME: set(),
}


class Broker(NamedTuple):
    url: str
    """One or more addresses. Exactly those that use TLS have `ssl_cert_reqs` and `ssl_check_hostname`."""
    transport_options: dict[str, Any]


def configured() -> Broker:
    urls = [url.strip() for url in text_option("BROKER_URL", f"{EMBEDDED_BROKER_SCHEME}://").split(";")]
    schemes = {checked_scheme("BROKER_URL", url, tuple(_PARAMETERS), "redis://localhost:6379/0") for url in urls}
    addresses = [urlsplit(url) for url in urls]
    if schemes == {"sentinel"}:
        return _through_sentinels(addresses)
    if "sentinel" in schemes:
        raise ConfigError(f"{_OPTION} mixes sentinel:// with other kinds of address; list only Sentinels")
    first = _parameters(addresses[0])
    parameters = [_with_tls(address, _with_inherited_tls(first, address)) for address in addresses]
    if _tls_part(parameters[0]):
        parameters = [own if _tls_part(own) else own | {"ssl": "false"} for own in parameters]
    return Broker(";".join(map(_url, addresses, parameters)), {})


def _parameters(address: SplitResult) -> dict[str, str]:
    given = dict(parse_qsl(address.query))
    known = _PARAMETERS[address.scheme] | _KOMBU | {"connect_timeout"}
    if unknown := sorted(given.keys() - known):
        raise ConfigError(f'{_OPTION}: {address.scheme}:// takes no "{unknown[0]}", only {", ".join(sorted(known))}')
    return given


def _with_inherited_tls(first: dict[str, str], address: SplitResult) -> dict[str, str]:
    """The address's parameters. As in kombu, a fallback with no TLS parameters inherits those of the first address."""
    own = _parameters(address)
    if address.scheme not in ("rediss", "amqps") or _tls_part(own):
        return own
    return own | {name: value for name, value in _tls_part(first).items() if name in _PARAMETERS[address.scheme]}


def _tls_part(parameters: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in parameters.items() if name.startswith("ssl_")}


def _with_tls(address: SplitResult, given: dict[str, str]) -> dict[str, str]:
    parameters = {name: value for name, value in given.items() if name != "ssl"}
    is_asked_for = _choice(given, "ssl", "false", "true", "0", "1") in ("true", "1")
    if not (is_asked_for or address.scheme in ("rediss", "amqps") or _tls_part(given)):
        return parameters
    requirement = _choice(given, "ssl_cert_reqs", "required", "optional", "none")
    checks_name = _choice(given, "ssl_check_hostname", "true", "false", "1", "0") != "false" and requirement != "none"
    parameters |= {"ssl_cert_reqs": requirement, "ssl_check_hostname": str(checks_name).lower()}
    if "ssl_ca_certs" in given:
        parameters["ssl_ca_certs"] = _checked_ca_file(f"{_OPTION}: ssl_ca_certs", given["ssl_ca_certs"])
    elif file := text_option("BROKER_CA_FILE"):
        parameters["ssl_ca_certs"] = _checked_ca_file("STEADYBEAT_BROKER_CA_FILE", file)
    return parameters | _client_certificate(given)


def _choice(given: dict[str, str], name: str, *choices: str) -> str:
    """The first choice is the default."""
    value = given.get(name, choices[0]).lower().removeprefix("cert_")
    if value not in choices:
        raise ConfigError(f'{_OPTION}: {name} is "{given[name]}"; use one of {", ".join(choices)}')
    return value


def _checked_ca_file(source: str, file: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except OSError as error:
        raise ConfigError(f"{source}: cannot read a PEM certificate from {file}: {error.strerror}") from None
    return str(Path(file).absolute())


def _client_certificate(given: dict[str, str]) -> dict[str, str]:
    files = {name: str(Path(file).absolute()) for name, file in given.items() if name.endswith(("certfile", "keyfile"))}
    if not files:
        return {}
    if "ssl_certfile" not in files:
        raise ConfigError(f"{_OPTION}: ssl_keyfile needs ssl_certfile")
    try:
        # Without a password argument, OpenSSL would prompt on the terminal for an encrypted key.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(
            files["ssl_certfile"], files.get("ssl_keyfile"), given.get("ssl_password", "")
        )
    except OSError as error:
        names = " and ".join(files.values())
        raise ConfigError(f"{_OPTION}: cannot read a certificate and its key from {names}: {error.strerror}") from None
    return files


def _through_sentinels(addresses: list[SplitResult]) -> Broker:
    """All the addresses lead to one master, so a parameter given in any of them applies to all."""
    given: dict[str, str] = {}
    for address in addresses:
        login = {"the login": address.netloc.rpartition("@")[0], "the database": address.path.strip("/")}
        for name, value in (_parameters(address) | login).items():
            if value and given.setdefault(name, value) != value:
                raise ConfigError(f"{_OPTION}: the Sentinels' addresses differ in {name}; give it once")
    if "master_name" not in given:
        raise ConfigError(f"{_OPTION} needs the master's name, as in sentinel://host:26379/0?master_name=mymaster")
    user = given.pop("the login", "")
    path = "/" + given.pop("the database", "0")
    own = {name: given.pop(name, None) for name in _SENTINEL}
    parameters = _with_tls(addresses[0], given)
    to_sentinels = {"username": own["sentinel_username"], "password": own["sentinel_password"]}
    options: dict[str, Any] = {"master_name": own["master_name"], **_timeouts(MASTER_TIMEOUT_SECONDS)}
    # Without this, a worker waits 50 s for a master that has stopped responding.
    options["health_check_interval"] = MASTER_TIMEOUT_SECONDS
    tls: dict[str, Any] = _tls_part(parameters)
    if tls:
        tls |= {"ssl": True, "ssl_check_hostname": tls["ssl_check_hostname"] == "true"}
    options["sentinel_kwargs"] = to_sentinels | tls | _timeouts(SENTINEL_TIMEOUT_SECONDS)
    hosts = (f"{user}@{address.netloc.rpartition('@')[2]}".removeprefix("@") for address in addresses)
    return Broker(";".join(_url(SplitResult("sentinel", host, path, "", ""), parameters) for host in hosts), options)


def _timeouts(seconds: float) -> dict[str, Any]:
    # A machine that crashes does not close its connections, so without timeouts its clients would never fail over.
    return {"socket_timeout": seconds, "socket_connect_timeout": seconds}


def _url(address: SplitResult, parameters: dict[str, str]) -> str:
    return f"{address.scheme}://{address.netloc}{address.path}?{urlencode(parameters)}".removesuffix("?")
