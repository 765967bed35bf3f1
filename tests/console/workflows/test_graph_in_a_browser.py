"""A workflow's graph, used in Chromium while it updates."""

from playwright.sync_api import expect

from tests.support import engine
from tests.support.browser import browser_page, served_in_process
from tests.support.console import client_for


def test_the_graph_follows_the_keyboard_and_keeps_its_focus_and_scroll(db):
    steps = {f"s{number}": {"executor": "noop", "after": [f"s{number - 1}"][:number]} for number in range(7)}
    steps |= {f"last{number}": {"executor": "noop", "after": ["s6"]} for number in range(34)}  # Too many to wrap.
    engine.define(executor=None, steps=steps)
    run = engine.start_workflow(engine.run_now())
    session = client_for("viewer").cookies
    with served_in_process() as address, browser_page(address) as page:
        page.context.add_cookies(
            [{"name": name, "value": each.value, "url": address} for name, each in session.items()]
        )
        page.goto(f"/runs/{run.id}/")
        page.get_by_role("link", name="s0 Queued").focus()
        for _ in range(6):
            page.keyboard.press("ArrowRight")
        position = page.evaluate("canvas.scrollLeft")
        engine.execute(engine.steps(run)["s0"])
        expect(page.get_by_role("link", name="s0 Succeeded")).to_be_attached()
        expect(page.get_by_role("link", name="s6 Pending")).to_be_focused()
        assert page.evaluate("canvas.scrollLeft") == position > 0

        page.set_viewport_size({"width": 360, "height": 740})
        expect(page.locator("#canvas")).to_have_attribute("data-flow", "down")
        assert page.evaluate("[document.documentElement.scrollWidth, canvas.scrollWidth < 360]") == [360, True]
