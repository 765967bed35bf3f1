"""The console's own server, and Debian's nginx and Prometheus as its clients. All listen on loopback."""

import re
import shutil

import requests
import yaml

from tests.support import servers
from tests.support.cluster import ROOT
from tests.support.own_servers import OwnServer
from tests.support.waiting import wait_for


def start_web(cluster, **env):
    """Returns its port."""
    port = servers.free_port()
    web = cluster.spawn("-m", "steadybeat", "web", f"--port={port}", label="web", env=env)
    wait_for(lambda: web.poll() is not None or servers.is_listening(port))
    assert web.poll() is None, cluster.logs()
    return port


def documented_location():
    """The manual's `location` block for nginx."""
    return re.search(r"```nginx\n(.*?)```", (ROOT / "docs/how-to/deployment.md").read_text(), re.DOTALL)[1]


class Nginx(OwnServer):
    """Speaks only TLS. Set `location` before starting it."""

    location = ""

    def __init__(self, identity):
        self._program = shutil.which("nginx") or servers.missing("nginx")
        super().__init__()
        self._identity = identity

    def start(self):
        certificate, key = self._identity
        buffers = (f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {" ".join(buffers)}
                server {{
                    listen 127.0.0.1:{self.port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
                    {self.location}
                }}
            }}""")
        command = [self._program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
        self._launch(command, lambda: servers.is_listening(self.port))


class Prometheus(OwnServer):
    def __init__(self, scrapes, rules):
        self._program = shutil.which("prometheus") or servers.missing("prometheus")
        super().__init__()
        intervals = {"scrape_interval": "3s", "evaluation_interval": "1s"}
        settings = {"global": intervals, "scrape_configs": scrapes, "rule_files": ["rules.yaml"]}
        (self.folder / "prometheus.yaml").write_text(yaml.dump(settings))
        (self.folder / "rules.yaml").write_text(yaml.dump(rules))

    def start(self):
        options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
        command = [self._program, *options, f"--web.listen-address=127.0.0.1:{self.port}"]
        self._launch(command, lambda: servers.is_listening(self.port) and self._get("/-/ready").ok)

    def ask(self, path, **query):
        return self._get(f"/api/v1/{path}", **query).json()["data"]

    def values(self, expression):
        return [float(each["value"][1]) for each in self.ask("query", query=expression)["result"]]

    def _get(self, path, **query):
        return requests.get(f"http://127.0.0.1:{self.port}{path}", query, timeout=30)
