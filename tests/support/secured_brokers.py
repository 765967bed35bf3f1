"""Certificates, and brokers on loopback that speak TLS or fail over."""

import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import redis

from tests.support import servers
from tests.support.own_servers import OwnServer


class Authority:
    def __init__(self, folder):
        self._folder = folder
        self.file, self._key = self._make("ca", "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, name, alternative_names):
        """The files of a certificate and of its key."""
        extensions = ["-addext", f"subjectAltName={alternative_names}", "-addext", "basicConstraints=CA:FALSE"]
        return self._make(name, "-CA", self.file, "-CAkey", self._key, *extensions)

    def _make(self, name, *options):
        certificate, key = str(self._folder / f"{name}.crt"), str(self._folder / f"{name}.key")
        command = [shutil.which("openssl") or servers.missing("openssl"), "req", "-x509", "-nodes", "-days", "2"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj", f"/CN={name}"]
        subprocess.run([*command, "-out", certificate, "-keyout", key, *options], check=True, capture_output=True)
        return certificate, key


class TlsRedis(OwnServer):
    """Speaks only TLS. `lines` are added to its configuration."""

    def __init__(self, authority, identity, *lines, password=None, sentinel=False):
        super().__init__()
        self._mode = ["--sentinel"] if sentinel else []
        self._password, self._ca = password, authority.file
        certificate, key = identity
        own = ["bind 127.0.0.1", "port 0", f"tls-port {self.port}", "tls-replication yes", "tls-auth-clients no"]
        own += [f"tls-cert-file {certificate}", f"tls-key-file {key}", f"tls-ca-cert-file {authority.file}"]
        own += [f"requirepass {password}"] if password else []
        (self.folder / "redis.conf").write_text("\n".join([*own, *lines, ""]))

    def client(self):
        return redis.Redis("127.0.0.1", self.port, password=self._password, ssl=True, ssl_ca_certs=self._ca)

    def start(self):
        program = shutil.which("redis-server") or servers.missing("redis-server")
        self._launch([program, "redis.conf", *self._mode], lambda: servers.is_listening(self.port))


@contextmanager
def tls_proxy(identity, target, *, clients_of=None):
    """TLS in front of a plain server. It has `port`, and in `names` what clients sent as SNI."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity)
    if clients_of:
        context.load_verify_locations(clients_of.file)
        context.verify_mode = ssl.CERT_REQUIRED

    def relay(client, *_):
        with (
            suppress(OSError),
            context.wrap_socket(client, server_side=True) as outer,
            socket.create_connection(target) as inner,
        ):
            while True:
                for source in select.select([outer, inner], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    (inner if source is outer else outer).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as proxy:
        proxy.daemon_threads, proxy.port, proxy.names = True, proxy.server_address[1], []
        context.sni_callback = lambda _, name, __: proxy.names.append(name)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
