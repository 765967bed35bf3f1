"""A run's parameters as the arguments of a task's function."""

from datetime import date

import pytest

from steadybeat import Scheduler, SchedulerError
from steadybeat.executors.jobs import parameters
from steadybeat.executors.jobs.problems import InvalidJobError
from steadybeat.executors.scheduler.bodies import body_of


class Mail(Scheduler):
    name = "mail"


def remind(user: int, day: date | None = None, *, json="a"):
    return [user, day and day.year, json]


def with_run(run, user=None):
    return [user, run.settings]


def lone(user):
    return user


def anything(**keywords):
    return keywords


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "given", "output"),
    [
        (remind, (), {}, {"user": 7, "day": date(2027, 1, 1)}, [7, 2027, "a"]),
        (remind, (1,), {"json": "b"}, {"user": 7}, [7, None, "b"]),
        (remind, (1,), {"json": "b"}, {"json": "${secret:X}"}, [1, None, "${secret:X}"]),
        (with_run, (), {}, {"user": 7, "other": 1}, [7, {"user": 7, "other": 1}]),
        (lone, (), {}, {"user": 7}, 7),
        (anything, (), {"a": 1, "b": 1}, {"b": 2, "argument_0": 3}, {"a": 1, "b": 2, "argument_0": 3}),
    ],
)
def test_parameters_lie_over_the_arguments_of_call(function, args, kwargs, given, output):
    task = Mail().task("t").call(function, *args, **kwargs).manual()
    assert task.run(parameters=given).output == output


@pytest.mark.parametrize(
    ("function", "given", "problem"),
    [
        (remind, {}, "settings.user is required"),
        (remind, {"user": "seven"}, "settings.user: must be a whole number"),
        (remind, {"user": 7, "dai": None}, 'did you mean "day"'),
        (lone, {"usr": 7}, 'unknown key "settings.usr"'),
    ],
)
def test_parameters_that_do_not_fit_the_function_are_refused_in_the_caller(function, given, problem):
    body = body_of("job", function, (), {})
    with pytest.raises(InvalidJobError, match=problem):
        parameters.checked("job", body.name, {}, given, body.executor)


def test_only_a_manual_task_may_leave_out_a_required_argument():
    with pytest.raises(SchedulerError, match="missing a required argument: 'user'"):
        Mail().task("t").call(remind).every("1h").spec()
