"""Workflows that schedulers declare."""

import pytest

from steadybeat import Scheduler, SchedulerError
from steadybeat.testing import simulate, start_workflow


class Empty(Scheduler):
    name = "books"


def post(month: int, book: str):
    return [month, book]


def test_every_method_sets_its_key():
    books = Empty()
    feed = books.task("feed").call(lambda: None).every_day()
    flow = books.workflow("close").after_job(feed).settings(month=12).alerts(finish_by="06:00")
    waits = [
        flow.wait_for_job("feed", feed).timeout("4h"),
        flow.wait_for_event("file", "bank-file").timeout("4h").optional(),
        flow.sleep("rest", "10m").description("Let it settle"),
    ]
    step = flow.step("post").call(post, book="main").after(waits).poll("5m").timeout("1h").queue("billing")
    flow.approval("signoff", by="finance").after(step, "rest").timeout("8h").run_if("always")
    data = books.specs()[1].as_data()
    assert (data["schedule"], data["alerts"]) == ("after books.feed", {"finish_by": "06:00"})
    assert data["steps"] == {
        "feed": {"wait_for": {"job": "books.feed"}, "timeout": "4h"},
        "file": {"wait_for": {"event": "bank-file"}, "timeout": "4h", "optional": True},
        "rest": {"sleep": "10m", "description": "Let it settle"},
        "post": {
            "executor": "task:books.close/post",
            "after": ["feed", "file", "rest"],
            "poll": "5m",
            "timeout": "1h",
            "queue": "billing",
        },
        "signoff": {"approval": "finance", "after": ["post", "rest"], "timeout": "8h", "run_if": "always"},
    }


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda flow: None, 'workflow "close": it has no steps'),
        (lambda flow: flow.step("a"), 'workflow "close", step "a": it calls nothing'),
        (lambda flow: [flow.step("a"), flow.sleep("a", 1)], 'two steps are named "a"'),
        (lambda flow: flow.step("a").after(post), "for a callback use on_success"),
        (lambda flow: flow.step("a").after(flow.scheduler.workflow("b").step("c")), "belongs to another workflow"),
        (lambda flow: flow.step("a").call(post, book="b"), "steps.a.settings.month is required"),
        (lambda flow: flow.settings(month="May").step("a").call(post, book="b"), "month: must be a whole number"),
        (lambda flow: flow.approval("a", by="finance"), "steps.a.timeout: an approval needs one"),
        (lambda flow: flow.on_failure(post), r'add a last step with .run_if\("failed"\)'),
        (lambda flow: flow.scheduler.task("close"), 'two jobs are named "close"'),
    ],
)
def test_a_mistake_stops_the_start_up(mistake, message):
    books = Empty()

    def start_up():
        mistake(books.workflow("close").every_day())
        books.specs()

    with pytest.raises(SchedulerError, match=message):
        start_up()


def test_tasks_cannot_follow_each_other_in_a_loop():
    books = Empty()
    first = books.task("a").call(lambda: None).after_job("books.b")
    books.task("b").call(lambda: None).after_job(first)
    with pytest.raises(SchedulerError, match=r'loop: "books\.a" after "books\.b" after "books\.a"'):
        books.specs()


def test_functions_get_settings_and_parameters_under_their_own_arguments_and_hooks_run(db):
    calls = []
    books = Empty()
    flow = books.workflow("close").every_day().settings(month="11", book="shared").before(lambda: calls.append("start"))
    flow.step("own").call(post, book="own").on_success(lambda output: calls.append(output))
    flow.step("not").call(post).after("own").when(lambda: False).before(lambda: calls.append("not"))
    flow.step("shared").call(post).after("not").on_success(lambda output: calls.append(output))
    with start_workflow(books, "close"):
        assert calls == ["start", [11, "own"], [11, "shared"]]
    calls.clear()
    with start_workflow(books, "close", parameters={"month": 12, "book": "given"}):
        assert calls == ["start", [12, "own"], [12, "given"]]
    flow.when(lambda: False)
    with start_workflow(books, "close") as close:
        assert (close.result.status, len(calls)) == ("skipped", 3)
    assert [run.task for run in simulate(books, "2027-01-01", "2027-01-01", execute=True)] == ["close"]
