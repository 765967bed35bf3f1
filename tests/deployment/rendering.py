"""The chart as Helm renders it."""

import base64
import json
import shutil
import subprocess

import yaml

from tests.support import servers
from tests.support.cluster import ROOT

CHART = ROOT / "charts" / "steadybeat"
TRIAL = yaml.safe_load((CHART / "ci" / "trial-values.yaml").read_text())


def helm(*arguments, values):
    program = shutil.which("helm") or servers.missing("helm")
    command = [program, *arguments, CHART, "--namespace=jobs", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


class Release:
    def __init__(self, values, name="steadybeat"):
        done = helm("template", name, values=values)
        assert done.returncode == 0, done.stderr
        self.name, self.text = name, done.stdout
        self.objects = [found for found in yaml.safe_load_all(done.stdout) if found]

    def all(self, *kinds):
        return [found for found in self.objects if found["kind"] in kinds]

    def names(self, kind):
        return {found["metadata"]["name"].removeprefix(f"{self.name}-") for found in self.all(kind)}

    def get(self, kind, suffix):
        (found,) = (found for found in self.all(kind) if found["metadata"]["name"] == f"{self.name}-{suffix}")
        return found

    def workloads(self):
        return self.all("Deployment", "StatefulSet", "Job", "Pod")

    def hooks(self, event):
        return [found for found in self.objects if event in hook_events(found)]


def hook_events(found):
    return set(filter(None, found["metadata"].get("annotations", {}).get("helm.sh/hook", "").split(",")))


def pod_of(workload):
    return workload if workload["kind"] == "Pod" else workload["spec"]["template"]


def containers_of(workload):
    spec = pod_of(workload)["spec"]
    return spec.get("initContainers", []) + spec["containers"]


def data_of(found):
    is_secret = found["kind"] == "Secret"
    return {key: base64.b64decode(text).decode() if is_secret else text for key, text in found["data"].items()}


def variables_of(container):
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in container["env"]}


def alert_rules():
    """As a rule file of Prometheus. They select the service "steadybeat-web" in the namespace "jobs"."""
    return Release(TRIAL | {"monitoring": {"rules": {"enabled": True}}}).get("PrometheusRule", "alerts")["spec"]
