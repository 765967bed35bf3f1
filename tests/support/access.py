"""Runs the commands on users, groups and tokens in process, and reads what they audit."""

from click.testing import CliRunner

from steadybeat.cli import main, project
from steadybeat.config import mode
from steadybeat.ledger.models import Change


def steadybeat(*arguments, status=0, **variables):
    result = CliRunner().invoke(main, arguments, env=variables, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def trail():
    changes = Change.objects.filter(actor__startswith="cli:").order_by("id")
    return [(change.action, change.detail) for change in changes]


def stop_being_standalone(monkeypatch):
    monkeypatch.setattr(mode, "STANDALONE_SETTINGS", "those of another site")
    monkeypatch.setattr(project, "open_ledger", lambda: None)  # It would look for the host's Celery app.
