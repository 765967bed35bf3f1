"""The rule `on_output`."""

from datetime import timedelta

import pytest

import steadybeat
from steadybeat.alerts import mutes
from steadybeat.alerts.models import Alert
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.ledger import operations
from steadybeat.ledger.enqueued.pulling import Ended
from steadybeat.ledger.runs import finishing, logs, postgres_fast_path
from tests.support import engine
from tests.support.alerting import Sender, raised

ON = {"on_output": True}


def lines(claim, *texts, is_printed=True):
    return [logs.Line(claim.at, 20, text, is_printed) for text in texts]


def run_printing(*texts, name="job", status=Status.SUCCEEDED, is_printed=True):
    """The first line is stored while the run goes on, and the others with its outcome."""
    claim = engine.claim(operations.run_now(name, actor="test"))
    logs.write_notes(claim.run.id, lines(claim, *texts[:1], is_printed=is_printed), None)
    outcome = Outcome(status, reason="" if status is Status.SUCCEEDED else "boom")
    return finishing.report_outcome(claim.run, outcome, lines(claim, *texts[1:], is_printed=is_printed))


def sent():
    return list(Alert.objects.order_by("id").values_list("rule", "printed"))


@pytest.mark.every_database
def test_each_run_that_printed_sends_one_message(clock):
    engine.define(alerts=ON)
    run_printing()
    run_printing(" ", "\t")
    run_printing("a note", "another", is_printed=False)
    run_printing("one", "two")
    run_printing("three", status=Status.FAILED)
    run_printing("four", status=Status.FAILED)
    run_printing("five", status=Status.CANCELLED)
    assert sent() == [("output", "one\ntwo"), ("failed", "three"), ("output", "four"), ("output", "five")]


def test_a_success_notice_has_the_output_and_its_limit_drops_none(clock):
    engine.define(alerts=ON | {"on_success": True})
    run_printing("one")
    run_printing("two")
    assert sent() == [("succeeded", "one"), ("output", "two")]


def test_the_projects_default_and_a_jobs_own_choice(clock, options):
    engine.define("default")
    engine.define("off", alerts={"on_output": False})
    run_printing("before", name="default")
    options(ALERT_ON_OUTPUT="true")
    run_printing("after", name="default")
    run_printing("never", name="off")
    assert sent() == [("output", "after")]


@pytest.mark.every_database
@pytest.mark.parametrize("by_default", [False, True])
def test_enqueued_runs_that_end_together_each_send_theirs(clock, options, by_default):
    options(ALERT_ON_OUTPUT=by_default)
    engine.define(overlap="allow", alerts={} if by_default else ON)
    steadybeat.enqueue_many("job", [{}] * 3)
    ended = [Ended(claim, Outcome(Status.SUCCEEDED), lines(claim, "hello")) for claim in engine.pull(3)]
    engine.puller().exchange(ended, None)
    assert sent() == [("output", "hello")] * 3


@pytest.mark.parametrize("vendor", ["postgres"])
def test_the_fast_path_leaves_a_run_whose_lines_were_stored_earlier(db):
    engine.define(alerts=ON)
    claim = engine.claim_by_fast_path_first(operations.run_now("job", actor="test").id, engine.claimant())
    logs.write_notes(claim.run.id, lines(claim, "early"), None)
    assert claim.job_version
    assert not postgres_fast_path.try_finish(claim, Outcome(Status.SUCCEEDED), None)


def test_the_message_keeps_text_as_text(clock, hook):
    engine.define(alerts=ON)
    run = run_printing("\x1b[31ma\tb\x1b[0m\x07", "<!channel>")
    Sender(clock).work()
    assert hook.titles == ["[output] job"]
    assert hook.payloads[0]["message"].splitlines()[1:] == [
        "A run printed something. It succeeded.",
        f"Run: steadybeat logs {run.id}",
        "",
        "Output:",
        "a       b ",
        "<\N{ZERO WIDTH SPACE}!\N{ZERO WIDTH SPACE}channel>",
    ]


def test_long_output_keeps_its_start_and_its_end(clock):
    engine.define(alerts=ON)
    claim = engine.claim(operations.run_now("job", actor="test"))
    logs.write_notes(claim.run.id, lines(claim, "first", *["x" * 100] * 2000, "last"), None)
    engine.report(claim)
    [(_, printed)] = sent()
    assert (printed[:6], printed[-5:]) == ("first\n", "\nlast")
    assert len(printed) <= 10_000


def test_a_digest_has_each_output(clock, hook):
    for name in "abcde":
        engine.define(name, alerts=ON)
        run_printing(f"said by {name}", name=name)
    Sender(clock).work()
    [payload] = hook.payloads
    assert all(f"said by {name}" in payload["message"] for name in "abcde")


def test_it_reaches_no_pager(clock, pager):
    engine.define(alerts=ON)
    run_printing("hello")
    Sender(clock).work()
    assert (raised(), pager()) == (["output"], [])


def test_a_mute_drops_it(clock, hook):
    engine.define(alerts=ON)
    mutes.mute("job", until=clock.now + timedelta(seconds=5), actor="test")
    run_printing("hello")
    Sender(clock).work(20, step=2)
    assert (raised(), hook.payloads) == (["output"], [])


@pytest.mark.every_database
def test_a_workflow_sends_its_steps_output_at_its_end(clock):
    graph = {"one": {"executor": "noop"}, "two": {"executor": "noop", "after": ["one"]}}
    engine.define(executor=None, steps=graph, alerts=ON)
    workflow = engine.start_workflow(engine.run_now())
    for name in graph:
        claim = engine.claim(engine.steps(workflow)[name])
        finishing.report_outcome(claim.run, Outcome(Status.SUCCEEDED), lines(claim, "hello"))
    assert sent() == [("output", "[one] hello\n[two] hello")]
