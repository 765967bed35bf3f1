"""The reference page in Chromium sends the samples of the OpenAPI document, which `test_samples` tries."""

import uuid
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.console.api.test_samples import operations_of
from tests.support.browser import browser_page, served_in_process
from tests.support.console import client_for


@pytest.mark.timeout(400)
def test_execute_sends_the_samples_and_makes_up_nothing(db):
    client = client_for("admin")
    with served_in_process() as address, browser_page(address) as page:
        page.context.add_cookies([{"name": k, "value": v.value, "url": address} for k, v in client.cookies.items()])
        with page.expect_response("**/openapi.json") as document:
            page.goto("/api/v1/docs")
        operations = operations_of(document.value.json())
        page.route("**/api/v1/**", lambda route: route.fulfill(status=204))
        for operation in operations:
            if "requestBody" not in operation and all(each["in"] == "path" for each in operation["parameters"]):
                continue
            block = page.locator(f".opblock[id$='-{operation['operationId']}']")
            block.locator(".opblock-summary-control").click()
            block.locator(".try-out__btn").click()
            required = [each for each in operation["parameters"] if each["required"]]
            for each in required:
                if "example" not in each:
                    block.locator(f"[data-param-name={each['name']}] input").fill(str(uuid.uuid4()))
            with page.expect_request("**/api/v1/**") as sent:
                block.locator(".execute").click()
            content = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            assert sent.value.post_data_json == content.get("example"), operation["operationId"]
            defaults = {each["name"]: each["schema"].get("default") for each in operation["parameters"]}
            offered = defaults | {each["name"]: each.get("example") for each in required}
            for name, value in parse_qsl(urlsplit(sent.value.url).query, keep_blank_values=True):
                assert value == str(offered[name]).lower(), (operation["operationId"], name)
            block.locator(".opblock-summary-control").click()
