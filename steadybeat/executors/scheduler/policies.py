"""The run policies of a scheduler's task. Each method sets the key of the same name in the job model."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from steadybeat.executors.jobs.policy import Overlap
from steadybeat.executors.scheduler.builder import Length, TaskTiming


class TaskPolicies(TaskTiming):
    def description(self, text: str) -> Self:
        return self._set(description=text)

    def disable(self) -> Self:
        """Keep the job, and stop its schedule."""
        return self._set(enabled=False)

    def retry(
        self,
        *,
        attempts: int | Literal["unlimited"],
        delay: Length | None = None,
        backoff: float | None = None,
        max_delay: Length | None = None,
    ) -> Self:
        """`attempts` counts the first one, so 3 retries twice."""
        return self._set(retry=_given(attempts=attempts, delay=delay, backoff=backoff, max_delay=max_delay))

    def timeout(self, length: Length) -> Self:
        return self._set(timeout=length)

    def cancel_grace(self, length: Length) -> Self:
        """How long a cancelled run has to stop by itself."""
        return self._set(cancel_grace=length)

    def overlap(self, rule: Literal["skip", "queue", "replace", "allow"]) -> Self:
        return self._set(overlap=rule)

    def with_no_overlaps(self) -> Self:
        """States the default. `queue` and `replace` never overlap either, so they stay."""
        return self if self._fields.get("overlap") in (Overlap.QUEUE, Overlap.REPLACE) else self.overlap("skip")

    def misfire(self, rule: Literal["once", "skip", "all"], *, grace: Length | None = None) -> Self:
        return self._set(misfire=rule, misfire_grace=grace)

    def locks(self, *names: str | list[str]) -> Self:
        """Jobs that share a name never run at once."""
        for given in names:
            self._add("locks", *given if isinstance(given, list) else [given])
        return self

    def queue(self, name: str) -> Self:
        return self._set(queue=name)

    def expires(self, length: Length) -> Self:
        """Do not start a run that has waited this long."""
        return self._set(expires=length)

    def keep_runs(self, count: int | Literal["all"]) -> Self:
        return self._set(keep_runs=count)

    def alerts(self, **rules: Any) -> Self:
        return self._set(alerts=self._fields.get("alerts", {}) | rules)

    def broadcast(self) -> Self:
        """Run once on every live worker."""
        return self._set(broadcast=True)

    def shards(self, count_or_parameters: int | Iterable[Any]) -> Self:
        is_one_value = isinstance(count_or_parameters, str | Mapping)
        if isinstance(count_or_parameters, Iterable) and not is_one_value:
            count_or_parameters = list(count_or_parameters)
        return self._set(shards=count_or_parameters)

    def parts(self, *, concurrency: int | None = None, retry: Mapping[str, Any] | None = None) -> Self:
        """How many parts of a run are out at once, and how each is retried."""
        return self._set(parts=self._fields.get("parts", {}) | _given(concurrency=concurrency, retry=retry))


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
