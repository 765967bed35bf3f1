"""Runs rendered pods as local processes. Only their mount points, addresses and ports are changed."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import requests

from tests.deployment import image
from tests.deployment.rendering import data_of, pod_of
from tests.support import servers


class Pod:
    def __init__(self, workload, existing, folder, image_variables, addresses=None):
        """`existing` are the Secrets and ConfigMaps in the cluster by now."""
        self.name, self.spec = workload["metadata"]["name"], pod_of(workload)["spec"]
        self.main = self.spec["containers"][0]
        self.folder, self.process = folder, None
        self.port = servers.free_port()
        self._image_variables = image_variables
        self._existing = {(found["kind"], found["metadata"]["name"]): data_of(found) for found in existing}
        self._user = image.as_user(self.spec["securityContext"]["runAsUser"])
        self._addresses = {"0.0.0.0": "127.0.0.1", **(addresses or {})}
        self._addresses |= {str(port["containerPort"]): str(self.port) for port in self.main.get("ports", ())}
        folder.mkdir()
        for volume in self.spec["volumes"]:
            self._make(volume)

    def start(self, *more_arguments):
        for container in self.spec.get("initContainers", ()):
            assert self._launch(container).wait() == 0, self.log()
        self.process = self._launch(self.main, *more_arguments)
        return self

    def run(self):
        return self.start().process.wait()

    def passes(self, kind):
        assert self.process.poll() is None, self.log()
        probe = self.main[f"{kind}Probe"]
        action = probe.get("httpGet") or probe["tcpSocket"]
        assert action["port"] in [port["name"] for port in self.main["ports"]]
        if "path" not in action:
            return servers.is_listening(self.port)
        with suppress(requests.RequestException):
            # A kubelet names the pod by its address.
            return self.get(action["path"], headers={"Host": "10.1.2.3"}).status_code == 200
        return False

    def get(self, path, **options):
        return requests.get(f"http://127.0.0.1:{self.port}{path}", timeout=30, allow_redirects=False, **options)

    def log(self):
        return (self.folder / "log").read_text()

    def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def _make(self, volume):
        (root := self.folder / volume["name"]).mkdir()
        if "emptyDir" in volume:
            root.chmod(0o777)
            return
        source = volume.get("configMap") or volume["secret"]
        data = self._existing[("ConfigMap", source["name"]) if "name" in source else ("Secret", source["secretName"])]
        # As a kubelet lays them out: behind links, so that all can be replaced at once.
        for item in source["items"]:
            (path := root / "..data" / item["path"]).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(data[item["key"]])
        for entry in (root / "..data").iterdir():
            (root / entry.name).symlink_to(f"..data/{entry.name}")

    def _launch(self, container, *more_arguments):
        mounts = {mount["mountPath"]: str(self.folder / mount["name"]) for mount in container.get("volumeMounts", ())}
        changes = mounts | self._addresses
        pattern = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, changes))})\b")

        def local(text):
            return pattern.sub(lambda match: changes[match[0]], text).replace("$$", "$")

        variables = self._image_variables | {"TMPDIR": mounts.get("/tmp", "")}
        for entry in container.get("env", ()):
            key = entry.get("valueFrom", {}).get("secretKeyRef")
            variables[entry["name"]] = (
                self._existing["Secret", key["name"]][key["key"]] if key else local(entry["value"])
            )
        command = [*map(local, container["command"] + container.get("args", [])), *more_arguments]
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                command,
                env=variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._user,
            )
