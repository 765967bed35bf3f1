"""What an installation shows its users. As a script: reads requests from one JSON file, writes answers to another.

A request is "GET /path", "steadybeat ARGUMENTS" or "login NAME". They share a process, since each start takes a second.
"""

import json
import shlex
import sys
from pathlib import Path

import yaml
from click.testing import CliRunner
from django.test import Client

from steadybeat.cli import main, project

PASSWORD = "pässwörd-für-alle"


def ask(cluster, requests, token):
    """The answer to each request, from a process in the cluster's environment."""
    asked, answered = cluster.folder / "requests.json", cluster.folder / "answers.json"
    asked.write_text(json.dumps({"requests": list(requests), "token": token}))
    process = cluster.spawn("-m", __name__, str(asked), str(answered), label="showing")
    assert process.wait() == 0, process.log_path.read_text()
    return json.loads(answered.read_text())


def _answer(request, token):
    kind, _, rest = request.partition(" ")
    client = Client(SERVER_NAME="localhost", raise_request_exception=True)
    if kind == "steadybeat":
        result = CliRunner().invoke(main, shlex.split(rest), catch_exceptions=False)
        if result.exit_code:
            return f"exit status {result.exit_code}: {result.output}"
        return json.loads(result.stdout) if "--json" in rest else yaml.safe_load(result.stdout)
    if kind == "login":
        client.post("/login/", {"username": rest, "password": PASSWORD})
        response = client.get("/api/v1/me")
    else:
        response = client.get(f"/api/v1{rest}", headers={"Authorization": f"Bearer {token}"})
    return response.json() if response.status_code == 200 else f"HTTP {response.status_code}"


if __name__ == "__main__":
    project.open_ledger(modules=True)
    given = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps({each: _answer(each, given["token"]) for each in given["requests"]}))
