"""What `steadybeat check` looks at. Each check yields its findings."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from celery import Celery
from django.conf import settings
from django.core import checks
from django.urls import URLResolver, get_resolver

from steadybeat.cli.paging import in_pages
from steadybeat.cli.terminal import counted
from steadybeat.config import ConfigError, flag_option, logs, mode, text_option, web
from steadybeat.console.ui import links, static_files
from steadybeat.executors.jobs.problems import some_names
from steadybeat.executors.registry import CELERY_PREFIX, registry
from steadybeat.executors.scheduler.service import schedulers
from steadybeat.executors.text import suggestion
from steadybeat.ledger import nodes, queries, smoke_test
from steadybeat.ledger.db import database
from steadybeat.ledger.jobs import definition
from steadybeat.ledger.jobs.channel_names import KnownChannels
from steadybeat.ledger.models import Role
from steadybeat.tasks import compat, discovery, preflight, probes
from steadybeat.tasks.compat import flower


class Finding(NamedTuple):
    verdict: Literal["ok", "warning", "failed"]
    text: str


def check_options() -> None:
    """Raises ConfigError for an option that would stop one of the processes. The alerts check their own."""
    preflight.check_settings()
    flag_option("ALLOW_CONSOLE_COMMANDS")
    flag_option("ALLOW_CONSOLE_SECRETS")
    probes.chosen_port()
    web.metrics_job_limit()
    web.flower_max_tasks()
    if mode.is_standalone():
        logs.console_handler()
        flag_option("LOG_RUN_OUTPUT")
        web.proxy_count()
        if text_option("SECRET_KEY"):  # Without one, asking would create a key.
            web.secret_key()


def options() -> Iterator[Finding]:
    check_options()
    yield Finding("ok", f"the default time zone is {definition.default_timezone()}")


def modules(app: Celery) -> Iterator[Finding]:
    compat.check()
    discovery.load_modules(app)
    yield Finding("ok", f"{counted(len(registry.executors), 'executor')} loaded")
    try:
        flower.check()
    except ConfigError as error:  # Nothing else needs Flower.
        yield Finding("warning", str(error))


def ledger() -> Iterator[Finding]:
    preflight.check_database()
    try:
        smoke_test.fire_and_claim()
    except Exception as error:  # Drivers and engines have errors of their own.
        cause = f"{type(error).__name__}: {database.describe(error)}"
        raise ConfigError(f"beat and workers could not fire and claim a run: {cause}") from None
    finally:
        database.close_own_connection()
    yield Finding("ok", f"{database.connection().display_name} answers and is migrated")


def system(*, with_database: bool) -> Iterator[Finding]:
    messages = checks.run_checks(databases=[database.alias()] if with_database else None)
    heard = [message for message in messages if message.level >= checks.WARNING and not message.is_silenced()]
    for message in heard:
        text = f"{message.obj}: {message.msg}" if message.obj else message.msg
        hint, code = f" {message.hint}" if message.hint else "", f" ({message.id})" if message.id else ""
        yield Finding("failed" if message.is_serious() else "warning", text + hint + code)
    if not heard:
        yield Finding("ok", "the system checks pass")
    # Only a warning, since the image of a beat or a worker needs no static files.
    has_urls = not mode.is_standalone() and getattr(settings, "ROOT_URLCONF", None)
    if has_urls and _includes_console(get_resolver()) and static_files.are_missing():
        yield Finding("warning", static_files.NOT_COLLECTED)


def jobs() -> Iterator[Finding]:
    current = queries.jobs().filter(retired_at=None)
    faults = [
        f'job "{job.name}" is set aside: {job.problem}'
        for job in in_pages(current.exclude(problem="").only("name", "problem"), "name")
    ]
    # A worker may have been started with modules that this process was not given.
    workers = nodes.live(Role.WORKER, database.now()).values_list("executors", flat=True)
    on_workers = {executor for executors in workers for executor in executors}
    enabled = current.filter(enabled=True)
    for executor in enabled.order_by("executor").values_list("executor", flat=True).distinct():
        if executor not in on_workers and (lack := _lack_of(executor)):
            users = enabled.filter(executor=executor).order_by("name").values_list("name", flat=True)
            faults.append(f"job {some_names(list(users))}: {lack}")
    yield from (Finding("failed", fault) for fault in faults)
    if not faults:
        yield Finding("ok", f"{counted(current.count(), 'job')}, none flagged or without its executor")


def channels() -> Iterator[Finding]:
    known = KnownChannels()
    users: defaultdict[str, list[str]] = defaultdict(list)
    naming = queries.jobs().filter(retired_at=None, policy_json__contains='"channels":')
    for job in in_pages(naming.only("name", "policy_json"), "name"):
        for channel in job.policy.alerts.channels or ():
            users[channel].append(job.name)
    # A beat refuses these, so they may never be stored.
    for spec in (spec for scheduler in schedulers for spec in scheduler.specs()):
        for channel in known.unknown(spec.alerts.channels or ()):
            users[channel].append(spec.name)
    unknown = known.unknown(sorted(users))
    for channel in unknown:
        yield Finding("failed", f"job {some_names(sorted(set(users[channel])))}: {known.error_for(channel)}")
    if users and not known.names:
        yield Finding("warning", f"jobs name {some_names(sorted(users))}, but no channel is set up here or on a beat")
    elif not unknown:
        yield Finding("ok", "no job names an unknown alert channel")


def processes() -> Iterator[Finding]:
    alive = {role: nodes.live(role, database.now()).count() for role in Role}
    text = " and ".join(counted(count, role) for role, count in alive.items())
    yield Finding("ok" if all(alive.values()) else "warning", f"{text} alive")


def _includes_console(urls: URLResolver) -> bool:
    included = (each for each in urls.url_patterns if isinstance(each, URLResolver))
    return urls.app_name == links.APP_NAME or any(map(_includes_console, included))


def _lack_of(executor: str) -> str:
    name = executor.removeprefix(CELERY_PREFIX)
    kind, known = ("executor", registry.executors) if name == executor else ("Celery task", registry.celery_tasks())
    if name in known:
        return ""
    return f'no {kind} "{name}"{suggestion(name, known) or "; load its module with STEADYBEAT_MODULES"}'
