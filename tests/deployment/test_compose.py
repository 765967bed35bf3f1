import re

import click
import yaml

from steadybeat.cli import main
from tests.deployment.rendering import CHART
from tests.support.cluster import ROOT

TEXT = (ROOT / "compose.yaml").read_text()
SERVICES = yaml.safe_load(TEXT)["services"]


def test_every_command_is_one_that_steadybeat_has():
    lines = [line.split()[1:] for line in SERVICES["setup"]["command"][0].splitlines()]
    for arguments in [*lines, *(SERVICES[name]["command"] for name in ("beat", "worker", "web", "flower"))]:
        command, context = main, click.Context(main)
        while isinstance(command, click.Group):
            command, arguments = command.get_command(context, arguments[0]), arguments[1:]
        assert not command.make_context("steadybeat", arguments).params.get("celery_options")


def test_only_loopback_is_published_and_no_secret_has_a_default():
    published = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert published == ["127.0.0.1:8000:8000", "127.0.0.1:5555:5555"]
    for variable in ("SERVERS_PASSWORD", "ADMIN_PASSWORD", "STEADYBEAT_SECRET_KEY"):
        assert set(re.findall(rf"\$\{{{variable}(:?[-?])", TEXT)) == {":?"}


def test_the_chart_the_image_and_the_package_agree():
    values, chart = (yaml.safe_load((CHART / name).read_text()) for name in ("values.yaml", "Chart.yaml"))
    assert f'\nversion = "{chart["appVersion"]}"\n' in (ROOT / "pyproject.toml").read_text()
    assert f"\nUSER {values['podSecurityContext']['runAsUser']}:" in (ROOT / "Dockerfile").read_text()
    for server in ("postgresql", "redis"):
        assert SERVICES[server]["image"] == values["trial"][server]["image"]
