"""What a body may map, and how parts add up to an outcome."""

from types import SimpleNamespace

import pytest

from steadybeat import Executor
from steadybeat.executors.outcome import Outcome, Status
from steadybeat.executors.runtime.part_buffer import PartBuffer
from steadybeat.executors.runtime.parts import MapError, combined_outcome
from steadybeat.tasks.execution import parts
from steadybeat.testing import run_executor


class Paging(Executor):
    type = "paging"

    def do_execute(self, run):
        run.map("pages", [1, 2])

    def pages(self, run, page):
        return page


@pytest.fixture
def buffer():
    made = PartBuffer(Paging, depth=1, existing_parts=0)
    yield made
    made.close()


def test_counts_match_the_parts_after_an_iterable_that_mapped_and_then_raised(buffer):
    def items():
        yield 1
        buffer.add("pages", [2])
        raise OSError

    buffer.add("pages", [0])
    with pytest.raises(OSError):  # noqa: PT011
        buffer.add("pages", items())
    assert ([part.item for part in buffer.keyed_items("key")], buffer.counts) == ([0], {"pages": 1})


def test_a_thread_cannot_map_once_the_parts_are_being_stored(buffer):
    list(buffer.keyed_items("key"))
    with pytest.raises(MapError, match="after the body has returned"):
        buffer.add("pages", [1])


def test_the_usual_mistakes_say_what_to_write(buffer):
    async def pages():
        yield 1

    for stranger in (SimpleNamespace(), pages, type("Other", (), {"pages": Paging.pages})().pages):
        with pytest.raises(MapError, match=r"run.map\(self.pages, items\)"):
            buffer.add(stranger, [1])
    with pytest.raises(MapError, match="async for"):
        buffer.add("pages", pages())


def test_a_method_is_mapped_under_its_name_even_if_a_decorator_hides_that():
    class Bound(Paging):
        hidden = lambda self, run, item: item  # noqa: E731

        @staticmethod
        def static(run, item):
            return item

        def do_execute(self, run):
            for method in (self.pages, self.hidden, self.static):
                run.map(method, [1])

    levels = run_executor(Bound).levels
    assert [(level["name"], level["succeeded"]) for level in levels] == [("pages", 1), ("hidden", 1), ("static", 1)]


def test_a_part_that_was_revoked_fails_the_run():
    outcome = combined_outcome(Outcome(Status.SUCCEEDED), [{"total": 3, "succeeded": 2, "failed": 0}], "")
    assert (outcome.status, outcome.reason) == ("failed", "1 of 3 parts did not succeed")


def test_a_reduce_that_fails_on_a_failed_part_reports_both_errors():
    class Tripping(Paging):
        def pages(self, run, page):
            raise ValueError("a bad page")

        def reduce(self, run, results):
            return sum(result.output for result in results)

    result = run_executor(Tripping)
    assert result.reason.startswith("TypeError")
    assert "ValueError: a bad page" in result.error


def test_a_part_that_reports_an_error_has_failed():
    class Reporting(Paging):
        def pages(self, run, page):
            run.errored("no stock")

    assert run_executor(Reporting).reason == "2 of 2 parts failed"


def test_reduce_may_loop_over_its_results_twice(monkeypatch):
    part = SimpleNamespace(level="pages", status="succeeded", output=5, error="", item=1, worker="worker", depth=1)
    monkeypatch.setattr(parts, "read_ended_parts", lambda *_: [part])
    monkeypatch.setattr(parts.database, "with_retries", lambda read, purpose: read())
    results = parts.PartResults(None)
    assert [[result.output for result in results] for _ in range(2)] == [[5], [5]]


def test_what_a_shard_maps_stays_out_of_the_runs_output_whatever_its_level():
    class Namesake(Paging):
        shards = Paging.pages
        workers = Paging.pages

        def do_execute(self, run):
            return run.map("shards", [7]) + run.map("workers", [8])

    assert run_executor(Namesake, shards=2).output == [2, 2]
    [entry] = run_executor(Namesake, broadcast=True).output
    assert entry == {"worker": "in-process", "status": "succeeded", "output": 2}
