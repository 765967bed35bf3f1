from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import requests
from celery import Celery

from steadybeat.access import tokens
from steadybeat.access.roles import Role
from steadybeat.cli import services
from steadybeat.config import ConfigError, broker
from steadybeat.ledger import operations
from steadybeat.tasks.broker import transports
from tests.support import engine, servers
from tests.support.own_servers import OwnRedis
from tests.support.secured_brokers import Authority, TlsRedis, tls_proxy
from tests.support.up import wait_for_line
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(params=["rediss", "amqps"])
def serve(request, authority):
    """Starts a broker with a certificate for a name, and gives its URL at "localhost"."""

    def serve(name, *, asks_for_certificate=False):
        identity = authority.issue(name, f"DNS:{name}")
        if request.param == "rediss":
            lines = ["tls-auth-clients yes"] if asks_for_certificate else []
            return f"rediss://localhost:{stack.enter_context(TlsRedis(authority, identity, *lines)).port}/0"
        plain = urlsplit(servers.url_of("rabbitmq"))
        clients_of = authority if asks_for_certificate else None
        proxy = stack.enter_context(tls_proxy(identity, (plain.hostname, plain.port), clients_of=clients_of))
        return f"amqps://{plain.username}:{plain.password}@localhost:{proxy.port}{plain.path}"

    with ExitStack() as stack:
        yield serve


@pytest.fixture
def refusal(monkeypatch):
    monkeypatch.setattr("kombu.transport._transport_cache", {})  # Earlier tests may have used kombu's own.
    transports.install()

    def refusal(url, ca_file=""):
        monkeypatch.setenv("STEADYBEAT_BROKER_URL", url)
        monkeypatch.setenv("STEADYBEAT_BROKER_CA_FILE", ca_file)
        try:
            app = Celery(set_as_current=False, fixups=[])
            app.conf.broker_write_url, app.conf.broker_transport_options = broker.configured()
            services.check_broker(app)
        except ConfigError as error:
            return str(error)
        return ""

    return refusal


def test_the_chain_and_the_name_are_verified_at_each_address(serve, authority, refusal):
    right = serve("localhost")
    wrong = serve("other.test")
    ca = authority.file
    down = f"{urlsplit(right).scheme}://127.0.0.1:{servers.free_port()}"
    assert "certificate verify failed" in refusal(right)
    assert "STEADYBEAT_BROKER_CA_FILE" in refusal(right)
    assert "not valid for 'localhost'" in refusal(wrong, ca)
    assert "not valid for '127.0.0.1'" in refusal(right.replace("localhost", "127.0.0.1"), ca)
    assert refusal(f"{down};{wrong}", ca)
    assert refusal(f"{down};{right}")
    assert not refusal(right, ca)
    assert not refusal(f"{down};{wrong};{right}", ca)
    assert not refusal(f"{down}?ssl_ca_certs={ca};{right}")
    assert not refusal(f"{wrong}?ssl_check_hostname=false", ca)
    assert not refusal(f"{wrong}?ssl_cert_reqs=CERT_NONE")


def test_a_client_certificate_is_presented(serve, authority, refusal):
    url = serve("localhost", asks_for_certificate=True)
    certificate, key = authority.issue("client", "DNS:client")
    assert refusal(url, authority.file)
    assert not refusal(f"{url}?ssl_certfile={certificate}&ssl_keyfile={key}", authority.file)


@pytest.mark.parametrize(("scheme", "server"), [("rediss", "redis"), ("amqps", "rabbitmq")])
def test_each_address_sends_its_own_name(scheme, server, authority, refusal):
    plain = urlsplit(servers.url_of(server))
    with tls_proxy(authority.issue("other.test", "DNS:other.test"), (plain.hostname, plain.port)) as proxy:
        assert refusal(f"{scheme}://127.0.0.1:{proxy.port};{scheme}://localhost:{proxy.port}", authority.file)
    assert list(dict.fromkeys(proxy.names)) == [None, "localhost"]


def test_a_plain_fallback_stays_plain(refusal):
    with OwnRedis() as server:
        assert not refusal(f"rediss://127.0.0.1:{servers.free_port()};{server.url}")


@pytest.mark.parametrize(
    ("url", "ca_file", "complaint"),
    [
        ("rediss://127.0.0.1:1", "/no/such.pem", "STEADYBEAT_BROKER_CA_FILE: cannot read a PEM certificate from /no/"),
        (f"amqps://127.0.0.1:1?ssl_ca_certs={__file__}", "", "ssl_ca_certs: cannot read a PEM certificate"),
        ("amqps://127.0.0.1:1?ssl_certfile=/no/such.pem", "", "cannot read a certificate and its key from /no/"),
        ("rediss://127.0.0.1:1?ssl_cert_reqs=maybe", "", "use one of required, optional, none"),
        ("rediss://127.0.0.1:1?ssl_cacerts=x", "", 'takes no "ssl_cacerts"'),
        ("sentinel://127.0.0.1:1/0", "", "needs the master's name"),
        ("sentinel://127.0.0.1:1?master_name=a;sentinel://127.0.0.1:2?master_name=b", "", "differ in master_name"),
        ("sentinel://127.0.0.1:1?master_name=a;redis://127.0.0.1:2", "", "list only Sentinels"),
    ],
)
def test_a_mistake_in_the_url_is_named(url, ca_file, complaint, refusal):
    assert complaint in refusal(url, ca_file)


def test_beat_worker_and_flower_pass_over_an_impostor_and_work_over_tls(serve, authority, cluster):
    right = serve("localhost")
    if right.startswith("amqps"):
        cluster._shared_broker = servers.url_of("rabbitmq")  # So that its queues are deleted.
    cluster.env["STEADYBEAT_BROKER_URL"] = f"{serve('other.test')};{right}"
    cluster.env["STEADYBEAT_BROKER_CA_FILE"] = authority.file
    flower = cluster.spawn("-m", "celery", "-A", "steadybeat", "flower", f"--port={(port := servers.free_port())}")
    _, worker = cluster.start(concurrency=1)
    engine.define("job", "manual")
    operations.run_now("job", actor="test")
    cluster.wait_for_runs(status="succeeded")
    assert "certificate is not valid for 'localhost'" in worker.log_path.read_text()

    wait_for_line(flower, "Flower is ready on 127.0.0.1")
    workers = f"http://127.0.0.1:{port}/api/workers?refresh=1"
    assert requests.get(workers).status_code == 401
    login = {"Authorization": f"Bearer {tokens.create('viewer', Role.VIEWER, actor='test')}"}
    wait_for(lambda: worker.node_name in requests.get(workers, headers=login).text)
