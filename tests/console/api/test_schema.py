"""Generated requests, valid and not: none may cause a server error, and every answer must match the schema."""

import hypothesis
import pytest
import schemathesis
from django.core.wsgi import get_wsgi_application
from schemathesis.specs.openapi import checks

from steadybeat.console.api.urls import api
from steadybeat.ledger.models import Run, Status
from tests.support import engine
from tests.support.api import ROOT, Api, as_a_host

EXAMPLES = 8
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
OPERATIONS = [
    (method, path) for path, methods in api.get_openapi_schema(path_prefix=ROOT)["paths"].items() for method in methods
]


@pytest.fixture
def schema(clock):
    with as_a_host():
        engine.define(schedule="@hourly", alerts={"enabled": True})
        engine.execute(engine.tick()[0], Status.FAILED, {"any": ["output"]}, "boom")
        headers = {"Authorization": f"Bearer {Api('admin').token}"}
        schema = schemathesis.openapi.from_wsgi(f"{ROOT}/openapi.json", get_wsgi_application(), headers=headers)
        schema.config.update(headers=headers)
        schema.config.generation.update(with_security_parameters=False)
        yield schema


def test_the_api_keeps_to_its_schema(schema):
    schema.validate()
    existing = {"name": "job", "run_id": str(Run.objects.get().id)}
    succeeded = set()
    for method, path in sorted(OPERATIONS, key=lambda operation: operation[0] == "delete"):
        operation = schema[path][method]
        cases = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

        @hypothesis.settings(max_examples=EXAMPLES, phases=[hypothesis.Phase.generate])
        @hypothesis.given(case=hypothesis.strategies.one_of(cases), misses=hypothesis.strategies.integers(0, 3))
        def exercise(case, misses):
            if misses < 3:  # A random name would only ever show the 404.
                case.path_parameters = {key: existing.get(key, value) for key, value in case.path_parameters.items()}
            if case.call_and_validate(checks=CHECKS).status_code < 300:
                succeeded.add(case.operation.label)

        exercise()
    assert len(succeeded) > len(OPERATIONS) / 2
