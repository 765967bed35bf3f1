import sys
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from steadybeat import Executor, Scheduler
from steadybeat.executors.secrets import MASK
from steadybeat.ledger.models import Job, Run
from steadybeat.testing import run_executor, simulate


class Tree(Executor):
    type = "tree"

    class Settings(BaseModel):
        failing_attempts: int = 0

    def do_execute(self, run):
        run.note(f"for {run.scheduled_for:%F %R %Z}")
        run.progress(1, 2, "mapping")
        run.map("branch", [2, 3])

    def branch(self, run, size):
        run.map("leaf", range(size))
        if size == 3 and run.attempt <= run.settings.failing_attempts:
            raise OSError("snapped")

    async def leaf(self, run, number):
        return number + 1

    def reduce(self, run, results):
        return sum(result.output for result in results if result.level == "leaf")


class Sharded(Executor):
    type = "sharded"

    def do_execute(self, run):
        return [run.shard.index, run.shard.total, run.shard.parameter]


class Keyed(Executor):
    type = "keyed"

    def do_execute(self, run):
        return run.idempotency_key


def counts(result):
    return [tuple(level.values()) for level in result.levels]


def test_parts_are_retried_and_only_a_successful_attempt_maps():
    retry = {"retry": {"attempts": 2}}
    result = run_executor(Tree, {"failing_attempts": 1}, parts=retry, scheduled_for="2027-01-01", timezone="Asia/Tokyo")
    assert (result.status, result.output, result.notes) == ("succeeded", 9, ["for 2027-01-01 00:00 JST"])
    assert result.progress == {"done": 1, "total": 2, "message": "mapping"}
    assert counts(result) == [("branch", 2, 2, 0), ("leaf", 5, 5, 0)]


def test_a_slots_idempotency_key_is_the_one_a_worker_gives_it_in_any_zone():
    in_tokyo = run_executor(Keyed, scheduled_for="2027-01-01 09:00", timezone="Asia/Tokyo")
    stored = Run(scheduled_for=datetime(2027, 1, 1, tzinfo=UTC))
    assert in_tokyo.output == stored.idempotency_key(Job(name="keyed"))


def test_failed_part_fails_the_run_after_reduce():
    result = run_executor(Tree, Tree.Settings(failing_attempts=1))
    assert (result.status, result.output, result.reason) == ("failed", 3, "1 of 4 parts failed")
    assert "OSError: snapped" in result.error
    assert counts(result) == [("branch", 2, 1, 1), ("leaf", 2, 2, 0)]


def test_unlimited_retries_end():
    result = run_executor(Tree, {"failing_attempts": 10**6}, parts={"retry": {"attempts": "unlimited"}})
    assert result.status == "failed"


def test_shards_and_broadcast():
    assert run_executor(Sharded, shards=["eu", "us"]).output == [[0, 2, "eu"], [1, 2, "us"]]
    assert run_executor(Sharded, broadcast=True).output[0]["output"] == [0, 1, "in-process"]


def test_what_a_worker_would_refuse_is_refused():
    class Unsendable(Tree):
        def do_execute(self, run):
            run.map("leaf", [object()])

    assert "is not JSON data" in run_executor(Unsendable).reason
    with pytest.raises(ValueError, match='did you mean "failing_attempts"'):
        run_executor(Tree, {"failing_attempt": 1})


class Office(Scheduler):
    name = "office"
    timezone = "America/New_York"

    def configure(self):
        self.events = []
        self.task("hourly").call(lambda run: self.events.append(run.last_success_at)).every_hour()
        self.task("nightly").call(lambda run: 1 / (run.attempt - 1)).daily_at("01:30").retry(attempts=2)
        self.task("boot").call(dict).on_startup()
        self.task("poll").call(dict).second_delay("10h").when(lambda run: run.scheduled_for.hour < 12)
        self.xtask("off").call(dict).every_minute()

    def on_startup(self):
        self.events.append("up")

    def on_shutdown(self):
        self.events.append("down")


def test_simulation_lists_slots_in_order_across_a_clock_change():
    runs = simulate(Office, "2026-11-01", "2026-11-01")
    assert [f"{run.task} {run.at:%R %Z}" for run in runs[:6]] == [
        "hourly 00:00 EDT",
        "boot 00:00 EDT",
        "poll 00:00 EDT",
        "hourly 01:00 EDT",
        "nightly 01:30 EDT",
        "hourly 01:00 EST",
    ]
    assert (len(runs), {run.result for run in runs}) == (25 + 1 + 1 + 3, {None})


def test_simulation_can_execute_on_its_clock():
    office = Office()
    runs = simulate(office, "2026-11-01", "2026-11-01", execute=True)
    assert [run.result.status for run in runs if run.task == "poll"] == ["succeeded", "succeeded", "skipped"]
    assert [(run.result.attempt, run.result.output) for run in runs if run.task == "nightly"] == [(2, 1)]
    assert (office.events[:3], office.events[-1]) == (["up", None, runs[0].at], "down")


def test_simulation_refuses_a_range_without_end():
    office = Office()
    office.task("spin").call(dict).second_delay(0)
    with pytest.raises(ValueError, match='over 100,000 slots, at the task "spin"'):
        simulate(office, "2027-01-01", "2027-01-01")


def test_what_a_body_prints_reaches_its_notes_and_the_tests_output_with_secrets_masked(monkeypatch, capsys):
    class Chatty(Executor):
        type = "chatty"

        async def do_execute(self, run):
            print("token", run.settings["token"])
            run.note("between")
            sys.stderr.write("unfinished")

    monkeypatch.setenv("STEADYBEAT_SECRET_TOKEN", "hunter2hunter2")
    streams = (sys.stdout, sys.stderr)
    assert run_executor(Chatty, {"token": "${secret:TOKEN}"}).notes == [f"token {MASK}", "between", "unfinished"]
    assert (capsys.readouterr().out, (sys.stdout, sys.stderr)) == (f"token {MASK}\n", streams)


def test_parameters_are_checked_and_lie_over_the_settings_as_text():
    class Greet(Executor):
        type = "greet"

        class Settings(BaseModel):
            greeting: str
            who: str

        def do_execute(self, run):
            return f"{run.settings.greeting} {run.settings.who}"

    assert run_executor(Greet, {"greeting": "Hi"}, parameters={"who": "${secret:X}"}).output == "Hi ${secret:X}"
    for parameters in (None, {}, {"who": []}):
        with pytest.raises(ValueError, match="who"):
            run_executor(Greet, {"greeting": "Hi"}, parameters=parameters)
