from pathlib import PurePosixPath

from tests.deployment.rendering import Release


def test_every_container_finds_the_brokers_ca():
    broker = {"url": "rediss://redis.test", "caSecret": "redis-tls", "caSecretKey": "root.pem"}
    release = Release({"database": {"url": "postgres://a:b@db.test/c"}, "broker": broker, "flower": {"enabled": True}})
    assert {"Deployment", "Job"} <= {workload["kind"] for workload in release.workloads()}
    for workload in release.workloads():
        pod = workload["spec"].get("template", workload)["spec"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for container in pod["containers"] + pod.get("initContainers", []):
            variables = {variable["name"]: variable.get("value") for variable in container["env"]}
            file = PurePosixPath(variables["STEADYBEAT_BROKER_CA_FILE"])
            (mount,) = (mount for mount in container["volumeMounts"] if mount["mountPath"] == str(file.parent))
            items = [{"key": "root.pem", "path": file.name}]
            assert volumes[mount["name"]]["secret"] == {"secretName": "redis-tls", "items": items}
